"""The reference motions that the policy trains on: random commands in random gait styles."""

from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.robot import joints, rotations
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from training import gait, kinematics, policy, tokens

CLIP_FRAME_COUNT = 30 * CONTROL_RATE

_STYLE_RANGES = {
    "period": (0.55, 0.95),
    "duty_factor": (0.53, 0.65),
    "step_height": (0.03, 0.11),
    "sway_amplitude": (0.005, 0.03),
    "half_stance_width": (0.085, 0.145),
    "left_foot_offset": (-0.05, 0.05),
    "toe_out_angle": (-0.08, 0.2),
    "foot_pitch": (-0.1, 0.35),
    "pelvis_pitch": (-0.06, 0.1),
    "pelvis_roll": (-0.05, 0.05),
    "pelvis_yaw": (-0.08, 0.08),
    "arm_swing_gain": (0.0, 1.3),
}
WAIST_RANGE = np.array([[-0.6, -0.15, -0.15], [0.6, 0.15, 0.3]])  # lower and upper, rad
LEFT_ARM_RANGE = np.array([[-2.4, 0.05, -1.3, -0.9, -1.6, -1.2, -1.2], [0.9, 1.6, 1.3, 1.7, 1.6, 1.2, 1.2]])
ARM_MIRROR_SIGNS = np.array([1, -1, -1, 1, -1, 1, -1])


class ReferenceFrames(NamedTuple):
    """One row for each frame, at 50 Hz. Joints are in hardware order.

    Attributes:
        token: The encoder's output, with zero anchor error.
        q: Joint angles, rad.
        dq: Joint velocities, rad/s.
        arm_targets: The 14 arm motors' targets, rad.
        quat: The pelvis orientation, as w, x, y, z.
        height: The pelvis height, m.
        velocity: The pelvis velocity in the heading frame, m/s.
        yaw_rate: In rad/s.
        ankle_positions: (2, 3): x and y relative to the pelvis in the heading frame, and height, m.
    """

    token: Tensor
    q: Tensor
    dq: Tensor
    arm_targets: Tensor
    quat: Tensor
    height: Tensor
    velocity: Tensor
    yaw_rate: Tensor
    ankle_positions: Tensor


def generate_dataset(clip_count: int, rng: np.random.Generator) -> ReferenceFrames:
    """Return `clip_count` random clips of `CLIP_FRAME_COUNT` frames each, concatenated."""
    clips = [compute_reference_frames(sample_motion(rng)) for _ in range(clip_count)]
    return ReferenceFrames(*(np.concatenate(column) for column in zip(*clips, strict=True)))


def apply_low_pass(values: Floats, *time_constants: float) -> Floats:
    """Filter each column with first-order low-pass filters in series, starting at rest at the first row.

    Args:
        values: (T, columns), at 50 Hz.
        time_constants: One for each filter, s.
    """
    for time_constant in time_constants:
        kernel = np.exp(-np.arange(0, 10 * time_constant, CONTROL_PERIOD) / time_constant)
        deltas = [
            np.convolve(column - column[0], kernel / kernel.sum())[: len(values)] for column in values.T
        ]
        values = values[0] + np.stack(deltas, axis=-1)
    return values


def follow_commands(
    commands: Floats, style: gait.GaitStyle, time_constants: tuple[float, float], initial_phase: float = 0
) -> gait.Motion:
    """Generate the motion that follows step changes of the command.

    Args:
        commands: (T, 5), at 50 Hz: vx and vy (m/s), yaw rate (rad/s), pelvis height (m), and 1 to step.
        style: The gait parameters.
        time_constants: Those of the two low-pass filters that smooth the commands, s.
        initial_phase: In gait cycles.
    """
    velocity = apply_low_pass(commands[:, :3], *time_constants)
    is_moving = np.maximum(commands[:, 4:], np.abs(velocity).max(axis=1, keepdims=True) > 0.08)
    gait_command = gait.GaitCommand(
        velocity=velocity,
        height=apply_low_pass(commands[:, 3:4], 0.2, time_constants[1])[:, 0],
        step_scale=apply_low_pass(is_moving, time_constants[0] / 2, 0.12)[:, 0],
        phase=initial_phase + np.arange(len(commands)) * CONTROL_PERIOD / style.period,
    )
    return gait.generate_motion(gait_command, style, CONTROL_PERIOD)


