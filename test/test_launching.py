"""Launch options, their validation, and the resulting processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from sonic_ros.cli.main import main
from sonic_ros.launching import dds, options, processes, supervisor
from sonic_ros.launching.settings import format_default_parameter_file, load_settings
from support.paths import ROOT

PROCESS_NAMES = ("controller", "simulator", "monitor", "watchdog")


def create_options(command, **raw_values):
    defaults = {name: default for name, default, _ in options.iter_arguments(command)}
    return options.parse_options(command, defaults | raw_values)


def test_config_file_lists_every_parameter_default():
    assert (ROOT / "config/sonic.yaml").read_text() == format_default_parameter_file(), "run `make config`"


def test_parameter_file_with_bom_and_crlf_sets_values(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_bytes(
        "\ufeff/g1/lowcmd_writer:\r\n  ros__parameters:\r\n    guards:\r\n      joint_speed: 30\r\n".encode()
    )
    settings = load_settings(create_options("sim", params_file=str(path), namespace="g1"))
    assert settings.guards.joint_speed == 30.0


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("/**: {ros__parameters: {guards: {joint_sped: 3}}}", "guards.joint_speed"),
        ("/**: {ros__parameters: {guards: {joint_speed: .nan}}}", "must be in the range"),
        ("/**: {ros__parameters: {guards: {joint_speed: '3,5'}}}", "must be of type float"),
        ("/**: {ros__parameters: {gains.kp_scale.left_knee_joint: 10}}", "0.25 to 2.0"),
        ("/**: {ros__parameters: {guards: 3}}", "is a group"),
        ("guards: {joint_speed: 3}", "ros__parameters"),
        ("/**: {", "not valid YAML"),
    ],
)
def test_invalid_parameter_file_exits_with_status_2(tmp_path, capsys, content, expected_message):
    path = tmp_path / "params.yaml"
    path.write_text(content)
    assert main(["sim", "--params-file", str(path)]) == 2
    error = capsys.readouterr().err
    assert str(path) in error
    assert expected_message in error


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--model", "nonexistent"], "starter"),
        (["--motion", "nonexistent"], "nonexistent"),
        (["--planner", "nonexistent.onnx"], "nonexistent.onnx"),
        (["--backend", "tpu"], "tensorrt"),
        (["--duration", "-1"], "non-negative"),
        (["--namespace", "a b"], "letters"),
        (["--interface", "nonexistent0"], "127.0.0.1"),
        (["--remote", "decoder"], "policy"),
        (["--record", __file__], "cannot record"),
    ],
)
def test_invalid_argument_exits_with_status_2(capsys, arguments, expected_message):
    assert main(["sim", *arguments]) == 2
    assert expected_message in capsys.readouterr().err


def test_options_may_follow_the_end_of_ros_arguments(capsys):
    assert main(["sim", "--ros-args", "-r", "a:=b", "--", "--duration", "-1"]) == 2
    assert "non-negative" in capsys.readouterr().err


def test_command_line_contains_only_own_process_name():
    launch_options = create_options("sim", namespace="monitor_watchdog")
    launch_options.ros_arguments = ["-r", "cmd_vel:=controller/cmd_vel"]
    for process in processes.plan_processes(launch_options):
        command_line = " ".join(supervisor.build_command(process, launch_options, Path("options.yaml"))[1:])
        expected_names = [process.name] if process.name in PROCESS_NAMES else []
        assert [name for name in PROCESS_NAMES if name in command_line] == expected_names


@pytest.mark.parametrize(
    ("command", "robot_prefix", "expected_topic"),
    [("sim", "", "sim/lowcmd"), ("sim", "/", "/lowcmd"), ("real", "", "/lowcmd")],
)
def test_simulation_uses_real_robot_topics_only_with_explicit_prefix(command, robot_prefix, expected_topic):
    assert create_options(command, robot_prefix=robot_prefix).get_robot_topic("lowcmd") == expected_topic


def test_robot_interface_is_selected_by_unitree_subnet(monkeypatch):
    monkeypatch.setattr(dds, "get_addresses", lambda: {"lo": "127.0.0.1", "eth1": "192.168.123.99"})
    assert dds.find_robot_interface() == "eth1"


def test_core_modules_import_without_ros():
    program = """
import pkgutil, sys
sys.modules["rclpy"] = None
sys.modules["rosidl_parser"] = None  # every generated message imports it
import sonic_ros
excluded_prefixes = ("sonic_ros.nodes", "sonic_ros.__main__", "sonic_ros.launching.description")
excluded_prefixes += ("sonic_ros.inference.backends.triton.kernels",)  # needs an optional dependency
for module in pkgutil.walk_packages(sonic_ros.__path__[:1], "sonic_ros."):
    if not module.name.startswith(excluded_prefixes):
        __import__(module.name)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
