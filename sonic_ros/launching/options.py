"""The launch arguments. Each is also an option of the command: `model:=X` is `--model X`."""

import argparse
import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sonic_ros.errors import InputError
from sonic_ros.inputs.input_types import INPUT_TYPES

T = TypeVar("T")
ANNOUNCEMENT_TOPIC = "sonic/real_controller_host"  # a real controller publishes it in `command_namespaces`
LISTENER_NAMESPACES_VARIABLE = "SONIC_LISTENER_NAMESPACES"  # a simulation's `command_namespaces`
LAUNCHER_PID_VARIABLE = "SONIC_LAUNCHER_PID"  # a process exits when the process with this ID has exited
_BOOLEAN_VALUES = {
    "true": True,
    "1": True,
    "yes": True,
    "on": True,
    "false": False,
    "0": False,
    "no": False,
    "off": False,
}
_CHOICES = {
    "input": tuple(INPUT_TYPES),
    "output": ("zmq", "ros2", "all", "none"),
    "hands": ("auto", "dex3", "none"),
    "viewer": ("auto", "browser", "window", "none"),
}


def _declare_option(default: T, description: str, commands: str = "sim real") -> T:
    metadata = {"description": description, "commands": commands.split()}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(kw_only=True)
class Options:
    """The launch arguments, which the launcher passes to every process.

    Attributes:
        command: The subcommand: sim, real, host or watchdog.
        ros_arguments: The arguments after `--ros-args`, or their equivalent from a parent launch file.
        command_namespaces: Set by the launcher; the namespaces from which clients command the controller.
        listener_environment: Set by the launcher for a simulation; see `dds.get_listener_environment`.
    """

    command: str = "sim"
    model: str = _declare_option(
        "", "a model name, a directory, a --cp prefix or an mjlab .onnx file", "sim real host"
    )
    obs_config: str = _declare_option("", "overrides the model's observation config", "sim real host")
    planner: str = _declare_option("", "overrides the model's planner; none disables it", "sim real host")
    motion: str = _declare_option("", "a clip, or a directory of clips; the simulator plays the first")
    fps: float = _declare_option(0.0, "the frame rate in Hz of a motion file that does not store it")
    backend: str = _declare_option(
        "auto", "auto, triton, tensorrt, cuda, cpu, or onnxruntime for the unmodified graphs", "sim real host"
    )
    decoder_backend: str = _declare_option("", "overrides backend for the decoder", "sim real host")
    planner_backend: str = _declare_option("", "overrides backend for the planner", "sim real host")
    fp16: bool = _declare_option(False, "use half precision on a GPU", "sim real host")
    remote: str = _declare_option(
        "", "the components that `sonic host` runs: planner, policy, or planner,policy", "sim real host"
    )
    components: str = _declare_option(
        "",
        "a file that adds or overrides components, in the format of config/components.yaml",
        "sim real host",
    )
    params_file: str = _declare_option(
        "", "a ROS parameter file in the format of config/sonic.yaml", "sim real host watchdog"
    )
    namespace: str = _declare_option("", "the ROS namespace", "sim real host watchdog")
    robot_prefix: str = _declare_option(
        "",
        "the prefix of the robot's topics; by default sim for the built-in simulator, else /",
        "sim real watchdog",
    )
    interface: str = _declare_option("", "the network interface for DDS", "sim real host watchdog")
    input: str = _declare_option(
        "keyboard", f"the upstream input type, in addition to the ROS topics: {', '.join(INPUT_TYPES)}"
    )
    output: str = _declare_option("zmq", "upstream's msgpack outputs: zmq, ros2, all or none")
    hands: str = _declare_option(
        "auto", "auto drives a Dex3 once it has a target; dex3 also simulates the hands; none disables them"
    )
    zmq_host: str = _declare_option("localhost", "the host of the ZMQ input's publisher")
    zmq_port: int = _declare_option(5556, "the port of the ZMQ input's publisher")
    zmq_topic: str = _declare_option("pose", "the topic of the ZMQ pose stream")
    zmq_conflate: bool = _declare_option(False, "keep only the newest message of the ZMQ pose stream")
    zmq_out_host: str = _declare_option(
        "127.0.0.1", "the ZMQ output's bind address; 0.0.0.0 is all interfaces"
    )
    zmq_out_port: int = _declare_option(5557, "the port of the ZMQ output")
    zmq_out_topic: str = _declare_option("g1_debug", "the topic of the ZMQ output")
    record: str = _declare_option("false", "record the whole run: true, or the .mcap file to write")
    rviz: bool = _declare_option(False, "start rviz with the bundled configuration")
    viewer: str = _declare_option(
        "auto",
        "browser, window or none; auto is none on a robot or with headless, window with a display, else browser",
    )
    viewer_port: int = _declare_option(
        0, "the browser viewer's loopback port; 0 is the first free one from 8080"
    )
    viewer_control: bool = _declare_option(
        False, "let the browser viewer command a real robot; otherwise it can only watch and halt", "real"
    )
    scene: str = _declare_option("flat", "flat, room, table, terrain, or an MJCF file", "sim")
    start_pose: str = _declare_option("", "x,y,yaw or x,y,z,yaw in m and rad; by default the scene's", "sim")
    self_collision: bool = _declare_option(False, "let the robot's links collide with each other", "sim")
    sensors: str = _declare_option(
        "", "any of lidar, camera, depth and wrist_cameras, separated by commas", "sim"
    )
    camera_host: str = _declare_option(
        "127.0.0.1", "the bind address of upstream's ZMQ camera stream; 0.0.0.0 is all interfaces", "sim"
    )
    camera_port: int = _declare_option(5555, "the port of upstream's ZMQ camera stream", "sim")
    external_simulator: bool = _declare_option(
        False, "control another simulator on loopback, which may send no CRC and mode_machine 0", "sim"
    )
    noise: bool = _declare_option(False, "add a real robot's sensor noise", "sim")
    headless: bool = _declare_option(False, "run without a viewer", "sim")
    lockstep: bool = _declare_option(
        False, "physics waits for each command, and all nodes use simulated time", "sim"
    )
    use_sim_time: bool = _declare_option(
        False, "publish /clock and use it for timestamps; lockstep implies this", "sim"
    )
    duration: float = _declare_option(0.0, "seconds to run the policy for; 0 runs until Ctrl-C", "sim")
    autostart: bool = _declare_option(True, "ramp and start without sonic/prepare and sonic/start", "sim")
    dry_run: bool = _declare_option(False, "run on live robot state without sending to the robot", "real")
    ros_arguments: list[str] = dataclasses.field(default_factory=list)
    command_namespaces: list[str] = dataclasses.field(default_factory=list)
    listener_environment: dict[str, str | None] = dataclasses.field(default_factory=dict)

    @property
    def is_simulated(self) -> bool:
        """Whether the command is `sim`."""
        return self.command == "sim"

    @property
    def has_builtin_simulator(self) -> bool:
        """Whether the launch starts this package's simulator."""
        return self.is_simulated and not self.external_simulator

    @property
    def absolute_namespace(self) -> str:
        """`namespace` with a leading slash, and without a trailing one."""
        return "/" + self.namespace.strip("/")

    @property
    def remote_parts(self) -> set[str]:
        """The comma-separated items of `remote`."""
        return {part.strip() for part in self.remote.split(",") if part.strip()}

    def get_robot_topic(self, name: str) -> str:
        """Return the robot's topic `name`, such as "lowcmd", with `robot_prefix` or its default applied."""
        prefix = self.robot_prefix or ("sim" if self.has_builtin_simulator else "/")
        return f"{prefix.rstrip('/')}/{name}"


