"""Publishes `odom`, and computes the transforms odom -> base_link -> base_footprint (REP-105, REP-120)."""

from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node

from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.monitoring.frames import BASE_FRAME, FOOTPRINT_FRAME, ODOM_FRAME
from sonic_ros.nodes.monitor.outputs.messages import (
    Snapshot,
    StampedPublisher,
    create_transform,
    set_quat,
    set_vector,
    update_transform,
)
from sonic_ros.robot.odometry import OdometryEstimate
from sonic_ros.robot.rotations import conjugate_quat, multiply_quats, rotate_vector


def fill_odometry(message: Any, estimate: OdometryEstimate) -> None:
    """Set the pose and the twist of a `nav_msgs/Odometry`."""
    pose = message.pose
    twist = message.twist
    set_vector(pose.pose.position, estimate.position)
    set_quat(pose.pose.orientation, estimate.quat)
    set_vector(twist.twist.linear, estimate.linear_velocity)
    set_vector(twist.twist.angular, estimate.angular_velocity)
    pose.covariance[:] = estimate.pose_covariance.ravel()
    twist.covariance[:] = estimate.twist_covariance.ravel()


class BaseTransforms:
    """The transforms odom -> base_link and base_link -> base_footprint.

    The footprint is a child of the base, so it stays valid when another node publishes the base's pose.
    """

    def __init__(self, frame_prefix: str) -> None:
        base_frame = frame_prefix + BASE_FRAME
        self._base_transform = create_transform(frame_prefix + ODOM_FRAME, base_frame)
        self._footprint_transform = create_transform(base_frame, frame_prefix + FOOTPRINT_FRAME)

    def compute_transforms(self, stamp: Any, estimate: OdometryEstimate) -> list[Any]:
        """Return both, in that order, with the `builtin_interfaces/Time` `stamp`. The next call overwrites them."""
        odom_to_base = conjugate_quat(estimate.quat)
        footprint_transform = update_transform(
            self._footprint_transform,
            stamp,
            rotate_vector(odom_to_base, (estimate.footprint_position - estimate.position).tolist()),
            multiply_quats(odom_to_base, estimate.footprint_quat),
        )
        base_transform = update_transform(self._base_transform, stamp, estimate.position, estimate.quat)
        return [base_transform, footprint_transform]


class OdometryOutput:
    """Publishes the odometry estimate, unless `monitor.odometry` is false."""

    def __init__(self, node: Node, settings: MonitorSettings, frame_prefix: str) -> None:
        odom_frame = frame_prefix + ODOM_FRAME
        message = Odometry(child_frame_id=frame_prefix + BASE_FRAME)
        self._publisher = StampedPublisher(node, "odom", message, odom_frame) if settings.odometry else None
        self._should_publish_base_transform = settings.odometry and settings.odometry_tf
        self._transforms = BaseTransforms(frame_prefix)

    def publish_snapshot(self, snapshot: Snapshot) -> None:
        """Publish `odom` if it has a subscriber."""
        if self._publisher and self._publisher.has_subscribers:
            fill_odometry(self._publisher.message, snapshot.estimate)
            self._publisher.publish_message(snapshot.stamp)

    def compute_transforms(self, snapshot: Snapshot) -> list[Any]:
        """Return odom -> base_link, if it is enabled, and base_link -> base_footprint."""
        transforms = self._transforms.compute_transforms(snapshot.stamp, snapshot.estimate)
        return transforms if self._should_publish_base_transform else transforms[1:]
