"""Parameter files, compared with the values that an rclpy node reads from them."""

import os
import subprocess
import sys

import pytest
import rclpy
import yaml
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.parameter import parameter_value_to_python

from sonic_ros.cli.main import main
from sonic_ros.errors import InputError
from sonic_ros.launching import processes
from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import GraphSettings, load_settings, resolve_parameters
from sonic_ros.parameters.fields import iter_parameters
from sonic_ros.parameters.overrides import NODE_NAMES, get_declaring_node
from support.paths import ROOT


def format_section(name, *lines):
    return f"{name}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


def format_speed_section(name, speed):
    return format_section(name, "cmd_vel:", f"  max_forward: {speed}")


def get_values(settings):
    return {parameter.name: parameter.value for parameter in iter_parameters(settings)}


def load_changed_values(path, namespace=""):
    defaults = get_values(GraphSettings())
    values = get_values(load_settings(Options(params_file=str(path), namespace=namespace)))
    return {name: value for name, value in values.items() if value != defaults[name]}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "params.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture(scope="module")
def read_with_rclpy():
    context = rclpy.Context()
    rclpy.init(context=context)

    def read_node_parameter(path, namespace, name):
        node = rclpy.create_node(
            get_declaring_node(name),
            namespace=namespace,
            context=context,
            cli_args=["--ros-args", "--params-file", str(path)],
            start_parameter_services=False,
            automatically_declare_parameters_from_overrides=True,
        )
        try:
            return node.get_parameter(name).value
        finally:
            node.destroy_node()

    yield read_node_parameter
    rclpy.shutdown(context=context)


SPEED_PARAMETER = "cmd_vel.max_forward"
LOW_SPEED_SECTION = format_speed_section("/**", 0.2)
TWO_ROBOT_SECTIONS = format_speed_section("/g1_a/**", 0.2) + format_speed_section("/g1_b/**", 0.7)
ROS_CASES = {
    "exponent": (format_section("/**", "guards:", "  state_warn: 4e-2"), "", {"guards.state_warn": 0.04}),
    "other_node": (
        LOW_SPEED_SECTION + format_section("joy_node", "deadzone: 0.1", "axes: [0, 1]"),
        "",
        {SPEED_PARAMETER: 0.2},
    ),
    "other_node_same_name": (
        LOW_SPEED_SECTION + format_speed_section("teleop_twist", 0.7),
        "",
        {SPEED_PARAMETER: 0.2},
    ),
    "repeated_group": (
        LOW_SPEED_SECTION + "    cmd_vel:\n      max_turn: 0.5\n",
        "",
        {SPEED_PARAMETER: 0.2, "cmd_vel.max_turn": 0.5},
    ),
    "repeated_node": (
        LOW_SPEED_SECTION + format_section("/**", "cmd_vel.max_turn: 0.5"),
        "",
        {SPEED_PARAMETER: 0.2, "cmd_vel.max_turn": 0.5},
    ),
    "repeated_name": (format_speed_section("/**", 0.7) + LOW_SPEED_SECTION, "", {SPEED_PARAMETER: 0.2}),
    "first_robot": (TWO_ROBOT_SECTIONS, "g1_a", {SPEED_PARAMETER: 0.2}),
    "second_robot": (TWO_ROBOT_SECTIONS, "/g1_b", {SPEED_PARAMETER: 0.7}),
    "wildcard_last": (
        format_speed_section("observation_builder", 0.7) + LOW_SPEED_SECTION,
        "",
        {SPEED_PARAMETER: 0.2},
    ),
    "repeated_wildcard_keeps_its_position": (
        LOW_SPEED_SECTION + format_speed_section("/observation_builder", 0.7) + LOW_SPEED_SECTION,
        "",
        {SPEED_PARAMETER: 0.7},
    ),
    "single_token_wildcard": (
        format_speed_section("/*/*/observation_builder", 0.2) + format_speed_section("/*/*", 0.7),
        "lab/g1",
        {SPEED_PARAMETER: 0.2},
    ),
    "namespace_is_not_matched_by_prefix": (
        LOW_SPEED_SECTION + format_speed_section("/g1/**", 0.7),
        "g1_a",
        {SPEED_PARAMETER: 0.2},
    ),
    "nested_namespace": (
        "g1: {monitor: {ros__parameters: {monitor: {frame_prefix: '12', odometry: n}}}}",
        "g1",
        {"monitor.frame_prefix": "12", "monitor.odometry": False},
    ),
    "integer_for_float": (
        format_section("/**/lowcmd_writer", "guards.joint_speed: 30"),
        "g1",
        {"guards.joint_speed": 30.0},
    ),
    "use_sim_time": (LOW_SPEED_SECTION + "    use_sim_time: true\n", "", {SPEED_PARAMETER: 0.2}),
    "shared_wildcard": (
        LOW_SPEED_SECTION + "    robot_name: g1\n    scan: {timeout: 1.0}\n",
        "",
        {SPEED_PARAMETER: 0.2},
    ),
    "bom_and_crlf": ("\ufeff" + LOW_SPEED_SECTION.replace("\n", "\r\n"), "", {SPEED_PARAMETER: 0.2}),
    "utf16": (LOW_SPEED_SECTION.encode("utf-16"), "", {SPEED_PARAMETER: 0.2}),
    "two_documents": (
        "---\n" + format_speed_section("/**", 0.7) + "---\n" + LOW_SPEED_SECTION,
        "",
        {SPEED_PARAMETER: 0.2},
    ),
}