def iter_arguments(command: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, default as text, and description of each argument of `command`."""
    for field in dataclasses.fields(Options):
        if command in field.metadata.get("commands", ()):
            yield field.name, str(field.default).lower(), field.metadata["description"]


def parse_boolean(name: str, text: str) -> bool:
    """Convert the text of the argument `name`.

    Raises:
        InputError: `text` is not a boolean.
    """
    if text.lower() not in _BOOLEAN_VALUES:
        raise InputError(f"{name} is {text!r}; expected true or false.")
    return _BOOLEAN_VALUES[text.lower()]


def _parse_value(name: str, text: str, default: Any) -> Any:
    if isinstance(default, bool):
        return parse_boolean(name, text)
    if name.endswith("_port"):
        min_port = min(default, 1)  # a default of 0 selects a free port
        if not (text.isdecimal() and len(text) <= 5 and min_port <= int(text) < 65536):
            raise InputError(f"{name} is {text!r}; expected a port from {min_port} to 65535.")
        return int(text)
    if name in _CHOICES and text not in _CHOICES[name]:
        raise InputError(f"{name} is {text!r}; expected one of: {', '.join(_CHOICES[name])}.")
    if isinstance(default, float):
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InputError(f"{name} is {text!r}; expected a finite, non-negative number.")
        return number
    return text


def parse_options(command: str, raw_values: Mapping[str, str]) -> Options:
    """Convert the text of every argument of `command` to `Options`. A false `record` becomes empty.

    Raises:
        InputError: A value is invalid.
    """
    values = {
        name: _parse_value(name, raw_values[name], getattr(Options, name))
        for name, _, _ in iter_arguments(command)
    }
    options = Options(command=command, **values)
    options.use_sim_time |= options.lockstep
    should_record = _BOOLEAN_VALUES.get(options.record.lower())
    if should_record is not None:
        options.record = "true" if should_record else ""
    if not options.remote_parts <= {"planner", "policy"}:
        raise InputError(
            f"remote is {options.remote!r}; expected planner, policy (encoder and decoder), or both."
        )
    return options


def add_to_parser(parser: argparse.ArgumentParser, command: str) -> None:
    """Add the arguments of `command` to `parser`, spelled with both hyphens and underscores."""
    for name, default, description in iter_arguments(command):
        flags = dict.fromkeys((f"--{name.replace('_', '-')}", f"--{name}"))
        is_boolean = default in ("true", "false")
        flag_options: dict[str, Any] = {"nargs": "?", "const": "true"} if is_boolean else {}
        parser.add_argument(*flags, dest=name, default=default, help=description, **flag_options)
