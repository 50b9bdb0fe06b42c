"""The monitor in this process, fed with synthetic ticks."""

import secrets
import time

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from mcap.reader import make_reader
from nav_msgs.msg import Odometry, Path
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState
from tf2_msgs.msg import TFMessage

from sonic_ros.errors import InputError
from sonic_ros.launching.options import Options
from sonic_ros.launching.processes import plan_processes
from sonic_ros.msg import Tick
from sonic_ros.nodes.monitor.node import Monitor
from sonic_ros.nodes.monitor.outputs.robot import RobotOutputs
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.recording.layout import get_channel_topic
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.rotations import yaw_to_quat
from sonic_ros.robot.serialization import LowState
from support.graph import TIMEOUT

DEEP_QUEUE_QOS = QoSProfile(depth=1000)
QUARTER_TURN = 1.5707963  # rad


class MonitorHarness:
    """A monitor, and a node that publishes ticks and collects the monitor's messages."""

    def __init__(self, directory, parameter_yaml):
        params_file = directory / "params.yaml"
        params_file.write_text(f"/**: {{ros__parameters: {{guards.battery: 20.0, {parameter_yaml}}}}}")
        namespace = f"/test_{secrets.token_hex(4)}"
        self.recording_path = directory / "run.mcap"
        self.frame_prefix = f"{namespace[1:]}/"
        self.runtime = Runtime(
            Options(
                namespace=namespace,
                output="none",
                record=str(self.recording_path),
                params_file=str(params_file),
            )
        )
        self.monitor = Monitor(self.runtime)
        self.node = self.runtime.create_node("probe")
        self._tick_publisher = self.node.create_publisher(Tick, "sonic/tick", DEEP_QUEUE_QOS)
        self._collectors = []
        self.wait_until(self._tick_publisher.get_subscription_count)

    def collect_messages(self, topic, message_type, qos=DEEP_QUEUE_QOS):
        messages = []
        self._collectors.append((PolledSubscription(self.node, message_type, topic, qos), messages))
        return messages

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline
            self.monitor.spin_once()
            for subscription, messages in self._collectors:
                messages.extend(subscription.take_messages())

    def send_tick(self, tick_number, *, state_number=None, yaw=0.0, knee_angle=DEFAULT_POSE[3], **fields):
        """Publish a tick with a stamp of `tick_number` seconds, and the robot time of tick `state_number`."""
        lowstate = LowState()
        lowstate.state.q[:] = DEFAULT_POSE
        lowstate.state.q[3] = knee_angle
        lowstate.state.quat[:] = yaw_to_quat(yaw)
        lowstate.tick[...] = 20 * (tick_number if state_number is None else state_number)
        defaults = {
            "now": tick_number * 0.02,
            "reference_q": DEFAULT_POSE.tolist(),
            "reference_quat": yaw_to_quat(yaw),
            "reference_position": [0.0] * 3,
        }
        tick = Tick(
            tick=tick_number, stamp=tick_number * 10**9, lowstate=lowstate.serialize(), **(defaults | fields)
        )
        self._tick_publisher.publish(tick)


@pytest.fixture
def create_harness(tmp_path):
    harnesses = []
    rclpy.init()

    def add_harness(parameter_yaml=""):
        harnesses.append(MonitorHarness(tmp_path, parameter_yaml))
        return harnesses[-1]

    yield add_harness
    for harness in harnesses:
        harness.runtime.close()
    rclpy.shutdown()


def get_stamp_seconds(messages):
    return [message.header.stamp.sec for message in messages]


def test_backlog_skips_joint_states_but_no_odometry(create_harness):
    harness = create_harness()
    odom_messages = harness.collect_messages("odom", Odometry)
    joint_states = harness.collect_messages("joint_states", JointState)
    for tick_number in range(400):
        harness.send_tick(tick_number)
    harness.wait_until(
        lambda: 399 in get_stamp_seconds(odom_messages) and 399 in get_stamp_seconds(joint_states)
    )
    assert get_stamp_seconds(odom_messages) == list(range(400))
    assert len(joint_states) < 400


def test_odometry_uses_the_robot_clock_instead_of_arrival_times(create_harness):
    harness = create_harness()
    odom_messages = harness.collect_messages("odom", Odometry)
    harness.send_tick(1, now=0.0)
    harness.send_tick(
        2, now=0.001, yaw=0.04
    )  # within 1 ms, this would be rejected as a jump of the IMU's yaw
    harness.wait_until(lambda: len(odom_messages) == 2)
    assert odom_messages[1].pose.pose.orientation.z == pytest.approx(yaw_to_quat(0.04)[3])


