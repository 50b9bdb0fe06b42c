"""The reference that the networks observe: a cursor in a motion, rotated to the robot's heading.

A window of N frames, S apart, starts at the cursor and looks ahead. Past the end it repeats the last frame,
with that frame's stored velocity. While paused it repeats the cursor's frame, with zero velocity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.motion.blend import Blend, Pose
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.points import THREE_POINTS, Points
from sonic_ros.robot.joints import NUM_JOINTS, POLICY_UPPER_BODY
from sonic_ros.robot.rotations import (
    IDENTITY,
    Quat,
    compute_yaw,
    conjugate_quat,
    multiply_quats,
    quat_to_matrix,
    yaw_to_quat,
)

# Encoder modes.
JOINT_MODE = 0  # tracks joint angles
TELEOP_MODE = 1  # tracks three points
SMPL_MODE = 2  # tracks a human pose
_ZERO_JOINT_VEL = np.zeros((1, NUM_JOINTS))


class UpperBody(NamedTuple):
    """Overrides joints of the motion: the waist and arms, or a subset of them.

    Attributes:
        position: rad, one value for each of `joint_indices`.
        velocity: rad/s, one value for each of `joint_indices`.
        joint_indices: Indices in policy order.
    """

    position: Floats
    velocity: Floats
    joint_indices: Indices = POLICY_UPPER_BODY


class Reference:
    """The playback state of the tracked motion, with its overrides, heading alignment and blend.

    Args:
        motion: The initial motion.
        blend_time: Duration in s over which a discontinuity is blended. 0 disables blending.

    Attributes:
        cursor: Index of the current frame of `motion`.
        upper_body: External joint targets that override the motion's.
        targets: External wrist and head targets that override the motion's.
        compliance: (3,): left wrist, right wrist, head.
        heading_offset: The operator's yaw offset, rad. Positive turns left.
        heading_base: The robot's pelvis orientation at the last heading reset, w x y z.
        alignment: Rotation from the motion's world frame to the robot's, w x y z.
        unblended_motions: Motions that start without a blend, since the policy was trained on their frames only.
    """

    def __init__(self, motion: Motion, blend_time: float) -> None:
        self.motion = motion
        self.cursor = 0
        self.is_playing = False
        self.upper_body: UpperBody | None = None
        self.targets: Points | None = None
        self.compliance = np.array([0.5, 0.5, 0.0])
        self.heading_offset = 0.0
        self.heading_base: Quat = IDENTITY
        self.alignment: Quat = IDENTITY
        self.unblended_motions: tuple[Motion, ...] = ()
        self._motion_yaw = 0.0
        self._is_reset_pending = True
        self._blend_time = blend_time
        self._blend: Blend | None = None
        self._blend_start_pose: Pose | None = None
        self._was_observed = False

    @property
    def is_blending(self) -> bool:
        """Whether a blend is in progress or starts on the next tick."""
        return self._blend is not None or self._blend_start_pose is not None

    def select_motion(self, motion: Motion, *, cursor: int = 0, is_playing: bool = False) -> None:
        """Switch to `motion`, and align its frame `cursor` with the robot's heading on the next tick."""
        self.reset_heading()
        self.motion = motion
        self.cursor = cursor
        self.is_playing = is_playing

    def reset_heading(self) -> None:
        """Align the motion with the robot's heading on the next tick, and clear `heading_offset`."""
        self.request_blend()
        self._is_reset_pending = True

    def request_blend(self, joint_pos: Floats | None = None, root_quat: Quat | None = None) -> None:
        """Start a blend from the current pose on the next tick. Call it before changing the reference.

        Args:
            joint_pos: Start angles, (29,) rad in policy order, if the policy was not tracking the motion's.
            root_quat: Start orientation of the pelvis, w x y z, in the same case.
        """
        if self._blend_time and (self._was_observed or joint_pos is not None):
            pose = self._blend_start_pose or self.compute_pose()
            self._blend_start_pose = Pose(
                pose.joint_pos if joint_pos is None else joint_pos, root_quat or pose.root_quat, pose.points
            )

    def restart_from_pose(self, joint_pos: Floats, base_quat: Quat) -> None:
        """Reset the heading and blend from the robot's pose, when the policy starts.

        Args:
            joint_pos: (29,) rad in policy order.
            base_quat: Measured pelvis orientation, w x y z.
        """
        self._blend = None
        self._is_reset_pending = True
        self._blend_start_pose = (
            Pose(joint_pos, base_quat, THREE_POINTS.default) if self._blend_time else None
        )

    def update_alignment(self, base_quat: Quat) -> None:
        """Update `alignment` and advance the blend. Call it once per tick, before reading the reference.

        Args:
            base_quat: Measured pelvis orientation, w x y z.
        """
        if self._is_reset_pending and self.motion in self.unblended_motions:
            self._blend = None
            self._blend_start_pose = None
        if self._is_reset_pending:
            self.heading_base = base_quat
            self.heading_offset = 0.0
        if self._is_reset_pending or self.cursor == 0:
            self._motion_yaw = compute_yaw(self.motion.body_quat[self.cursor, 0].tolist())
        self._is_reset_pending = False
        self._was_observed = True
        self.alignment = yaw_to_quat(self.heading_offset + compute_yaw(self.heading_base) - self._motion_yaw)
        if self._blend and (self._blend_start_pose or not self._blend.advance_time()):
            self._blend = None
        if self._blend_start_pose:
            self._blend = Blend(self._blend_start_pose, self.compute_pose(), self._blend_time)
            self._blend_start_pose = None

    def get_window_indices(self, frame_count: int, step: int) -> slice | Indices:
        """Return a window's indices into the motion's arrays. While paused it has one row, for broadcasting."""
        if not self.is_playing:
            return slice(self.cursor, self.cursor + 1)
        last_index = self.cursor + (frame_count - 1) * step
        if last_index < len(self.motion):
            return slice(self.cursor, last_index + 1, step)
        return np.minimum(np.arange(self.cursor, last_index + 1, step), len(self.motion) - 1)

    def joint_pos(self, frames: int, step: int, *, override: bool = True) -> Floats:
        """Return the joint angles over a window.

        Args:
            frames: Number of frames in the window.
            step: Index distance between them.
            override: Apply `upper_body`.

        Returns:
            An array that broadcasts to (frames, 29): rad in policy order.
        """
        assert self.motion.joint_pos is not None
        values = self.motion.joint_pos[self.get_window_indices(frames, step)]
        if override and self.upper_body:
            values = values.copy()
            values[:, self.upper_body.joint_indices] = self.upper_body.position
        return values + self._blend.compute_joint_pos_offsets(frames, step) if self._blend else values

    def joint_vel(self, frames: int, step: int, *, override: bool = True) -> Floats:
        """Return the joint velocities over a window in rad/s. Arguments and shape are as in `joint_pos`."""
        assert self.motion.joint_vel is not None
        values: Floats = _ZERO_JOINT_VEL
        if self.is_playing:
            values = self.motion.joint_vel[self.get_window_indices(frames, step)]
            if override and self.upper_body:
                values = values.copy()
                values[:, self.upper_body.joint_indices] = self.upper_body.velocity
        return values + self._blend.compute_joint_vel_offsets(frames, step) if self._blend else values

    def compute_root_quat(self) -> Quat:
        """Return the pelvis orientation at the cursor in the robot's world frame, w x y z."""
        aligned_quat = multiply_quats(self.alignment, self.motion.body_quat[self.cursor, 0].tolist())
        if self._blend:
            return multiply_quats(self._blend.compute_root_offset_quats()[0].tolist(), aligned_quat)
        return aligned_quat

    def compute_root_axes(self, frame_quat: Sequence[float], frame_count: int, step: int) -> Floats:
        """Return the x and y axes of the pelvis over a window.

        Args:
            frame_quat: World orientation, w x y z, of the coordinate frame in which the axes are expressed.
            frame_count: Number of frames in the window.
            step: Index distance between them.

        Returns:
            An array that broadcasts to (frame_count, 3, 2).
        """
        axes = self.motion.root_axes[self.get_window_indices(frame_count, step)]
        world_to_frame = conjugate_quat(frame_quat)
        if self._blend:
            offsets = self._blend.compute_root_offset_matrices(frame_count, step)
            return quat_to_matrix(world_to_frame) @ offsets @ quat_to_matrix(self.alignment) @ axes
        return quat_to_matrix(multiply_quats(world_to_frame, self.alignment)) @ axes

    def compute_points(self) -> Points:
        """Return the left wrist, right wrist and head targets at the cursor, in the pelvis frame."""
        points = self.targets or THREE_POINTS.compute_points(self.motion, self.cursor)
        return self._blend.interpolate_points(points) if self._blend else points

    def compute_pose(self) -> Pose:
        """Return the pose at the cursor, including the overrides and the blend."""
        joint_pos = None if self.motion.joint_pos is None else self.joint_pos(1, 1)[0].copy()
        return Pose(joint_pos, self.compute_root_quat(), self.compute_points())