@pytest.mark.parametrize(("content", "namespace", "expected"), ROS_CASES.values(), ids=ROS_CASES)
def test_values_equal_those_of_rclpy_node(write_file, read_with_rclpy, content, namespace, expected):
    path = write_file(content)
    assert load_changed_values(path, namespace) == expected
    assert {name: read_with_rclpy(path, namespace, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["cmd_vel: {max_forward: &v 2e-1, max_turn: *v}"], {SPEED_PARAMETER: 0.2, "cmd_vel.max_turn": 0.2}),
        (["guards: {}", "gains: {kp_scale: {}}", f"{SPEED_PARAMETER}: 0.2"], {SPEED_PARAMETER: 0.2}),
        (["guards: {}", "monitor.frame_prefix: '12'"], {"monitor.frame_prefix": "12"}),
        (
            [
                "gains:",
                "  kp_scale: &scales {left_knee_joint: 0.9, right_knee_joint: 0.9}",
                "  kd_scale: {left_knee_joint: 1.1, <<: *scales}",
            ],
            {
                "gains.kp_scale.left_knee_joint": 0.9,
                "gains.kp_scale.right_knee_joint": 0.9,
                "gains.kd_scale.left_knee_joint": 1.1,
                "gains.kd_scale.right_knee_joint": 0.9,
            },
        ),
    ],
)
def test_aliases_merge_keys_and_empty_groups_load(write_file, lines, expected):
    assert load_changed_values(write_file(format_section("/**", *lines))) == expected


ALIAS_CHAIN = ["a0: &a0 {x: 1}"] + [
    f"a{level}: &a{level} {{{', '.join(f'k{key}: *a{level - 1}' for key in range(10))}}}"
    for level in range(1, 12)
]
INVALID_CASES = {
    "misspelled_name": (format_section("/g1/lowcmd_writer", "guards.joint_sped: 3.0"), "guards.joint_speed"),
    "unknown_name_for_our_node": (format_section("/g1/monitor", "deadzone: 0.1"), "no parameter deadzone"),
    "misspelled_group": (format_section("/**", "gaurds: {joint_speed: 3.0}"), "guards.joint_speed"),
    "capitalised_group": (format_section("/**", "CMD_VEL: {max_forward: 0.2}"), "no parameter CMD_VEL"),
    "missing_group": (format_section("/**", "max_forward: 0.2"), SPEED_PARAMETER),
    "extra_group": (format_section("/**", f"sonic_controller: {{{SPEED_PARAMETER}: 0.2}}"), SPEED_PARAMETER),
    "wrong_node": (format_speed_section("/g1/lowcmd_writer", 0.2), "/g1/observation_builder"),
    "watchdog_section": (format_section("/g1/watchdog", "guards.stall_timeout: 0.3"), "/g1/lowcmd_writer"),
    "no_matching_section": (TWO_ROBOT_SECTIONS, "/g1_a/**, /g1_b/**"),
    "missing_namespace": (
        format_section("/**", "use_sim_time: false") + format_speed_section("observation_builder", 0.2),
        "/**/observation_builder",
    ),
    "misspelled_node": (
        format_section("/**", "use_sim_time: false") + format_speed_section("/g1/observation_bulider", 0.2),
        "/**/observation_builder",
    ),
    "empty_file": ("# no parameters\n", "ros__parameters"),
    "no_node_name": (f"ros__parameters: {{{SPEED_PARAMETER}: 0.2}}", "`/**:`"),
    "scalar_section": (LOW_SPEED_SECTION + "/**: {ros__parameters: 0.7}", "line 5"),
    "missing_value": (format_section("/**", f"{SPEED_PARAMETER}:"), "No value at line 3"),
    "list_value": (
        format_section("/**", f"{SPEED_PARAMETER}: [0.2, 0.3]"),
        "[0.2, 0.3], but must be of type float",
    ),
    "conflicting_types": (
        format_section("/**", f"{SPEED_PARAMETER}: 1", f"{SPEED_PARAMETER}: 0.2"),
        "[1, 0.2]",
    ),
    "string_for_use_sim_time": (format_section("/**", "use_sim_time: 'false'"), "true or false"),
    "tab_indentation": (LOW_SPEED_SECTION.replace("    ", "\t"), "line 3"),
    "latin1": (("# 20 °C\n" + LOW_SPEED_SECTION).encode("latin-1"), "UTF-8"),
    "recursive_alias": (format_section("/**", "a: &a {b: *a}"), "recursive alias"),
    "recursive_merge_key": (format_section("/**", "a: &a {<<: *a}"), "recursive alias"),
    "exponential_aliases": (format_section("/**", *ALIAS_CHAIN), "keys and values"),
    "deep_nesting": ("{a: " * 100_000, "levels deep"),
}