def sample_motion(rng: np.random.Generator) -> gait.Motion:
    """Return a clip of `CLIP_FRAME_COUNT` frames with random commands, style and upper-body poses."""
    style = gait.GaitStyle()
    standing_height = gait.STANDING_HEIGHT
    if rng.random() < 0.6:
        style = gait.GaitStyle(**{name: rng.uniform(*bounds) for name, bounds in _STYLE_RANGES.items()})
        standing_height = rng.uniform(0.72, 0.785)
    commands = _repeat_rows(np.array([_sample_command(rng, standing_height) for _ in range(30)]), rng)
    time_constants = (rng.uniform(0.05, 0.25), rng.uniform(0.2, 0.35))
    motion = follow_commands(commands, style, time_constants, rng.random())
    if rng.random() < 0.55:
        poses = _repeat_rows(np.array([_sample_upper_body(rng) for _ in range(30)]), rng)
        motion.q[:, 12:] += apply_low_pass(poses, *rng.uniform(0.1, 0.3, 2)) - joints.DEFAULT_POSE[12:]
    return motion._replace(q=np.clip(motion.q, joints.LOWER_LIMITS, joints.UPPER_LIMITS))


def _repeat_rows(rows: Floats, rng: np.random.Generator) -> Floats:
    return np.repeat(rows, rng.integers(60, 250, len(rows)), axis=0)[:CLIP_FRAME_COUNT]


def _sample_command(rng: np.random.Generator, standing_height: float) -> Floats:
    quantile = rng.random()  # selects standing, squatting, slow walking, walking or crouched walking
    if quantile < 0.18:
        return np.array([0, 0, 0, standing_height, 0])
    if quantile < 0.28:
        return np.array([0, 0, 0, rng.uniform(gait.MIN_HEIGHT - 0.02, 0.77), 0])
    velocity = rng.uniform([-0.55, -0.45, -1.1], [1.1, 0.45, 1.1]) * (rng.random(3) < [0.8, 0.55, 0.6])
    if quantile < 0.4:
        velocity *= 0.25
    crouch_depth = rng.uniform(0, 0.08) if quantile > 0.93 else 0
    return np.array([*velocity, standing_height - crouch_depth, 1])


def _sample_upper_body(rng: np.random.Generator) -> Floats:
    left_arm, right_arm = rng.uniform(LEFT_ARM_RANGE[0], LEFT_ARM_RANGE[1], (2, 7))
    if rng.random() < 0.3:
        right_arm = left_arm
    pose = np.concatenate([rng.uniform(*WAIST_RANGE), left_arm, right_arm * ARM_MIRROR_SIGNS])
    blend_weights = np.repeat(np.clip(rng.uniform([-1, -0.3, -0.3], 1.6), 0, 1), [3, 7, 7])
    blended_pose: Floats = joints.DEFAULT_POSE[12:] + blend_weights * (pose - joints.DEFAULT_POSE[12:])
    return blended_pose


def compute_reference_frames(motion: gait.Motion) -> ReferenceFrames:
    """Derive the tokens and tracking targets of a motion at 50 Hz."""
    frame_count = len(motion.q)
    tilt_rotation = rotations.quats_to_matrices(gait.euler_to_quat(0 * motion.yaw, motion.pitch, motion.roll))
    dq = np.gradient(motion.q, CONTROL_PERIOD, axis=0)
    compensated_q = policy.compensate_arm_lag(motion.q, dq)
    foot_poses = kinematics.compute_foot_poses(motion.q[:, kinematics.LEG_INDICES])
    preview_offsets = tokens.PREVIEW_STRIDE * np.arange(tokens.PREVIEW_FRAME_COUNT)
    preview_indices = np.minimum(np.arange(frame_count)[:, None] + preview_offsets, frame_count - 1)
    token = tokens.encode_token(
        compensated_q,
        dq[:, :12],
        foot_poses[preview_indices],
        anchor_error=np.zeros((frame_count, 3)),
        encoder_mode=np.zeros((frame_count, 1)),
    )
    world_velocity = np.gradient(motion.position, CONTROL_PERIOD, axis=0)
    heading_rotation = kinematics.axis_angle_to_matrix(kinematics.Z, motion.yaw)
    ankle_positions = kinematics.apply_matrix(tilt_rotation[:, None], foot_poses[..., :3])
    ankle_positions[..., 2] = kinematics.ANKLE_HEIGHT + motion.sole_height
    columns = (
        token,
        motion.q,
        dq,
        kinematics.compute_arm_targets(compensated_q, -tilt_rotation[:, 2]),
        gait.euler_to_quat(motion.yaw, motion.pitch, motion.roll),
        motion.position[:, 2],
        kinematics.apply_transpose(heading_rotation, world_velocity),
        np.gradient(motion.yaw, CONTROL_PERIOD),
        ankle_positions,
    )
    return ReferenceFrames(*(column.astype(np.float32) for column in columns))
