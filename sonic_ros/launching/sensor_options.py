"""Validates the launch arguments of the simulated sensors, and describes their process."""

from sonic_ros.errors import InputError
from sonic_ros.launching.options import Options
from sonic_ros.launching.process import Process
from sonic_ros.sim.sensors.opengl import select_backend

CAMERA_SENSORS = frozenset({"camera", "depth", "wrist_cameras"})
STREAMED_SENSORS = frozenset({"camera", "wrist_cameras"})  # those in upstream's ZMQ camera stream
_SENSOR_NAMES = ("lidar", "camera", "depth", "wrist_cameras")


def parse_sensors(options: Options) -> frozenset[str]:
    """Return the names in `options.sensors`.

    Raises:
        InputError: A name is unknown.
    """
    names = frozenset(filter(None, map(str.strip, options.sensors.split(","))))
    if not names.issubset(_SENSOR_NAMES):
        raise InputError(
            f"sensors is {options.sensors!r}; expected any of {', '.join(_SENSOR_NAMES)}, separated by commas."
        )
    return names


def _validate_camera_address(options: Options, sensors: frozenset[str]) -> None:
    if sensors & STREAMED_SENSORS:
        from sonic_ros.sim.sensors.camera_stream import CameraStream  # slow to import

        CameraStream(options.camera_host, options.camera_port).close()
    elif (options.camera_host, options.camera_port) != (Options.camera_host, Options.camera_port):
        raise InputError(
            "camera_host and camera_port have no effect without a colour camera. "
            "Add camera to sensors (--sensors camera), or omit them."
        )


def _select_opengl_environment() -> dict[str, str]:
    backend = select_backend()
    print(f"Cameras: {backend.environment['MUJOCO_GL']} on {backend.renderer_name}.", flush=True)
    return backend.environment


def describe_sensor_processes(options: Options) -> list[Process]:
    """Normalise `options.sensors`, and return the process that simulates them, if there are any.

    Raises:
        InputError: A sensor is unknown, the camera stream's address is unavailable, or no OpenGL backend works.
    """
    sensors = parse_sensors(options)
    options.sensors = ",".join(sorted(sensors))
    _validate_camera_address(options, sensors)
    if not sensors:
        return []
    environment = _select_opengl_environment() if sensors & CAMERA_SENSORS else {"MUJOCO_GL": "disable"}
    return [Process(name="sensors", namespace=options.absolute_namespace, environment=environment)]
