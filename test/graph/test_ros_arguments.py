"""`sonic sim --ros-args`, on one lockstep simulation."""

import secrets
import signal
from pathlib import Path

import pytest
from geometry_msgs.msg import Twist, Vector3
from rcl_interfaces.srv import DescribeParameters, GetParameters
from rclpy.parameter import parameter_value_to_python

from sonic_ros.msg import PlanRequest
from sonic_ros.recording.log import LogReader

SPEED_PARAMETER = "cmd_vel.max_forward"
SPEED_LIMIT = 0.25  # m/s
FAST_COMMAND = Twist(linear=Vector3(x=0.8))


@pytest.fixture(scope="module")
def graph(launch_for_module, tmp_path_factory):
    outer_namespace = f"/test_{secrets.token_hex(4)}"
    recording_path = tmp_path_factory.mktemp("recording") / "run.mcap"

    def build_arguments(parameter_file):
        return [
            *("sim", "--lockstep", "--output", "none", "--record", recording_path, "--namespace", "g1"),
            *(
                "--interface",
                "lo",
                "--params-file",
                parameter_file,
                "--ros-args",
                "-r",
                f"__ns:={outer_namespace}",
            ),
            *("-r", "cmd_vel:=cmd_vel_safe", "-r", "lowcmd_writer:sim/lowcmd:=sim/motor_command"),
            *("-p", f"{SPEED_PARAMETER}:={SPEED_LIMIT}"),
        ]

    params = {SPEED_PARAMETER: 0.6, "cmd_vel.timeout": 3.0}
    graph = launch_for_module(build_arguments, namespace=f"{outer_namespace}/g1", params=params)
    graph.recording_path = recording_path
    graph.wait_for_state("active")
    return graph


def test_original_topic_has_no_effect(graph):
    publisher = graph.node.create_publisher(Twist, "cmd_vel", 1)
    graph.wait_sim_time(2.0, lambda: publisher.publish(FAST_COMMAND))
    assert publisher.get_subscription_count() == 0
    assert graph.status.source == "none"


def test_remapped_topic_commands_the_limited_speed(graph):
    requests = graph.collect_messages("sonic/plan_request", PlanRequest)
    graph.wait_until(
        lambda: graph.get_ground_truth().pose.pose.position.x > 0.4,
        "0.4 m of walking",
        lambda: graph.publish_message("cmd_vel_safe", FAST_COMMAND),
    )
    assert graph.status.source == "cmd_vel"
    assert max(request.speed for request in requests) == pytest.approx(SPEED_LIMIT)


def test_simulator_follows_the_remapping_of_the_writer(graph):
    def list_subscribers(topic):
        return [
            entry.node_name
            for entry in graph.node.get_subscriptions_info_by_topic(f"{graph.namespace}/{topic}")
        ]

    graph.wait_until(lambda: "simulator" in list_subscribers("sim/motor_command"), "the subscription")
    assert "simulator" not in list_subscribers("sim/lowcmd")


@pytest.mark.parametrize("node_name", ["controller", "lowcmd_writer", "decoder", "monitor", "simulator"])
def test_node_uses_simulated_time(graph, node_name):
    response = graph.call_service(f"{node_name}/get_parameters", GetParameters, names=["use_sim_time"])
    assert parameter_value_to_python(response.values[0]) is True


def test_descriptor_has_the_range(graph):
    name = "gains.kp_scale.left_knee_joint"
    response = graph.call_service("lowcmd_writer/describe_parameters", DescribeParameters, names=[name])
    (value_range,) = response.descriptors[0].floating_point_range
    assert (value_range.from_value, value_range.to_value) == (0.25, 2.0)


def test_frames_have_the_composed_namespace(graph):
    assert graph.get_ground_truth().child_frame_id == f"{graph.namespace[1:]}/base_link"


def test_exit_records_effective_parameters_and_removes_options_file(graph):
    options_path = Path(graph.find_child("controller").cmdline()[-1])
    assert options_path.is_file()
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert not options_path.exists()
    assert LogReader(graph.recording_path).parameters[SPEED_PARAMETER] == SPEED_LIMIT
