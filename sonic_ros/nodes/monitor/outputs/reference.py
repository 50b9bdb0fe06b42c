"""Visualises the tracked reference: the reference model's pose, its path, and the wrist and head targets.

The policy does not observe the robot's position, so all three are relative to the robot and not to `odom`.
"""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, Vector3
from nav_msgs.msg import Path
from rclpy.node import Node
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.monitoring.frames import (
    BASE_FRAME,
    FOOTPRINT_FRAME,
    REFERENCE_COLOR,
    REFERENCE_FRAME_PREFIX,
    REFERENCE_TOPIC_NAMESPACE,
)
from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.nodes.monitor.outputs.messages import (
    Snapshot,
    StampedPublisher,
    create_transform,
    set_quat,
    set_vector,
    update_transform,
)
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.robot.rotations import (
    compute_heading_quat,
    conjugate_quat,
    multiply_quats,
    quat_to_matrix,
    rotate_vector,
)

_PUBLISH_INTERVAL_TICKS = 5
_POINT_NAMES = ("left_wrist", "right_wrist", "head")
_MARKER_SHAPES = ((Marker.SPHERE, (0.05, 0.05, 0.05)), (Marker.ARROW, (0.12, 0.012, 0.012)))  # sizes in m
_EXTERNAL_TARGET_COLOR = (1.0, 0.55, 0.1, 1.0)  # RGBA


class ReferenceOutput:
    """Publishes `sonic/target/path` and `sonic/target/markers`, and locates the reference model."""

    def __init__(self, node: Node, settings: MonitorSettings, frame_prefix: str) -> None:
        self._settings = settings
        base_frame = frame_prefix + BASE_FRAME
        self._reference_transform = create_transform(
            base_frame, frame_prefix + REFERENCE_FRAME_PREFIX + BASE_FRAME
        )
        self._path_publisher = StampedPublisher(
            node, f"{REFERENCE_TOPIC_NAMESPACE}/path", Path(), frame_prefix + FOOTPRINT_FRAME
        )
        self._pose_pool: list[Any] = []
        self._marker_publisher = node.create_publisher(
            MarkerArray, f"{REFERENCE_TOPIC_NAMESPACE}/markers", QUEUED_QOS
        )
        self._markers = [
            Marker(ns=name, id=index, type=shape, scale=Vector3(x=x, y=y, z=z), frame_locked=True)
            for name in _POINT_NAMES
            for index, (shape, (x, y, z)) in enumerate(_MARKER_SHAPES)
        ]
        for marker in self._markers:
            marker.header.frame_id = base_frame

    def compute_transforms(self, snapshot: Snapshot) -> list[Any]:
        """Return base_link -> target/base_link.

        The reference model is at the robot's horizontal position plus `monitor.ghost_offset`, and at the
        reference's root height if the motion has one.
        """
        estimate = snapshot.estimate
        reference_height = snapshot.tick.reference_position[2]
        robot_height = estimate.position[2] - estimate.footprint_position[2]
        height_offset = reference_height - robot_height if reference_height else 0.0
        offset = rotate_vector(estimate.footprint_quat, (0.0, self._settings.ghost_offset, height_offset))
        position = rotate_vector(conjugate_quat(estimate.quat), offset)
        quat = np.array(
            multiply_quats(conjugate_quat(snapshot.state.quat.tolist()), snapshot.tick.reference_quat)
        )
        unit_quat = (quat / np.linalg.norm(quat)).tolist()
        return [update_transform(self._reference_transform, snapshot.stamp, position, unit_quat)]

    def publish_snapshot(self, snapshot: Snapshot) -> None:
        """Publish the path and the markers at 10 Hz, each only if it has a subscriber."""
        if snapshot.tick.tick % _PUBLISH_INTERVAL_TICKS == 0:
            if self._path_publisher.has_subscribers:
                self._publish_path(snapshot)
            if self._marker_publisher.get_subscription_count():
                self._publish_markers(snapshot)

    def _publish_path(self, snapshot: Snapshot) -> None:
        estimate = snapshot.estimate
        path = self._path_publisher.message
        pelvis_position = (estimate.position - estimate.footprint_position) @ quat_to_matrix(
            estimate.footprint_quat
        )
        heading_matrix = quat_to_matrix(compute_heading_quat(snapshot.state.quat.tolist()))
        waypoints = np.reshape(snapshot.tick.path, (-1, 2)) @ heading_matrix[:2, :2] + pelvis_position[:2]
        while len(self._pose_pool) < len(waypoints):
            self._pose_pool.append(PoseStamped(header=path.header))
        path.poses = self._pose_pool[: len(waypoints)]
        for pose, (x, y) in zip(path.poses, waypoints.tolist(), strict=True):
            set_vector(pose.pose.position, (x, y, 0.0))
        self._path_publisher.publish_message(snapshot.stamp)

    def _publish_markers(self, snapshot: Snapshot) -> None:
        tick = snapshot.tick
        positions = np.reshape(tick.target_positions, (-1, 3))
        quats = np.reshape(tick.target_orientations, (-1, 4))
        quats = quats / np.linalg.norm(quats, axis=1, keepdims=True)
        r, g, b, a = _EXTERNAL_TARGET_COLOR if tick.targets_given else REFERENCE_COLOR
        color = ColorRGBA(r=r, g=g, b=b, a=a)
        is_tracked = tick.targets_given or not np.array_equal(positions, THREE_POINTS.default.position)
        for marker in self._markers:
            point_index = _POINT_NAMES.index(marker.ns)
            marker.action = Marker.ADD if is_tracked else Marker.DELETE
            marker.header.stamp = snapshot.stamp
            marker.color = color
            set_vector(marker.pose.position, positions[point_index])
            set_quat(marker.pose.orientation, quats[point_index])
        self._marker_publisher.publish(MarkerArray(markers=self._markers))
