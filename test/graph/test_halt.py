"""After a halt or a start, no publisher that was already sending moves the robot."""

import math
import threading
import time

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, Twist, Vector3
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState

from sonic_ros.action import PlayMotion
from sonic_ros.msg import Locomotion, Token
from sonic_ros.srv import Prepare
from support.stepping import run_scripted_simulation, step_ticks, step_until

FORWARD_TWIST = Twist(linear=Vector3(x=0.5))
TICK_RATE = 50  # Hz


def create_publisher(graph, topic="cmd_vel", message_type=Twist):
    publisher = graph.node.create_publisher(message_type, topic, 100)
    graph.wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
    time.sleep(0.3)  # the subscriber matches a little later
    return publisher


def publish_at_rate(publisher, duration, rate=TICK_RATE, message=FORWARD_TWIST):
    """Step `duration` s of simulated time, and publish at `rate` Hz from the first tick on."""
    for tick in range(round(duration * TICK_RATE)):
        if tick % round(TICK_RATE / rate) == 0:
            publisher.publish(message)
        yield


def list_blocked_sources(graph):
    return {warning.split()[1] for warning in graph.status.warnings if warning.startswith("blocked: ")}


def wait_for_source(graph, source):
    graph.wait_until(lambda: graph.status.source == source, f"the source {source}")


def assert_no_motion(graph, robot, steps):
    """Run `steps`, and check that the robot stays where it is, and that no source takes control."""
    wait_for_source(graph, "none")
    status_count = len(graph.statuses)
    start_position = robot.position.copy()
    yield from steps
    assert math.dist(robot.position[:2], start_position[:2]) < 0.3  # it may finish a step
    assert {status.source for status in graph.statuses[status_count - 1 :]} == {"none"}


def request_halt(graph):
    response = graph.call_service("sonic/halt")
    assert response.success, response.message


def test_halt_blocks_each_publisher_until_neutral_replacement_or_resume(launch):
    graph = launch("sim", "--lockstep", "--headless", "--model", "starter")
    client = ActionClient(graph.node, PlayMotion, "sonic/play_motion")

    def halt_during_ramp(robot, publisher):
        yield from step_until(
            lambda: graph.status.state == "ramping", lambda: publisher.publish(FORWARD_TWIST)
        )
        yield from publish_at_rate(publisher, 0.1)  # the ramp may have begun before the first message
        request_halt(graph)
        yield from step_until(
            lambda: graph.status.state == "active", lambda: publisher.publish(FORWARD_TWIST)
        )
        yield from assert_no_motion(graph, robot, publish_at_rate(publisher, 2))
        assert list_blocked_sources(graph) == {"cmd_vel"}
        assert "sonic/resume" in " ".join(graph.status.warnings)

    def halt_during_clip(robot, publisher):
        graph.wait_until(client.server_is_ready, "the action server")
        goal_future = graph.call_in_executor(client.send_goal_async, PlayMotion.Goal(clip="wave"))
        wait_for_source(graph, "clip")
        publisher.publish(Twist())  # unblocked, so that only the clip rejects it
        yield from publish_at_rate(publisher, 1)
        graph.wait_until(lambda: not list_blocked_sources(graph), "no blocked source")
        request_halt(graph)
        graph.wait_until(goal_future.done, "the goal's acceptance")
        result_future = graph.call_in_executor(goal_future.result().get_result_async)
        graph.wait_until(result_future.done, "the goal's result")
        assert "halted" in result_future.result().result.message
        yield from assert_no_motion(graph, robot, publish_at_rate(publisher, 2))

    def halt_slow_publisher(robot, publisher, rate):
        assert graph.call_service("sonic/resume").success
        yield from publish_at_rate(publisher, 0.1, rate)
        wait_for_source(graph, "cmd_vel")
        yield from step_ticks(round((1 / rate - 0.2) * TICK_RATE))  # until just before its next message
        request_halt(graph)
        yield from step_ticks(5)
        yield from assert_no_motion(graph, robot, publish_at_rate(publisher, 1 / rate + 2, rate))

    def unblock_by_neutral_command(robot, publisher):
        other_publisher = create_publisher(graph)
        other_publisher.publish(Twist())
        yield from step_ticks(40, lambda: publisher.publish(FORWARD_TWIST))  # the zero velocity times out
        yield from assert_no_motion(graph, robot, publish_at_rate(publisher, 1))
        publisher.publish(Twist())  # counts, although the next message arrives in the same tick
        start_position = robot.position.copy()
        yield from publish_at_rate(publisher, 2)
        assert math.dist(robot.position, start_position) > 0.5

    def replace_publisher(robot, publisher):
        request_halt(graph)
        replacement_publisher = create_publisher(graph)
        yaw_rates = []
        for _ in range(2 * TICK_RATE):
            replacement_publisher.publish(Twist(angular=Vector3(z=0.6)))
            for _ in range(20):  # the blocked publisher is faster, and always has the newest message
                publisher.publish(FORWARD_TWIST)
            yield
            yaw_rates.append(robot.state.gyro[2])
        assert np.mean(yaw_rates[TICK_RATE:]) > 0.3
        assert list_blocked_sources(graph) == {"cmd_vel"}

    def run_script(robot):
        publisher = create_publisher(graph)
        yield from halt_during_ramp(robot, publisher)
        yield from halt_during_clip(robot, publisher)
        for rate in (1, 0.2):
            yield from halt_slow_publisher(robot, publisher, rate)
        yield from unblock_by_neutral_command(robot, publisher)
        yield from replace_publisher(robot, publisher)

    run_scripted_simulation(graph, run_script)


