"""Draws the robot, the reference model, the path and the targets from their topics."""

from collections import deque
from typing import Any

import numpy as np
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import JointState
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from sonic_ros.arrays import Floats
from sonic_ros.monitoring.frames import (
    BASE_FRAME,
    FOOTPRINT_FRAME,
    ODOM_FRAME,
    REFERENCE_FRAME_PREFIX,
    REFERENCE_TOPIC_NAMESPACE,
)
from sonic_ros.msg import WorldState
from sonic_ros.nodes.viewer.subscriptions import SHARED_TOPIC_DEPTH, OnDemandSubscription, get_stamp_seconds
from sonic_ros.nodes.viewer.transforms import Transform, TransformReader
from sonic_ros.robot.description import LIDAR_LINK
from sonic_ros.robot.joints import STANDING_HEIGHT
from sonic_ros.viewer.browser.world_display import WorldDisplay

_BODY_JOINT_NAME = b"left_knee_joint"  # absent from the `joint_states` of another driver, such as a hand's
_OVERLAY_PERIOD = 0.15  # s
_REFERENCE_TIMEOUT = 1.0  # s of ROS time; the reference is not published under external tokens
_LIDAR_HISTORY_LENGTH = 30  # frames
_MAX_STAMP_ERROR = 0.5  # s; beyond it, the lidar has another clock


def _to_list(point: Any) -> list[float]:
    return [point.x, point.y, point.z]


class PoseView:
    """Shows the simulator's world or, without one, the robot's joint states at its pose in `odom`.

    Args:
        node: The node that owns the subscriptions.
        display: The 3D view.
        frame_prefix: The prefix of the robot's TF frames.
        has_simulator: `sim/world_state` exists, and has the `qpos` of the display's model.

    Attributes:
        simulation_state: The latest `state` of `sim/world_state`, or None.
    """

    def __init__(self, node: Node, display: WorldDisplay, frame_prefix: str, has_simulator: bool) -> None:
        self.simulation_state: int | None = None
        self._display = display
        self._has_simulator = has_simulator
        self._world_states = OnDemandSubscription(node, WorldState, "sim/world_state")
        self._joint_states = OnDemandSubscription(
            node, JointState, "joint_states", depth=SHARED_TOPIC_DEPTH, required_bytes=_BODY_JOINT_NAME
        )
        self._tf = OnDemandSubscription(node, TFMessage, "/tf", depth=SHARED_TOPIC_DEPTH, raw=True)
        prefix = REFERENCE_TOPIC_NAMESPACE
        self._references = OnDemandSubscription(node, JointState, f"{prefix}/joint_states")
        self._paths = OnDemandSubscription(node, Path, f"{prefix}/path", min_period=_OVERLAY_PERIOD)
        self._markers = OnDemandSubscription(
            node, MarkerArray, f"{prefix}/markers", min_period=_OVERLAY_PERIOD
        )
        base_frame = frame_prefix + BASE_FRAME
        self._odometry = TransformReader(frame_prefix + ODOM_FRAME, base_frame)
        self._footprint = TransformReader(base_frame, frame_prefix + FOOTPRINT_FRAME)
        self._reference_root = TransformReader(base_frame, frame_prefix + REFERENCE_FRAME_PREFIX + BASE_FRAME)
        self._pelvis = Transform(np.array([0.0, 0.0, STANDING_HEIGHT]))
        self._stamp = 0.0
        self._reference_stamp = 0.0
        self._lidar_poses: deque[tuple[float, tuple[Floats, Floats]]] = deque(maxlen=_LIDAR_HISTORY_LENGTH)

    @property
    def is_stale(self) -> bool:
        """Whether the robot's pose has stopped arriving. A paused simulation repeats it."""
        return self._world_states.is_stale or self._joint_states.is_stale

    def set_enabled(self, is_enabled: bool, *, shows_reference: bool) -> None:
        """Subscribe to what is shown. `shows_reference` includes the path and the targets."""
        self._world_states.set_enabled(is_enabled and self._has_simulator)
        self._joint_states.set_enabled(is_enabled and not self._has_simulator)
        self._tf.set_enabled(is_enabled and (shows_reference or not self._has_simulator))
        for subscription in (self._references, self._paths, self._markers):
            subscription.set_enabled(is_enabled and shows_reference)
        if not shows_reference:
            self._display.show_reference(None)
            self._display.show_path(None)
            self._display.show_targets(None)

    def get_lidar_pose(self, stamp: float) -> tuple[Floats, Floats]:
        """Return the lidar's (3,) position in m and (3, 3) rotation in the world at `stamp`, in s of ROS time."""
        if self._lidar_poses:
            nearest_stamp, pose = min(self._lidar_poses, key=lambda entry: abs(entry[0] - stamp))
            if abs(nearest_stamp - stamp) < _MAX_STAMP_ERROR:
                return pose
        return self._display.get_body_pose(LIDAR_LINK)

    def _show_qpos(self, qpos: Floats, stamp: Any) -> None:
        if len(qpos) != self._display.model.nq or not np.isfinite(qpos).all():
            return
        self._display.show_qpos(qpos)
        self._pelvis = Transform(qpos[:3], tuple(qpos[3:7].tolist()))
        self._stamp = get_stamp_seconds(stamp)
        self._lidar_poses.append((self._stamp, self._display.get_body_pose(LIDAR_LINK)))

    def _update_robot(self) -> None:
        for world_state in self._world_states.take_messages():
            self.simulation_state = world_state.state
            self._show_qpos(np.array(world_state.qpos), world_state.stamp)
        for joint_state in self._joint_states.take_messages():
            # Without `monitor.odometry_tf`, the robot stays at the origin.
            footprint = self._footprint.transform
            pelvis = self._odometry.transform or (footprint.invert() if footprint else self._pelvis)
            qpos = self._display.build_qpos(*pelvis, joint_state.position, joint_state.name)
            self._show_qpos(qpos, joint_state.header.stamp)

    def _update_reference(self) -> None:
        for joint_state in self._references.take_messages():
            if self._reference_root.transform:
                self._reference_stamp = get_stamp_seconds(joint_state.header.stamp)
                root = self._pelvis.compose(self._reference_root.transform)
                self._display.show_reference(
                    self._display.build_qpos(*root, joint_state.position, joint_state.name)
                )
        if self._stamp - self._reference_stamp > _REFERENCE_TIMEOUT:
            self._display.show_reference(None)
        for path in self._paths.take_messages():
            points = np.reshape([_to_list(pose.pose.position) for pose in path.poses], (-1, 3))
            if self._footprint.transform:
                self._display.show_path(
                    self._pelvis.compose(self._footprint.transform).transform_points(points)
                )
        for marker_array in self._markers.take_messages():
            positions = [
                _to_list(marker.pose.position)
                for marker in marker_array.markers
                if marker.type == Marker.SPHERE and marker.action == Marker.ADD
            ]
            self._display.show_targets(np.array(positions))

    def update(self) -> None:
        """Show the newest messages."""
        serialized_messages = self._tf.take_messages()
        for reader in (self._odometry, self._footprint, self._reference_root):
            reader.read_messages(serialized_messages)
        self._update_robot()
        self._update_reference()
