"""The validation of ROS arguments and components files, and their effect on the planned processes."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest
import rclpy

from sonic_ros.errors import InputError
from sonic_ros.launching import dds
from sonic_ros.launching.composition import load_component_specs
from sonic_ros.launching.options import Options, iter_arguments
from sonic_ros.launching.options_file import read_options_file, remove_options_file, write_options_file
from sonic_ros.launching.processes import plan_processes
from sonic_ros.launching.settings import load_settings
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.parameters.remapping import RemapRule, resolve_topic
from support.paths import ROOT

PLUGIN_SOURCE = "from sonic_ros.pipeline.stage import Stage\n\nclass Filter(Stage):\n    pass\n"
# Imports the launch description without site-packages, as apt's ros2 does, and prints a plan.
PLAN_REQUEST_SCRIPT = """
import json, runpy, sys
from unittest import mock
for name in sys.argv[2].split():
    sys.modules[name] = mock.MagicMock()
sys.prefix = sys.base_prefix
runpy.run_path(sys.argv[1])["generate_launch_description"]()
from sonic_ros.launching.plan_request import request_plan
plan = request_plan("watchdog", json.loads(sys.argv[3]), ["-r", "__ns:=/fleet"])
plan.options_path.unlink()
print(json.dumps([(process.name, process.namespace) for process in plan.processes]))
"""
LAUNCH_MODULES = (
    "launch launch.actions launch.event_handlers launch.events launch.events.process launch.logging "
    "launch.utilities launch_ros launch_ros.actions ament_index_python ament_index_python.packages"
)


def plan_launch(ros_arguments="", **fields):
    """Plan a simulation, and return its effective options."""
    options = Options(
        model="starter", planner="none", record="", ros_arguments=ros_arguments.split(), **fields
    )
    plan_processes(options)
    return options


@pytest.fixture
def write_components(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_content(content):
        (tmp_path / "launch_plan_plugin.py").write_text(PLUGIN_SOURCE)
        (tmp_path / "components.yaml").write_text(content)
        return str(tmp_path / "components.yaml")

    return write_content


@pytest.fixture
def create_node():
    """A factory of nodes with the arguments that a process derives from its options."""
    context = rclpy.Context()
    rclpy.init(context=context)
    nodes = []

    def create_named_node(name, options):
        arguments = Runtime(options).node_arguments
        keywords = {
            "automatically_declare_parameters_from_overrides": True,
            "start_parameter_services": False,
        }
        nodes.append(rclpy.create_node(name, context=context, cli_args=arguments, **keywords))
        return nodes[-1]

    yield create_named_node
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown(context=context)


@pytest.mark.parametrize(
    ("ros_arguments", "expected_message"),
    [
        ("-p cmd_vel.max_forwrd:=0.2", "cmd_vel.max_forward"),
        ("-p cmd_vell.max_forward:=0.2", "cmd_vel.max_forward"),
        ("-p cmd_vel.max_forward:=-1", "must be in the range"),
        ("-p cmd_vel.max_forward:=fast", "must be of type float"),
        ("-p monitor:cmd_vel.max_forward:=0.2", "a parameter of observation_builder"),
        ("-p cmd_vel.max_forward", "NAME:=VALUE"),
        ("--params-file /nonexistent.yaml", "nonexistent.yaml"),
        ("-r cmd_vel:=1st", "not a valid ROS argument"),
        ("--headless", "before --ros-args"),
        ("-r", "has no value"),
        ("-r __node:=robot", "Only a container"),
        ("-r watchdog:__ns:=/other", "share a namespace"),
        ("-r sim/lowcmd:=/lowcmd", "of a real robot"),
        ("-r watchdog:sim/lowcmd:=lowcmd", "of a real robot"),
        ("-r watchdog:sonic/heartbeat:=pulse", "could not damp"),
        ("-r sonic/real_controller_host:=hidden", "would hide"),
    ],
)
def test_invalid_ros_argument_is_rejected(ros_arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_launch(ros_arguments)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("decodr: {container: host}", "decoder"),
        ("lowcmd_writer: {container: host}", "must run in the container controller"),
        ("decoder: {container: gpu}", "expected controller or host"),
        ("decoder: {remappings: {sonic/action: a b}}", "two topic or service names"),
        ("decoder: {remappings: {__ns: /other}}", "two topic or service names"),
        ("lowcmd_writer: {parameters: {guards: {joint_sped: 3.0}}}", "guards.joint_speed"),
        ("lowcmd_writer: {remappings: {sim/lowcmd: /lowcmd}}", "of a real robot"),
        ("filter: {plugin: 'launch_plan_plugin:Filtre'}", "Cannot import the plugin"),
        ("filter: {plugin: 'launch_plan_plugin:Filter', parameters: {limits: [1, a]}}", "one of these types"),
    ],
)
def test_invalid_components_file_is_rejected(write_components, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_launch(components=write_components(content))


def test_foreign_global_parameters_only_warn(capsys):
    plan_launch("-p timeout:=1 -p robot:=g1 -p planner_server.tolerance:=0.5")
    assert len(capsys.readouterr().err.splitlines()) == 3


@pytest.mark.parametrize(
    ("namespace", "expected"), [("", "/fleet"), ("g1", "/fleet/g1"), ("/elsewhere", "/elsewhere")]
)
def test_namespace_composes_with_namespace_rule(namespace, expected):
    assert plan_launch("-r __ns:=/fleet", namespace=namespace).absolute_namespace == expected


def test_later_parameter_source_overrides(write_components, tmp_path):
    components = write_components(
        "observation_builder: {parameters: {cmd_vel: {max_forward: 0.1, max_backward: 0.1, max_turn: 0.1}}}"
    )
    path = tmp_path / "params.yaml"
    path.write_text(
        "/**/observation_builder: {ros__parameters: {cmd_vel: {max_forward: 0.2, max_backward: 0.2}}}"
    )
    options = plan_launch("-p cmd_vel.max_forward:=0.3", components=components, params_file=str(path))
    limits = load_settings(options).cmd_vel
    assert (limits.max_forward, limits.max_backward, limits.max_turn) == (0.3, 0.2, 0.1)


def test_user_component_receives_parameters_of_every_source(write_components, tmp_path, create_node):
    components = write_components(
        "filter: {plugin: 'launch_plan_plugin:Filter', parameters: {a: 1, b: 1, c: 1}}"
    )
    path = tmp_path / "params.yaml"
    path.write_text("filter: {ros__parameters: {b: 2, c: 2, text: 'no', names: [left, right]}}")
    node = create_node("filter", plan_launch("-p c:=3", components=components, params_file=str(path)))
    values = [parameter.value for parameter in node.get_parameters(["a", "b", "c", "text", "names"])]
    assert values == [1, 2, 3, "no", ["left", "right"]]


def test_watchdog_uses_the_topics_of_the_writer(write_components, create_node):
    components = write_components("lowcmd_writer: {remappings: {sim/lowcmd: motors}}")
    options = plan_launch(
        "-r sim/lowcmd:=other -r lowcmd_writer:sonic/heartbeat:=pulse",
        components=components,
        namespace="g1",
        interface="lo",
    )
    watchdog = create_node("watchdog", options)
    assert watchdog.resolve_topic_name("sim/lowcmd") == "/g1/motors"
    assert watchdog.resolve_topic_name("sonic/heartbeat") == "/g1/pulse"


@pytest.mark.parametrize("name", ["a", "/a", "/g1/b", "~/c", "d", "e", "f", "g"])
def test_topic_resolution_matches_rcl(create_node, name):
    texts = [
        "a:=x",
        "a:=y",
        "probe:b:=/z",
        "~/c:=~/w",
        "other:d:=v",
        "rosservice://e:=u",
        "probe:rostopic://f:=a",
    ]
    arguments = [argument for text in texts for argument in ("-r", text)]
    node = create_node("probe", Options(namespace="g1", ros_arguments=arguments))
    assert resolve_topic(name, "probe", "g1", map(RemapRule.parse, texts)) == node.resolve_topic_name(name)


def test_simulation_on_a_network_cannot_remap_robot_topics(monkeypatch):
    monkeypatch.setattr(dds, "get_addresses", lambda: {"lo": "127.0.0.1", "eth1": "192.168.123.99"})
    with pytest.raises(InputError, match="may reach other hosts"):
        plan_launch("-r sim/lowcmd:=/g1/lowcmd", interface="eth1")


def test_real_controller_check_follows_remapped_inputs():
    options = plan_launch(
        "-r cmd_vel:=/g1/cmd_vel -r sonic/start:=/fleet/sonic/start -r odom:=/odom", namespace="s"
    )
    assert options.command_namespaces == ["/s", "/g1", "/fleet"]


def test_remote_option_only_changes_containers():
    local_specs = load_component_specs(Options())
    remote_specs = load_component_specs(Options(remote="policy"))
    assert [spec.name for spec in remote_specs if spec.container == "host"] == ["encoder", "decoder"]
    assert [dataclasses.replace(spec, container="controller") for spec in remote_specs] == local_specs


def test_options_file_preserves_every_value():
    options = Options(
        model="caf\udce9 é%41: 'x'",
        zmq_topic="1e3",
        fps=1e-5,
        ros_arguments=["-p", "y"],
        listener_environment={"REMOVED": None, "EMPTY": "", "TEXT": "false"},
    )
    path = write_options_file(options)
    assert read_options_file(path) == options
    remove_options_file(path)


def test_launch_description_needs_none_of_our_dependencies():
    arguments = {name: default for name, default, _ in iter_arguments("watchdog")}
    arguments |= {"interface": "lo", "namespace": "g1"}
    launch_file = ROOT / "launch/watchdog.launch.py"
    result = subprocess.run(
        [sys.executable, "-S", "-c", PLAN_REQUEST_SCRIPT, launch_file, LAUNCH_MODULES, json.dumps(arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT), "VIRTUAL_ENV": sys.prefix},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(result.stdout.splitlines()[-1]) == [["watchdog", "/fleet/g1"]]