@pytest.fixture
def repeat_message():
    """`repeat_message(publisher, message)` publishes at 100 Hz until the test ends."""
    stop_event = threading.Event()
    threads = []

    def start_publishing(publisher, message):
        def publish_until_stopped():
            while not stop_event.wait(0.01):
                publisher.publish(message)

        threads.append(threading.Thread(target=publish_until_stopped))
        threads[-1].start()

    yield start_publishing
    stop_event.set()
    for thread in threads:
        thread.join()


def test_start_blocks_every_stream_that_persists_through_damping(launch, repeat_message):
    graph = launch("sim", "--lockstep", "--headless", "--autostart", "false", params={"cmd_vel.timeout": 3.0})

    def start_policy():
        graph.wait_until(
            lambda: graph.call_service("sonic/prepare", Prepare, supported=True).success, "the ramp"
        )
        graph.wait_for_state("ready")
        assert graph.call_service("sonic/start").success
        graph.wait_for_state("active")

    start_policy()
    repeat_message(create_publisher(graph), FORWARD_TWIST)
    wait_for_source(graph, "cmd_vel")
    assert graph.call_service("sonic/damp").success
    graph.wait_for_state("damping")
    # These begin while the policy is not running, and so are never accepted.
    streams = {
        "locomotion": Locomotion(mode="walk", direction=Vector3(x=1.0)),
        "external_token": Token(values=[0.0] * 64),
        "upper_body": JointState(name=["right_elbow_joint"], position=[0.0]),
        "hands": JointState(name=["left_hand_index_0_joint"], position=[-1.0]),
        "targets/head": PoseStamped(),
    }
    for source, message in streams.items():
        repeat_message(create_publisher(graph, f"sonic/{source}", type(message)), message)
    assert graph.call_service("sim/reset").success
    graph.wait_sim_time(0.5)
    assert graph.call_service("sonic/reset").success
    graph.wait_for_state("waiting")
    status_count = len(graph.statuses)
    start_policy()
    graph.wait_sim_time(3)
    assert {status.source for status in graph.statuses[status_count:]} == {"none"}
    assert list_blocked_sources(graph) == {"cmd_vel", *streams}
    assert abs(graph.get_ground_truth().pose.pose.position.x) < 0.15
    assert graph.call_service("sonic/resume").success
    graph.wait_until(lambda: graph.status.source != "none", "a stream to resume")
