"""The topics that only a simulation has: `/clock`, `sim/ground_truth` and `sim/world_state`."""

import time
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from sonic_ros.errors import CheckError
from sonic_ros.msg import WorldState
from sonic_ros.nodes.support.messages import create_time, fill_message
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, QUEUED_QOS
from sonic_ros.robot.rotations import conjugate_quat, rotate_vector
from sonic_ros.sim.entities import Entities
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.time_control import RunState

WORLD_FRAME = "world"
_CLOCK_CHECK_PERIOD = 0.2  # s
_REPEAT_PERIOD = 0.1  # s
_LIDAR_IMU_SENSORS = ("livox_imu_gyro", "livox_imu_accel")


def get_time_ns(robot: SimulatedG1) -> int:
    """Return the simulated time in ns, rounded to the millisecond of `LowState.tick`."""
    return round(float(robot.data.time) * 1000) * 10**6


class WorldTopics:
    """Publishes the simulated time and the true state of the world.

    Attributes:
        has_state_subscriber: `sim/world_state` had a subscriber at the last `update_subscribers`.

    Raises:
        CheckError: Simulated time is in use, and another process publishes /clock.
    """

    def __init__(self, runtime: Runtime, node: Node, robot: SimulatedG1, entities: Entities) -> None:
        options = runtime.options
        self.has_state_subscriber = False
        self._runtime = runtime
        self._node = node
        self._robot = robot
        self._entities = entities
        self._base_frame = f"{runtime.settings.monitor.get_frame_prefix(options.namespace)}base_link"
        self._clock_publisher = None
        if options.use_sim_time:
            self._check_clock_publishers(expected_count=0)
            self._clock_publisher = node.create_publisher(Clock, "/clock", PUBLISHER_QOS)
        self._ground_truth_publisher = node.create_publisher(Odometry, "sim/ground_truth", QUEUED_QOS)
        self._world_state_publisher = node.create_publisher(WorldState, "sim/world_state", QUEUED_QOS)
        self._world_state = WorldState()
        self._imu_readings = [robot.data.sensor(name).data for name in _LIDAR_IMU_SENSORS]
        self._imu_samples: list[bytes] = []
        self._published_state = RunState.PLAYING
        self._published_change_count = 0
        self._repeat_time = 0.0  # s, monotonic

    def _check_clock_publishers(self, expected_count: int) -> None:
        if self._node.count_publishers(self._node.resolve_topic_name("/clock")) > expected_count:
            raise CheckError(
                "Another program publishes /clock in this ROS domain, and two clocks would interleave. Stop it, or "
                "give each simulation with lockstep or use_sim_time its own ROS_DOMAIN_ID."
            )

    def monitor_clock_publishers(self) -> None:
        """Raise `CheckError` if a second /clock publisher appears, as when two simulations start together."""
        while not self._runtime.stop_event.wait(_CLOCK_CHECK_PERIOD):
            self._check_clock_publishers(expected_count=1)

    def update_subscribers(self) -> None:
        """Update `has_state_subscriber`. Call it before a control period, so that its samples are complete."""
        self.has_state_subscriber = bool(self._world_state_publisher.get_subscription_count())

    def record_imu_sample(self) -> None:
        """Add the lidar IMU's reading at the start of the last physics step to the next `sim/world_state`."""
        self._imu_samples += [reading.tobytes() for reading in self._imu_readings]

    def get_stamp(self) -> Any:
        """Return the simulated time with `use_sim_time`, and otherwise the system time, as a `Time` message."""
        time_ns = get_time_ns(self._robot) if self._clock_publisher else time.time_ns()
        return create_time(time_ns)

    def _publish_ground_truth(self, stamp: Any) -> None:
        robot = self._robot
        quat = robot.state.quat.tolist()
        linear_velocity = rotate_vector(conjugate_quat(quat), robot.data.qvel[:3].tolist())
        message = Odometry(child_frame_id=self._base_frame)
        message.header.frame_id = WORLD_FRAME
        message.header.stamp = stamp
        pose = message.pose.pose
        pose.position.x, pose.position.y, pose.position.z = robot.position.tolist()
        pose.orientation.w, pose.orientation.x, pose.orientation.y, pose.orientation.z = quat
        twist = message.twist.twist
        twist.linear.x, twist.linear.y, twist.linear.z = linear_velocity
        twist.angular.x, twist.angular.y, twist.angular.z = robot.state.gyro.tolist()
        self._ground_truth_publisher.publish(message)

    def _publish_world_state(self, stamp: Any, state: RunState) -> None:
        values = {
            "stamp": stamp,
            "time": get_time_ns(self._robot) / 1e9,
            "reset_count": self._entities.reset_count,
            "state": int(state),
            "qpos": self._robot.data.qpos,
            "lidar_imu": b"".join(self._imu_samples),
        }
        self._imu_samples.clear()
        self._world_state_publisher.publish(fill_message(self._world_state, values))

    def _publish_clock_and_state(self, stamp: Any, state: RunState) -> None:
        self._published_state = state
        self._repeat_time = time.monotonic() + _REPEAT_PERIOD
        if self._clock_publisher:
            self._clock_publisher.publish(Clock(clock=stamp))
        if self.has_state_subscriber:
            self._publish_world_state(stamp, state)

    def publish_messages(self, state: RunState) -> None:
        """Publish each topic that has a subscriber, after the world has changed."""
        stamp = self.get_stamp()
        self._published_change_count = self._entities.change_count
        self._publish_clock_and_state(stamp, state)
        if self._ground_truth_publisher.get_subscription_count():
            self._publish_ground_truth(stamp)

    def publish_idle_messages(self, state: RunState) -> None:
        """While the physics does not advance, publish each change, and repeat the state for new subscribers."""
        self.update_subscribers()
        if self._entities.change_count != self._published_change_count:
            self.publish_messages(state)
        elif state is not self._published_state or time.monotonic() >= self._repeat_time:
            self._publish_clock_and_state(self.get_stamp(), state)