@pytest.mark.parametrize(
    "overrides", [{"state_number": 1}, {"knee_angle": float("nan")}], ids=["repeated", "non_finite"]
)
def test_unusable_state_is_not_published(create_harness, overrides):
    harness = create_harness()
    joint_states = harness.collect_messages("joint_states", JointState)
    harness.send_tick(1)
    harness.send_tick(2, **overrides)
    harness.send_tick(3)
    harness.wait_until(lambda: 3 in get_stamp_seconds(joint_states))
    assert get_stamp_seconds(joint_states) == [1, 3]


def test_failing_output_stops_neither_recorder_nor_diagnostics(create_harness, monkeypatch, capfd):
    monkeypatch.setattr(RobotOutputs, "publish_snapshot", lambda *_, **__: 1 / 0)
    harness = create_harness()
    reports = harness.collect_messages("/diagnostics", DiagnosticArray)
    for tick_number in range(51):
        harness.send_tick(tick_number)
    harness.wait_until(lambda: 50 in get_stamp_seconds(reports))
    harness.monitor.close()
    with harness.recording_path.open("rb") as file:
        assert len(list(make_reader(file).iter_messages(topics=[get_channel_topic("tick")]))) == 51
    assert capfd.readouterr().err.count("ZeroDivisionError") == 1


def test_diagnostics_become_stale_when_ticks_stop(create_harness):
    harness = create_harness()
    reports = harness.collect_messages("/diagnostics", DiagnosticArray)
    for tick_number in range(51):
        harness.send_tick(tick_number)
    harness.wait_until(lambda: 50 in get_stamp_seconds(reports))
    harness.monitor.close()
    harness.wait_until(lambda: {status.level for status in reports[-1].status} == {DiagnosticStatus.STALE})


@pytest.mark.parametrize(("parameter_name", "odom_publisher_count"), [("odometry", 0), ("odometry_tf", 1)])
def test_base_transform_can_be_disabled(create_harness, parameter_name, odom_publisher_count):
    harness = create_harness(f"monitor.{parameter_name}: false, monitor.description: false")
    tf_messages = harness.collect_messages("/tf", TFMessage)
    static_messages = harness.collect_messages("/tf_static", TFMessage, LATCHED_QOS)
    harness.send_tick(1)
    harness.wait_until(lambda: tf_messages)
    child_frames = [transform.child_frame_id for transform in tf_messages[0].transforms]
    assert child_frames == [
        f"{harness.frame_prefix}base_footprint",
        f"{harness.frame_prefix}target/base_link",
    ]
    assert harness.node.count_publishers(f"/{harness.frame_prefix}odom") == odom_publisher_count
    assert not static_messages


def test_reference_transform_is_relative_to_the_robot(create_harness):
    harness = create_harness("monitor.ghost_offset: 1.0")
    tf_messages = harness.collect_messages("/tf", TFMessage)
    # The robot faces the IMU's y axis. The reference crouches, and is turned 0.4 rad further left.
    reference_fields = {
        "reference_quat": yaw_to_quat(QUARTER_TURN + 0.4),
        "reference_position": [7.0, 8.0, 0.5],
    }
    harness.send_tick(4, yaw=QUARTER_TURN)
    harness.send_tick(5, yaw=QUARTER_TURN, **reference_fields)
    harness.wait_until(lambda: len(tf_messages) == 2)
    (transform,) = [
        edge.transform
        for edge in tf_messages[1].transforms
        if edge.child_frame_id.endswith("target/base_link")
    ]
    offset = transform.translation
    assert (offset.x, offset.y, offset.z) == pytest.approx((0, 1, 0.5 - 0.757), abs=0.002)
    assert transform.rotation.z == pytest.approx(yaw_to_quat(0.4)[3], abs=1e-6)


def test_reference_path_is_relative_to_the_robot(create_harness):
    harness = create_harness()
    paths = harness.collect_messages("sonic/target/path", Path)
    # The robot faces the IMU's y axis, and the path follows that axis.
    harness.send_tick(5, yaw=QUARTER_TURN, path=[0.0, 0.0, 0.0, 2.0])
    harness.wait_until(lambda: paths)
    start, end = (pose.pose.position for pose in paths[0].poses)
    assert (end.x - start.x, end.y - start.y) == pytest.approx((2, 0), abs=1e-5)


def test_external_tokens_suppress_the_reference_joint_states(create_harness):
    harness = create_harness()
    reference_states = harness.collect_messages("sonic/target/joint_states", JointState)
    harness.send_tick(4, token=[0.0] * 64, encoder_ran=False)
    harness.send_tick(5)
    harness.wait_until(lambda: reference_states)
    assert get_stamp_seconds(reference_states) == [5]


def test_invalid_frame_prefix_is_rejected(tmp_path):
    (tmp_path / "params.yaml").write_text("/**: {ros__parameters: {monitor.frame_prefix: my robot}}")
    with pytest.raises(InputError, match=r"monitor\.frame_prefix is 'my robot'"):
        plan_processes(Options(record="", params_file=str(tmp_path / "params.yaml")))
