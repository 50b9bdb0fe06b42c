"""Publishes both IMUs according to REP-145: in the sensor's frame, and with +g upwards at rest."""

from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Imu
from unitree_hg.msg import IMUState

from sonic_ros.launching.options import Options
from sonic_ros.nodes.monitor.outputs.messages import Snapshot, StampedPublisher, set_quat, set_vector
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos

# Typical of a MEMS IMU, not measured on a G1. Yaw drifts, as no magnetometer corrects it.
_STANDARD_DEVIATIONS = {
    "orientation_covariance": (0.005, 0.005, 0.05),  # rad
    "angular_velocity_covariance": (0.01, 0.01, 0.01),  # rad/s
    "linear_acceleration_covariance": (0.15, 0.15, 0.15),  # m/s²
}


def _create_imu_publisher(node: Node, topic: str, frame_id: str) -> StampedPublisher:
    covariances = {name: np.diag(np.square(values)).ravel() for name, values in _STANDARD_DEVIATIONS.items()}
    return StampedPublisher(node, topic, Imu(**covariances), frame_id)


def _publish_imu(publisher: StampedPublisher, stamp: Any, quat: Any, gyro: Any, accel: Any) -> None:
    set_quat(publisher.message.orientation, quat)
    set_vector(publisher.message.angular_velocity, gyro)
    set_vector(publisher.message.linear_acceleration, accel)
    publisher.publish_message(stamp)


class ImuOutput:
    """Publishes `imu/data` for the pelvis and `torso_imu/data` for the torso."""

    def __init__(self, node: Node, options: Options, frame_prefix: str) -> None:
        self._pelvis_publisher = _create_imu_publisher(node, "imu/data", f"{frame_prefix}imu_in_pelvis")
        self._torso_publisher = _create_imu_publisher(node, "torso_imu/data", f"{frame_prefix}imu_in_torso")
        self._torso_subscription = PolledSubscription(
            node, IMUState, options.get_robot_topic("secondary_imu"), make_best_effort_qos()
        )

    def publish_snapshot(self, snapshot: Snapshot) -> None:
        """Publish each IMU that has a subscriber; the torso's only if it has a new reading."""
        stamp = snapshot.stamp
        if self._pelvis_publisher.has_subscribers:
            state = snapshot.state
            _publish_imu(self._pelvis_publisher, stamp, state.quat, state.gyro, state.accel)
        if self._torso_publisher.has_subscribers:
            imu = self._torso_subscription.take_message()
            if imu:
                _publish_imu(self._torso_publisher, stamp, imu.quaternion, imu.gyroscope, imu.accelerometer)
