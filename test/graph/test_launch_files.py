"""The launch files under ROS's own `ros2 launch`."""

import importlib.util
import os
import secrets
import signal
import sys
from pathlib import Path

import psutil
import pytest
from geometry_msgs.msg import Twist, Vector3

from sonic_ros.msg import PlanRequest
from support.paths import ROOT

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("ros2launch"),
    reason="launch, launch_ros and ros2launch are not installed, and have no wheels",
)

ROS2_LAUNCH = [sys.executable, "-c", "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())", "launch"]
PARENT_TEMPLATE = """
from launch import LaunchDescription
from launch.actions import *
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import *

def include(command, **arguments):
    return IncludeLaunchDescription(f"{root}/launch/{{command}}.launch.py", launch_arguments=arguments.items())

def generate_launch_description():
    return LaunchDescription([{actions}])
"""
WATCHDOG = 'include("watchdog", interface="lo", robot_prefix="sim", {})'


@pytest.fixture
def namespace():
    return f"test_{secrets.token_hex(4)}"


@pytest.fixture
def launch_parent(launch, tmp_path, namespace):
    """A factory that runs a launch file with the given actions. `{params}` in them is the test's parameter file."""

    def start_parent(*actions, probe_namespace=namespace):
        def build_arguments(parameter_file):
            source = ", ".join(actions).replace("{params}", str(parameter_file))
            path = tmp_path / "parent.launch.py"
            path.write_text(PARENT_TEMPLATE.format(root=ROOT, actions=source))
            return [path]

        # With a terminal as its input, launch assumes that its children receive Ctrl-C from the terminal.
        controller_descriptor, terminal_descriptor = os.openpty()
        descriptors.extend((controller_descriptor, terminal_descriptor))
        return launch(
            build_arguments, namespace=f"/{probe_namespace}", program=ROS2_LAUNCH, stdin=terminal_descriptor
        )

    descriptors = []
    yield start_parent
    for descriptor in descriptors:
        os.close(descriptor)


def wait_for_watchdog(graph, namespace):
    graph.wait_until(lambda: graph.node.count_publishers(f"/{namespace}/sonic/watchdog"), "the watchdog")


def test_parent_namespace_remap_and_parameter_take_effect(launch_parent, namespace):
    graph = launch_parent(
        f'PushRosNamespace("{namespace}")',
        'SetRemap("cmd_vel", "cmd_vel_safe")',
        'SetParameter("cmd_vel.max_forward", 0.25)',
        'SetParameter("cmd_vel.timeout", 3)',
        'SetParameter("robot_name", "g1")',
        'SetParametersFromFile("{params}")',
        'include("sim", namespace="g1", lockstep="true", output="none")',
        probe_namespace=f"{namespace}/g1",
    )
    requests = graph.collect_messages("sonic/plan_request", PlanRequest)
    graph.wait_for_state("active")
    graph.wait_until(
        lambda: graph.get_ground_truth().pose.pose.position.x > 0.4,
        "0.4 m of walking",
        lambda: graph.publish_message("cmd_vel_safe", Twist(linear=Vector3(x=0.8))),
    )
    assert max(request.speed for request in requests) == pytest.approx(0.25)
    assert graph.node.count_subscribers(f"{graph.namespace}/cmd_vel") == 0
    assert not psutil.Process(graph.process.pid).net_connections("udp")  # no DDS participant
    children = graph.get_running_children()
    assert [os.getsid(child.pid) for child in children] == [child.pid for child in children]
    options_path = Path(next(word for word in children[0].cmdline() if word.endswith("sonic_options.yaml")))
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert graph.read_output().count("finished cleanly") == len(children)
    assert not options_path.exists()


def test_parent_namespace_applies_once_and_defaults_do_not_leak(launch_parent, namespace):
    graph = launch_parent(
        f'DeclareLaunchArgument("namespace", default_value="{namespace}")',
        'PushRosNamespace(LaunchConfiguration("namespace"))',
        WATCHDOG.format(""),
        'DeclareLaunchArgument("params_file", default_value="nav2.yaml")',
        'LogInfo(msg=["params_file is ", LaunchConfiguration("params_file")])',
    )
    wait_for_watchdog(graph, namespace)
    assert "params_file is nav2.yaml" in graph.read_output()


def test_argument_of_parent_is_inherited(launch_parent):
    graph = launch_parent(
        'DeclareLaunchArgument("params_file", default_value="absent.yaml")', 'include("sim")'
    )
    assert graph.wait_for_exit() == 1
    assert "absent.yaml" in graph.read_output()


def test_set_use_sim_time_is_inherited(launch_parent, namespace):
    graph = launch_parent("SetUseSimTime(True)", WATCHDOG.format(f'namespace="{namespace}"'))
    graph.wait_until(lambda: "use_sim_time applies only to `sonic sim`" in graph.read_output(), "the warning")


def test_invalid_parent_parameter_starts_nothing(launch_parent):
    graph = launch_parent('SetParameter("cmd_vel.max_forwrd", 0.25)', 'include("sim")')
    assert graph.wait_for_exit() == 1
    (error_line,) = [
        line for line in graph.read_output().splitlines() if not line.startswith("[INFO] [launch]")
    ]
    assert "cmd_vel.max_forward" in error_line


@pytest.mark.parametrize("shutdown_on_exit", [True, False])
def test_failure_shuts_down_parent_only_if_requested(launch_parent, namespace, shutdown_on_exit):
    graph = launch_parent(
        'ExecuteProcess(cmd=["sleep", "600"])',
        WATCHDOG.format(f'namespace="{namespace}", shutdown_on_exit="{shutdown_on_exit}"'),
    )
    wait_for_watchdog(graph, namespace)
    parent_process = graph.find_child("600")
    graph.find_child("watchdog").kill()
    graph.wait_until(lambda: "sonic watchdog exited with status 1" in graph.read_output(), "the report")
    if not shutdown_on_exit:
        parent_process.terminate()
    assert graph.wait_for_exit() == int(shutdown_on_exit)
    assert ("sending signal 'SIGINT' to process[sleep" in graph.read_output()) == shutdown_on_exit


def test_processes_exit_when_launch_is_killed(launch_parent, namespace):
    graph = launch_parent(WATCHDOG.format(f'namespace="{namespace}"'))
    wait_for_watchdog(graph, namespace)
    options_path = Path(graph.find_child("watchdog").cmdline()[-1])
    assert options_path.is_file()
    graph.wait_for_exit(signal.SIGKILL)
    graph.wait_until(lambda: not graph.get_running_children(), "every process to exit")
    assert not options_path.exists()
