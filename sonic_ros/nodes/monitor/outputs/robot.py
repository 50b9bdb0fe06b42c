"""Converts each tick to the robot's standard topics and `/tf`."""

from typing import Any

import numpy as np
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.nodes.monitor.outputs.imu import ImuOutput
from sonic_ros.nodes.monitor.outputs.joints import JointStateOutput
from sonic_ros.nodes.monitor.outputs.messages import Snapshot
from sonic_ros.nodes.monitor.outputs.odometry import OdometryOutput
from sonic_ros.nodes.monitor.outputs.reference import ReferenceOutput
from sonic_ros.nodes.support.messages import create_time
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.robot.odometry import Odometry
from sonic_ros.robot.serialization import LowState


class RobotOutputs:
    """Runs the odometry estimator, and publishes odometry, joint states, IMUs, the reference and `/tf`."""

    def __init__(self, node: Node, options: Options, settings: MonitorSettings) -> None:
        frame_prefix = settings.get_frame_prefix(options.namespace)
        self._use_sim_time = options.use_sim_time
        self._lowstate = LowState()
        self._estimator = Odometry()
        self._last_robot_time_ms: int | None = None  # by the robot's clock, which has no transport jitter
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", QUEUED_QOS)
        self._odometry_output = OdometryOutput(node, settings, frame_prefix)
        self._reference_output = ReferenceOutput(node, settings, frame_prefix)
        self._joint_state_output = JointStateOutput(node, options, settings, frame_prefix)
        self._imu_output = ImuOutput(node, options, frame_prefix)

    def update_estimate(self, tick: Any) -> Snapshot | None:
        """Update the odometry with the state of `tick`.

        Returns:
            None if the state is invalid, or is a repetition, which must not be published with a new stamp.
        """
        if not self._lowstate.deserialize(tick.lowstate.tobytes()):
            return None
        robot_time_ms = int(self._lowstate.tick)
        state = self._lowstate.state
        is_finite = np.isfinite(np.concatenate((state.q, state.dq, state.quat, state.gyro))).all()
        if robot_time_ms == self._last_robot_time_ms or not is_finite or not state.quat.any():
            return None
        elapsed_ms = 0
        if self._last_robot_time_ms is not None:
            elapsed_ms = (robot_time_ms - self._last_robot_time_ms) % 2**32
        estimate = self._estimator.update(state, elapsed_ms / 1000)
        self._last_robot_time_ms = robot_time_ms
        # A wall-clock stamp is taken after the command is sent; a simulated stamp is that of the state.
        latency_ns = 0 if self._use_sim_time else round(tick.latency * 1e9)
        return Snapshot(create_time(tick.stamp - latency_ns), tick, state, estimate)

    def _publish_transforms(self, snapshot: Snapshot) -> None:
        transforms = []
        for output in (self._odometry_output, self._reference_output, self._joint_state_output):
            transforms += output.compute_transforms(snapshot)
        self._tf_publisher.publish(TFMessage(transforms=transforms))

    def publish_snapshot(self, snapshot: Snapshot, *, is_late: bool) -> None:
        """Publish each topic that has a subscriber.

        Args:
            snapshot: The result of `update_estimate`.
            is_late: Publish only `odom`, so that the monitor can clear its backlog.
        """
        self._odometry_output.publish_snapshot(snapshot)
        if is_late:
            return
        if self._tf_publisher.get_subscription_count():
            self._publish_transforms(snapshot)
        for output in (self._joint_state_output, self._imu_output, self._reference_output):
            output.publish_snapshot(snapshot)
