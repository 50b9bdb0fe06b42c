"""Smooths a discontinuity in the reference: the difference is added to the new motion and fades out."""

from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.points import Points
from sonic_ros.robot.joints import CONTROL_PERIOD, NUM_JOINTS
from sonic_ros.robot.rotations import (
    IDENTITY,
    Quat,
    conjugate_quat,
    multiply_quats,
    quats_to_matrices,
    slerp_quat_arrays,
)


class Pose(NamedTuple):
    """The reference at one instant.

    Attributes:
        joint_pos: (29,) rad in policy order, or None if the motion has no joint angles.
        root_quat: Pelvis orientation in the robot's world frame, w x y z.
        points: Left wrist, right wrist and head.
    """

    joint_pos: Floats | None
    root_quat: Quat
    points: Points


def compute_fade_weight(progress: Floats) -> Floats:
    """Return a weight that falls from 1 to 0 as `progress` rises from 0 to 1, with zero slope at both ends."""
    return 1 - progress * progress * (3 - 2 * progress)


class Blend:
    """The fading offset from a new reference pose to the previous one.

    Methods with `frame_count` and `step` return one row for each frame of that look-ahead window.

    Args:
        old_pose: The pose before the discontinuity.
        new_pose: The pose after it.
        blend_time: Duration in s. If the largest joint offset exceeds 1 rad, duration per rad of that offset.
    """

    def __init__(self, old_pose: Pose, new_pose: Pose, blend_time: float) -> None:
        self._joint_offset: Floats = np.zeros(NUM_JOINTS)
        if old_pose.joint_pos is not None and new_pose.joint_pos is not None:
            self._joint_offset = old_pose.joint_pos - new_pose.joint_pos
        self._root_offset = np.array([multiply_quats(old_pose.root_quat, conjugate_quat(new_pose.root_quat))])
        self._old_points = old_pose.points
        self._duration = blend_time * max(1.0, float(np.abs(self._joint_offset).max()))
        self._elapsed_time = 0.0

    def advance_time(self) -> bool:
        """Advance by one tick, and return whether the blend is still in progress."""
        self._elapsed_time += CONTROL_PERIOD
        return self._elapsed_time < self._duration

    def compute_joint_pos_offsets(self, frame_count: int, step: int) -> Floats:
        """Return the remaining joint offsets: (frame_count, 29) rad in policy order."""
        return np.outer(self._compute_weights(frame_count, step), self._joint_offset)

    def compute_joint_vel_offsets(self, frame_count: int, step: int) -> Floats:
        """Return the time derivative of the joint offsets: (frame_count, 29) rad/s in policy order."""
        progress = self._compute_progress(frame_count, step)
        return np.outer(6 * progress * (progress - 1) / self._duration, self._joint_offset)

    def compute_root_offset_quats(self, frame_count: int = 1, step: int = 1) -> Floats:
        """Return the remaining pelvis rotation in the world frame: (frame_count, 4), w x y z."""
        return slerp_quat_arrays(
            np.tile(IDENTITY, (frame_count, 1)),
            self._root_offset.repeat(frame_count, axis=0),
            self._compute_weights(frame_count, step),
        )

    def compute_root_offset_matrices(self, frame_count: int, step: int) -> Floats:
        """Return the remaining pelvis rotation in the world frame: (frame_count, 3, 3)."""
        return quats_to_matrices(self.compute_root_offset_quats(frame_count, step))

    def interpolate_points(self, new_points: Points) -> Points:
        """Return the points at the current time between the old pose's and `new_points`."""
        weights = self._compute_weights().repeat(len(new_points.position))
        return Points(
            new_points.position + weights[:, None] * (self._old_points.position - new_points.position),
            slerp_quat_arrays(new_points.orientation, self._old_points.orientation, weights),
        )

    def _compute_progress(self, frame_count: int, step: int) -> Floats:
        times = self._elapsed_time + np.arange(frame_count) * step * CONTROL_PERIOD
        return np.minimum(times / self._duration, 1.0)

    def _compute_weights(self, frame_count: int = 1, step: int = 1) -> Floats:
        return compute_fade_weight(self._compute_progress(frame_count, step))
