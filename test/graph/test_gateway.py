"""The gateway process: oversized messages, the types of cmd_vel, and its own failure."""

import contextlib
import re
import signal
import time
from pathlib import Path

import psutil
import pytest
import rclpy
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped, Vector3
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import ByteMultiArray, Header, String
from unitree_api.msg import Response
from unitree_hg.msg import HandState, MotorState

from sonic_ros.action import PlayMotion
from sonic_ros.msg import Action, Locomotion, Plan, Reference, Token, Watchdog
from sonic_ros.nodes.composition.dds_mirror import GRAPH_ONLY_QOS

MIB = 1 << 20
LONG_TEXT = "x" * 40_000
CONTROLLER_NODES = ("controller", "observation_builder", "lowcmd_writer", "reporter")
FIXED_SIZE_TYPES = {
    "rosgraph_msgs/msg/Clock",
    "sonic_ros/msg/Heartbeat",
    "sonic_ros/msg/Step",
    "std_msgs/msg/Bool",
    "unitree_hg/msg/BmsState",
    "unitree_hg/msg/LowCmd",
    "unitree_hg/msg/LowState",
}
OVERSIZED_MESSAGES = {
    "sonic/locomotion": Locomotion(mode=LONG_TEXT),
    "sonic/external_token": Token(values=[0.0] * 2000),
    "sonic/reference": Reference(joint_names=[LONG_TEXT] * 7),
    "sonic/upper_body": JointState(name=[LONG_TEXT]),
    "sonic/hands": JointState(name=[LONG_TEXT]),
    "sonic/targets/head": PoseStamped(header=Header(frame_id=LONG_TEXT)),
    "joy": Joy(axes=[0.0] * 2000),
    "ControlPolicy/upper_body_pose": ByteMultiArray(data=[b"x"] * 40_000),
    "sonic/plan": Plan(error=LONG_TEXT * 7),
    "sonic/action": Action(values=[0.0] * 66_000),
    "sonic/watchdog": Watchdog(host=LONG_TEXT),
    "sim/dex3/left/state": HandState(motor_state=[MotorState()] * 200),
    "sim/api/motion_switcher/response": Response(data=LONG_TEXT),
    "cmd_vel": TwistStamped(header=Header(frame_id=LONG_TEXT)),
}


