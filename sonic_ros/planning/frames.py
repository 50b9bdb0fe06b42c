"""Conversion between the planner's 30 Hz rows and 50 Hz motions.

A row is a qpos: the root's position (3), its quaternion (4, w x y z) and 29 joint angles in hardware order.
"""

import math

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_RATE, QPOS_SIZE, TO_HARDWARE, TO_POLICY
from sonic_ros.robot.rotations import IDENTITY, slerp_quat_arrays

PLAN_RATE = 30  # Hz
CONTEXT_ROW_COUNT = 4
_CROSSFADE_FRAME_COUNT = 8
_INITIAL_HEIGHT = 0.788740  # m; the first context is upright at this height, whatever the robot's pose


def _interpolate_rows(start_rows: Floats, end_rows: Floats, weights: Floats) -> Floats:
    """Interpolate rows that begin with a root position and quaternion."""
    rows = (1 - weights[:, None]) * start_rows + weights[:, None] * end_rows
    rows[:, 3:7] = slerp_quat_arrays(start_rows[:, 3:7], end_rows[:, 3:7], weights)
    return rows


def _sample_rows(rows: Floats, fractional_indices: Floats) -> Floats:
    lower_indices = np.minimum(fractional_indices.astype(int), len(rows) - 1)
    upper_indices = np.minimum(lower_indices + 1, len(rows) - 1)
    weights = np.where(upper_indices > lower_indices, fractional_indices - lower_indices, 0.0)
    return _interpolate_rows(rows[lower_indices], rows[upper_indices], weights)


def build_initial_context(q: Floats) -> Tensor:
    """Return the (4, 36) context of the first plan, for the joint angles `q` in hardware order."""
    row = np.concatenate([(0, 0, _INITIAL_HEIGHT), IDENTITY, q])
    return np.tile(row, (CONTEXT_ROW_COUNT, 1)).astype(np.float32)


class PlannedTrajectory:
    """A plan at 50 Hz.

    Args:
        frames: (n, 65): root position, root quaternion, then joint angles and velocities in policy order.

    Attributes:
        motion: A view of `frames`.
    """

    def __init__(self, frames: Floats) -> None:
        self._frames = frames
        self.motion = Motion(
            name="planner",
            body_pos=frames[:, None, :3],
            body_quat=frames[:, None, 3:7],
            joint_pos=frames[:, 7:QPOS_SIZE],
            joint_vel=frames[:, QPOS_SIZE:],
        )

    def sample_context(self, start_frame: int) -> Tensor:
        """Return the (4, 36) context rows for a plan that begins at `start_frame`."""
        sample_times = start_frame / CONTROL_RATE + np.arange(CONTEXT_ROW_COUNT) / PLAN_RATE
        rows = _sample_rows(self._frames[:, :QPOS_SIZE], sample_times * CONTROL_RATE)
        rows[:, 7:] = rows[:, 7:][:, TO_HARDWARE]
        return rows.astype(np.float32)

    def splice_plan(self, new_frames: Floats, start_frame: int, cursor: int) -> "PlannedTrajectory | None":
        """Crossfade from this trajectory into a new plan.

        Args:
            new_frames: The result of `resample_plan`.
            start_frame: The frame of this trajectory at which `new_frames` begins.
            cursor: The frame of this trajectory that is being played.

        Returns:
            A trajectory that begins at `cursor`, or None if `new_frames` ends before it.
        """
        start_offset = start_frame - cursor
        frame_count = start_offset + len(new_frames)
        if frame_count <= 0:
            return None
        indices = np.arange(frame_count)
        outgoing_frames = self._frames[np.minimum(indices + cursor, len(self._frames) - 1)]
        incoming_frames = new_frames[np.maximum(indices - start_offset, 0)]
        weights = np.clip((indices - max(0, start_offset)) / _CROSSFADE_FRAME_COUNT, 0, 1)
        return PlannedTrajectory(_interpolate_rows(outgoing_frames, incoming_frames, weights))


def resample_plan(rows: Floats) -> Floats:
    """Convert the planner's output rows to the frames of a `PlannedTrajectory`."""
    frame_count = math.floor(len(rows) / PLAN_RATE * CONTROL_RATE)
    frames = _sample_rows(rows.astype(float), np.arange(frame_count) / CONTROL_RATE * PLAN_RATE)
    joint_pos = frames[:, 7:][:, TO_POLICY]
    joint_vel = np.diff(joint_pos, axis=0) * CONTROL_RATE
    return np.hstack([frames[:, :7], joint_pos, np.vstack([joint_vel, joint_vel[-1]])])