@pytest.mark.parametrize(("content", "expected"), INVALID_CASES.values(), ids=INVALID_CASES)
def test_invalid_file_stops_launch(write_file, capsys, content, expected):
    path = write_file(content)
    with pytest.raises(InputError):  # if the file loaded, `main` would start a simulation
        load_changed_values(path, "g1")
    assert main(["sim", "--namespace", "g1", "--params-file", str(path)]) == 2
    error = capsys.readouterr().err
    assert str(path) in error
    assert expected in error


def test_oversized_file_is_rejected_without_full_read(tmp_path):
    sparse_path = tmp_path / "large.yaml"
    sparse_path.touch()
    os.truncate(sparse_path, 10 * 2**30)
    with pytest.raises(InputError, match="4 MiB"):
        load_changed_values(sparse_path)
    sparse_path.unlink()


@pytest.mark.parametrize(("create_file", "expected_message"), [(os.mkdir, "directory"), (os.mkfifo, "pipe")])
def test_special_file_is_rejected_without_reading(tmp_path, create_file, expected_message):
    path = tmp_path / "params.yaml"
    create_file(path)
    with pytest.raises(InputError, match=f"is a .*{expected_message}"):
        load_changed_values(path)


def test_launcher_warns_of_values_without_effect(write_file):
    content = (
        TWO_ROBOT_SECTIONS
        + format_section("/**", "robot_name: g1")
        + format_section("joy_node", "deadzone: 0.1")
    )
    options = Options(params_file=str(write_file(content)), namespace="g1_a")
    namespace_warning, unknown_name_warning = resolve_parameters(options).warnings
    assert "/g1_b/**" in namespace_warning
    assert SPEED_PARAMETER in namespace_warning
    assert "robot_name" in unknown_name_warning


@pytest.mark.parametrize(("command", "expected"), [("sim", True), ("watchdog", False)])
def test_use_sim_time_applies_only_to_simulation(write_file, capsys, command, expected):
    path = write_file(format_section("/**", "use_sim_time: true"))
    options = Options(command=command, model="starter", record="", interface="lo", params_file=str(path))
    processes.plan_processes(options)
    assert options.use_sim_time == expected
    assert ("system clock" in capsys.readouterr().err) != expected


def test_reading_loads_no_middleware(write_file):
    program = """
import sys
from sonic_ros.launching import processes
from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import load_settings
assert load_settings(Options(params_file=sys.argv[1], namespace="g1_a")).cmd_vel.max_forward == 0.2
libraries = open("/proc/self/maps").read()
assert "librcl_yaml_param_parser" in libraries
assert "librmw_implementation" not in libraries and "rclpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, write_file(TWO_ROBOT_SECTIONS)], check=True, cwd=ROOT)


def dump_parameters(graph, node_name):
    """Return a node's values by name, and the text that `ros2 param dump` prints for them."""
    names = graph.call_service(f"{node_name}/list_parameters", ListParameters).result.names
    response = graph.call_service(f"{node_name}/get_parameters", GetParameters, names=names)
    values = dict(zip(names, map(parameter_value_to_python, response.values), strict=True))
    tree = {}
    for name, value in values.items():
        *groups, key = name.split(".")
        subtree = tree
        for group in groups:
            subtree = subtree.setdefault(group, {})
        subtree[key] = value
    return values, yaml.dump({f"{graph.namespace}/{node_name}": {"ros__parameters": tree}})


def test_parameter_dump_of_each_node_loads(launch, write_file):
    params = {SPEED_PARAMETER: 0.2, "gains.kp_scale.left_knee_joint": 0.9, "monitor.frame_prefix": ""}
    graph = launch("sim", "--headless", "--autostart", "false", "--output", "none", params=params)
    expected = {}
    dumps = []
    for node_name in sorted(set(NODE_NAMES) - {"robot_watchdog", "host"}):
        values, dump = dump_parameters(graph, node_name)
        declared_values = {name: value for name, value in values.items() if "." in name}
        options = Options(params_file=str(write_file(dump)), namespace=graph.namespace)
        assert get_values(load_settings(options)) == get_values(GraphSettings()) | declared_values
        expected |= declared_values
        dumps.append(dump)
    assert expected.items() >= params.items()
    options = Options(params_file=str(write_file("\n".join(dumps))), namespace=graph.namespace)
    assert get_values(load_settings(options)) == expected