def get_peak_memory(process):
    """Return the peak resident size, in bytes."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


@contextlib.contextmanager
def create_participant(namespace):
    """Yield a node in its own context, since Fast DDS allows one type for a topic in each participant."""
    context = rclpy.Context()
    rclpy.init(context=context)
    node = rclpy.create_node("second_probe", namespace=namespace, context=context)
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown(context=context)


def send_goal(graph, clip):
    """Send a PlayMotion goal, and return the future of its result."""
    client = ActionClient(graph.node, PlayMotion, "sonic/play_motion")
    graph.wait_until(client.server_is_ready, "the action server")
    goal_future = graph.call_in_executor(client.send_goal_async, PlayMotion.Goal(clip=clip))
    graph.wait_until(goal_future.done, "the goal's acceptance")
    return graph.call_in_executor(goal_future.result().get_result_async)


class TestOversizedMessages:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        arguments = ("--input", "ros2", "--hands", "dex3", "--remote", "planner,policy")
        graph = launch_for_class("sim", "--lockstep", "--headless", "--autostart", "false", *arguments)
        graph.wait_for_state("waiting")
        return graph

    @pytest.mark.parametrize("topic", OVERSIZED_MESSAGES)
    def test_message_is_dropped_with_notice(self, graph, topic):
        message = OVERSIZED_MESSAGES[topic]

        def publish_message():
            graph.publish_message(topic, message)
            time.sleep(0.05)

        graph.wait_until(
            lambda: f"{topic}: a {type(message).__name__} of" in graph.status.notice,
            f"the notice for {topic}",
            publish_message,
        )
        assert "the limit is" in graph.status.notice

    def test_goal_is_rejected(self, graph):
        result_future = send_goal(graph, LONG_TEXT)
        graph.wait_until(result_future.done, "the goal's result")
        assert "the limit is" in result_future.result().result.message

    @pytest.mark.parametrize("node_name", CONTROLLER_NODES)
    def test_controller_receives_only_fixed_size_types(self, graph, node_name):
        graph.wait_until(
            lambda: (node_name, graph.namespace) in graph.node.get_node_names_and_namespaces(), node_name
        )
        subscriptions = graph.node.get_subscriber_names_and_types_by_node(node_name, graph.namespace)
        receivable_types = {
            endpoint.topic_type
            for topic, _ in subscriptions
            for endpoint in graph.node.get_subscriptions_info_by_topic(topic)
            if endpoint.node_name == node_name and endpoint.qos_profile.deadline != GRAPH_ONLY_QOS.deadline
        }
        assert receivable_types <= FIXED_SIZE_TYPES

    def test_gateway_command_lines_differ_from_controller(self, graph):
        gateways = graph.find_child("controller").children()
        assert not [gateway for gateway in gateways if "controller" in " ".join(gateway.cmdline()[1:])]

    def test_large_key_message_neither_grows_controller_nor_blocks_damp_key(self, graph):
        controller = graph.find_child("controller")
        initial_peak_memory = get_peak_memory(controller)
        graph.publish_message("sonic/keys", String(data="x" * (32 * MIB)))
        graph.publish_message("sonic/keys", String(data="o"))
        assert "key" in graph.wait_for_state("damping").cause
        graph.wait_until(
            lambda: any("sonic/keys: a String of" in status.notice for status in graph.statuses), "the notice"
        )
        assert get_peak_memory(controller) - initial_peak_memory < 16 * MIB


def test_cmd_vel_follows_publisher_types(launch):
    graph = launch("sim", "--lockstep", "--headless", params={"cmd_vel.timeout": 3.0})
    graph.wait_for_state("active")
    topic = f"{graph.namespace}/cmd_vel"

    def list_subscribed_types():
        subscriptions = graph.node.get_subscriptions_info_by_topic(topic)
        return sorted(subscription.topic_type.rpartition("/")[2] for subscription in subscriptions)

    def wait_for_types(*type_names):
        graph.wait_until(
            lambda: list_subscribed_types() == list(type_names), f"subscriptions of {type_names}"
        )

    def publish_until(publisher, message, pose_condition):
        graph.wait_until(
            lambda: pose_condition(graph.get_ground_truth().pose.pose),
            "motion",
            lambda: publisher.publish(message),
        )

    wait_for_types("Twist")
    stamped_publisher = graph.node.create_publisher(TwistStamped, "cmd_vel", 1)
    wait_for_types("TwistStamped")  # a second type would make `ros2 topic echo` refuse the topic
    forward_command = TwistStamped(twist=Twist(linear=Vector3(x=0.5)))
    publish_until(stamped_publisher, forward_command, lambda pose: pose.position.x > 0.4)
    with create_participant(graph.namespace) as node:
        twist_publisher = node.create_publisher(Twist, "cmd_vel", 1)
        wait_for_types("Twist", "TwistStamped")
        publish_until(twist_publisher, Twist(linear=Vector3(y=0.3)), lambda pose: pose.position.y > 0.4)
        turn_command = TwistStamped(twist=Twist(angular=Vector3(z=0.6)))
        publish_until(stamped_publisher, turn_command, lambda pose: pose.orientation.z > 0.3)
        graph.node.destroy_publisher(stamped_publisher)
        wait_for_types("Twist")
        publish_until(twist_publisher, Twist(angular=Vector3(z=-0.6)), lambda pose: pose.orientation.z < 0.1)
    graph.node.create_publisher(Vector3, "cmd_vel", 1)
    graph.wait_until(lambda: "geometry_msgs/msg/Vector3" in graph.status.notice, "the type mismatch")
    assert "publish geometry_msgs/msg/Twist or geometry_msgs/msg/TwistStamped" in graph.status.notice


def test_gateway_failure_halts_robot_and_shows_in_status(launch):
    graph = launch("sim", "--lockstep", "--headless", params={"guards.stall_timeout": 2.0})
    graph.wait_for_state("active")
    (gateway,) = graph.find_child("controller").children()

    def has_warning(text):
        return any(warning.startswith("gateway: ") and text in warning for warning in graph.status.warnings)

    gateway.suspend()
    try:
        graph.wait_until(lambda: has_warning("has not responded"), "the warning")
    finally:
        gateway.resume()
    graph.wait_until(lambda: not has_warning(""), "recovery")

    send_goal(graph, "walk")
    graph.wait_until(lambda: graph.get_ground_truth().twist.twist.linear.x > 0.2, "walking")
    gateway.kill()
    graph.wait_until(lambda: has_warning("has exited") and graph.status.source == "none", "the halt")
    graph.wait_sim_time(3)
    assert graph.status.state == "active"
    assert abs(graph.get_ground_truth().twist.twist.linear.x) < 0.05
    assert graph.call_service("sonic/damp").success
    graph.wait_for_state("damping")


def test_gateway_exits_with_controller(launch):
    graph = launch("sim", "--lockstep", "--headless", "--planner", "none")
    graph.wait_until(lambda: graph.status.state, "the status")
    controller = graph.find_child("controller")
    (gateway,) = controller.children()
    controller.send_signal(signal.SIGKILL)

    def has_exited():
        try:
            return gateway.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    graph.wait_until(has_exited, "the gateway's exit")
