"""No launched process crashes Unitree's DDS, and no simulation runs where its clients would move a robot."""

import os
import signal
import subprocess
import sys
import time

import pytest
from rosgraph_msgs.msg import Clock
from unitree_hg.msg import LowState

from sonic_ros.launching import dds
from support.interpreters import get_kilted_python, get_secondary_environ, start_sdk_robot
from support.netns import (
    LOCAL_INTERFACE,
    REMOTE_INTERFACE,
    EmulatedLink,
    enable_interface,
    remove_dds_variables,
    run_in_network_namespace,
)
from support.robots import write_modified_starter

TIMEOUT = 120  # s
PROFILE_TEMPLATE = """<profiles xmlns="http://www.eprosima.com">
  <participant profile_name="user" is_default_profile="true"><rtps>{}</rtps></participant>
</profiles>"""
# Subscribes to the robot's state with the environment of an operator command, or of a simulation's listener.
SUBSCRIBER_SCRIPT = """
import os, sys
from sonic_ros.launching import dds
if sys.argv[1] == "client":
    os.environ.update(dds.get_client_environment(""))
if sys.argv[1] == "listener":
    os.environ.update(dds.get_listener_environment({}))
import rclpy
from unitree_hg.msg import LowState
rclpy.init()
node = rclpy.create_node("subscriber")
states = []
node.create_subscription(LowState, "/lowstate", states.append, rclpy.qos.qos_profile_sensor_data, raw=True)
while len(states) < 200:
    rclpy.spin_once(node)
"""


@pytest.fixture
def start_robot(tmp_path):
    robots = []

    def start_process():
        robots.append(start_sdk_robot(tmp_path / "sdk.txt"))
        deadline = time.monotonic() + TIMEOUT
        while "knee" not in (tmp_path / "sdk.txt").read_text():
            assert robots[-1].poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return robots[-1]

    yield start_process
    for robot in robots:
        robot.kill()
        robot.wait()


def get_kilted_environ(**overrides):
    return remove_dds_variables(get_secondary_environ()) | overrides


