"""The sensors' launch arguments, and the errors that precede a launch."""

import os
import socket
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sonic_ros.errors import InputError
from sonic_ros.launching import fast_dds
from sonic_ros.launching.options import Options
from sonic_ros.launching.sensor_options import describe_sensor_processes


@pytest.fixture
def missing_opengl(tmp_path, monkeypatch):
    """Make PyOpenGL fail in child processes, as it does when it finds no system library."""
    (tmp_path / "OpenGL.py").write_text("raise ImportError('Unable to load OpenGL library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("MUJOCO_GL", raising=False)


def test_empty_sensor_list_starts_no_process():
    options = Options(sensors=" , ")
    assert describe_sensor_processes(options) == []
    assert options.sensors == ""


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"sensors": "lidar,sonar"},
            "sensors is 'lidar,sonar'; expected any of lidar, camera, depth, wrist_cameras",
        ),
        ({"sensors": "lidar,depth", "camera_port": 6000}, "no effect without a colour camera"),
        ({"camera_host": "0.0.0.0"}, "no effect without a colour camera"),
        ({"sensors": "camera", "camera_host": "no host"}, "Set camera_host to an IPv4 address"),
    ],
)
def test_invalid_arguments_are_rejected(values, message):
    with pytest.raises(InputError, match=message):
        describe_sensor_processes(Options(**values))


def test_camera_port_in_use_is_rejected():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with pytest.raises(InputError, match=rf"port {port} .*already in use.*camera_port:=PORT"):
            describe_sensor_processes(Options(sensors="camera", camera_port=port))


def test_only_cameras_require_opengl(missing_opengl):
    (process,) = describe_sensor_processes(Options(sensors="lidar", namespace="g1"))
    assert (process.name, process.namespace, process.is_essential) == ("sensors", "/g1", False)
    with pytest.raises(InputError, match=r"neither EGL nor OSMesa.*apt install libosmesa6"):
        describe_sensor_processes(Options(sensors="depth"))


def test_requested_opengl_backend_is_not_replaced(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "vulkan")
    with pytest.raises(InputError, match=r"MUJOCO_GL=vulkan does not\. Unset MUJOCO_GL"):
        describe_sensor_processes(Options(sensors="depth"))


@pytest.mark.parametrize(("address", "expected_types"), [("127.0.0.1", ["UDPv4", "SHM"]), ("", [])])
def test_shared_memory_extends_only_generated_transports(monkeypatch, address, expected_types):
    for name in list(os.environ):
        if name.endswith("_DEFAULT_PROFILES_FILE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_fastrtps_cpp")
    for name, value in fast_dds.get_environment(address, 0).items():
        monkeypatch.setenv(name, value)
    environment = os.environ | fast_dds.get_shared_memory_environment()
    profile = ElementTree.fromstring(Path(environment["FASTDDS_DEFAULT_PROFILES_FILE"]).read_text())
    assert [element.text for element in profile.findall(".//transport_descriptor/type")] == expected_types
    assert len(profile.findall(".//userTransports/transport_id")) == len(expected_types)
    assert profile.findtext(".//property[name='fastdds.type_propagation']/value") == "disabled"