def run_kilted(*arguments, cwd=None, **variables):
    return subprocess.run(
        [get_kilted_python(), *arguments],
        env=get_kilted_environ(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


@run_in_network_namespace
def test_unitree_sdk_crashes_on_fast_dds_3_without_generated_profile(start_robot, tmp_path):
    robot = start_robot()
    profile_path = tmp_path / "DEFAULT_FASTDDS_PROFILES.xml"
    profile_path.write_text(PROFILE_TEMPLATE.format("<name>user</name>"))
    check_arguments = ("-m", "sonic_ros", "check", "--interface", "lo")
    for result in (run_kilted(*check_arguments), run_kilted(*check_arguments, cwd=tmp_path)):
        assert "mode_machine 11" in result.stdout, result.stdout + result.stderr
    for role, variables in (
        ("listener", {}),
        ("client", {"FASTDDS_DEFAULT_PROFILES_FILE": str(profile_path)}),
        ("client", {"FASTRTPS_DEFAULT_PROFILES_FILE": str(profile_path)}),
    ):
        result = run_kilted("-c", SUBSCRIBER_SCRIPT, role, **variables)
        assert result.returncode == 0, result.stderr
    assert robot.poll() is None

    # Fast DDS would discard this whole file, including fastdds.type_propagation.
    profile_path.write_text(PROFILE_TEMPLATE.format("<misspelled/>"))
    result = run_kilted(*check_arguments, FASTDDS_DEFAULT_PROFILES_FILE=str(profile_path))
    assert result.returncode == 2
    assert "Fast DDS rejects this profile" in result.stderr
    assert "misspelled" in result.stderr
    assert robot.poll() is None

    # Negative control: without the profile, the same subscriber crashes the SDK.
    unprotected_subscriber = subprocess.Popen(
        [get_kilted_python(), "-c", SUBSCRIBER_SCRIPT, "none"], env=get_kilted_environ()
    )
    try:
        assert robot.wait(TIMEOUT) == -signal.SIGSEGV
    finally:
        unprotected_subscriber.kill()
        unprotected_subscriber.wait()


@run_in_network_namespace
def test_real_controller_in_same_namespace_stops_and_blocks_simulation(launch, tmp_path, monkeypatch):
    def launch_simulation(namespace, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", remove_dds_variables(os.environ))
            return launch("sim", "--lockstep", "--planner", "none", *arguments, namespace=namespace)

    running_graph = launch_simulation(None)
    running_graph.wait_for_state("active")
    link = EmulatedLink()  # the link to the robot is connected after the simulation has started
    hostname_prefix = ["unshare", "--uts", "sh", "-c", 'hostname jetson; exec "$@"', "-"]
    model = write_modified_starter(tmp_path / "model")
    real_graph = launch(
        *("real", "--interface", REMOTE_INTERFACE, "--model", model, "--planner", "none", "--output", "none"),
        namespace=running_graph.namespace,
        prefix=[*link.remote_command_prefix, *hostname_prefix],
    )
    assert running_graph.wait_for_exit() == 1
    assert "Stopping the simulation: a real controller runs on the host jetson" in running_graph.read_output()
    assert "no fault" not in running_graph.read_output()

    rejected_graph = launch_simulation(real_graph.namespace)
    states = rejected_graph.collect_messages("sim/lowstate", LowState, raw=True)
    assert rejected_graph.wait_for_exit() == 1
    assert "Not starting: a real controller runs on the host jetson" in rejected_graph.read_output()
    assert "namespace:=NAME" in rejected_graph.read_output()
    assert not states

    remapped_graph = launch_simulation(None, "--ros-args", "-r", f"cmd_vel:={real_graph.namespace}/cmd_vel")
    assert remapped_graph.wait_for_exit() == 1
    assert f"on the host jetson in the namespace {real_graph.namespace}" in remapped_graph.read_output()

    separate_graph = launch_simulation(None)
    separate_graph.wait_for_state("active")
    listener_name = ("_sonic_listener", separate_graph.namespace)
    separate_graph.wait_until(
        lambda: listener_name in separate_graph.node.get_node_names_and_namespaces(), "the listener"
    )
    assert not separate_graph.node.get_publisher_names_and_types_by_node(*listener_name)
    assert not separate_graph.node.get_service_names_and_types_by_node(*listener_name)
    (listener_process,) = separate_graph.find_child("simulator").children()
    listener_process.kill()
    assert separate_graph.wait_for_exit() == 1
    assert "listens for real controllers exited" in separate_graph.read_output()


@run_in_network_namespace
def test_operator_command_without_interface_reaches_default_real_controller(launch, tmp_path):
    EmulatedLink()
    enable_interface(LOCAL_INTERFACE, f"{dds.UNITREE_SUBNET}99")
    model = write_modified_starter(tmp_path / "model")
    real_graph = launch("real", "--model", model, "--planner", "none")
    real_graph.wait_for_state("waiting")
    assert f"on {LOCAL_INTERFACE}" in real_graph.read_output()
    command = [sys.executable, "-m", "sonic_ros", "damp", "--namespace", real_graph.namespace]
    subprocess.run(command, env=remove_dds_variables(os.environ), check=True, timeout=TIMEOUT)
    real_graph.wait_for_state("damping")


def test_second_clock_publisher_is_rejected(launch):
    first_graph = launch("sim", "--lockstep", "--planner", "none")
    first_graph.wait_for_state("active")
    second_graph = launch("sim", "--use-sim-time", "--planner", "none")
    assert second_graph.wait_for_exit() == 1
    assert "its own ROS_DOMAIN_ID" in second_graph.read_output()
    first_graph.wait_sim_time(0.5)

    first_graph.node.create_publisher(Clock, "/clock", 1)
    assert first_graph.wait_for_exit() == 1
    assert "Another program publishes /clock" in first_graph.read_output()
