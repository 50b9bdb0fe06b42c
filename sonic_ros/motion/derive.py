"""Builds a complete 50 Hz motion from poses at any frame rate."""

import math

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE, TO_HARDWARE, TO_POLICY
from sonic_ros.robot.kinematics import compute_body_poses
from sonic_ros.robot.rotations import multiply_quat_arrays, slerp_quat_arrays

SONIC_BODY_IDS = (0, 4, 10, 18, 5, 11, 19, 9, 16, 22, 28, 17, 23, 29)  # stored in upstream's clips


def compute_time_derivative(values: Floats) -> Floats:
    """Return the central differences, per second, of `values` whose first axis is frames at 50 Hz."""
    return np.gradient(values, CONTROL_PERIOD, axis=0) if len(values) > 1 else np.zeros_like(values)


def compute_angular_velocities(quats: Floats) -> Floats:
    """Differentiate orientations by central differences.

    Args:
        quats: (T, B, 4) at 50 Hz, w x y z.

    Returns:
        (T, B, 3) rad/s in the world frame.
    """
    frame_indices = np.arange(len(quats))
    previous_indices = np.maximum(frame_indices - 1, 0)
    next_indices = np.minimum(frame_indices + 1, len(quats) - 1)
    delta_quats = multiply_quat_arrays(quats[next_indices], quats[previous_indices] * (1, -1, -1, -1))
    sines = np.linalg.norm(delta_quats[..., 1:], axis=-1, keepdims=True)
    angles = np.copysign(2 * np.arctan2(sines, np.abs(delta_quats[..., :1])), delta_quats[..., :1])
    intervals = np.maximum(next_indices - previous_indices, 1)[:, None, None] * CONTROL_PERIOD
    velocities: Floats = delta_quats[..., 1:] * angles / np.maximum(sines, 1e-12) / intervals
    return velocities


def _resample_qpos(qpos: Floats, fps: float) -> Floats:
    last_index = len(qpos) - 1
    frame_count = math.floor(last_index * CONTROL_RATE / fps + 1e-6) + 1
    fractional_indices = np.arange(frame_count) * (fps / CONTROL_RATE)
    indices = np.minimum(fractional_indices.astype(int), last_index)
    fractions = fractional_indices - indices
    resampled_qpos: Floats = qpos[indices]
    next_qpos = qpos[np.minimum(indices + 1, last_index)]
    quats = slerp_quat_arrays(resampled_qpos[:, 3:7], next_qpos[:, 3:7], fractions)
    next_qpos -= resampled_qpos  # in place: each temporary of an hour's frames takes 50 MB
    next_qpos *= fractions[:, None]
    resampled_qpos += next_qpos
    resampled_qpos[:, 3:7] = quats
    return resampled_qpos


def build_motion(name: str, qpos: Floats, fps: float, joint_vel: Floats | None = None) -> Motion:
    """Resample `qpos` to 50 Hz, and derive the joint velocities and the body poses.

    Args:
        name: Name of the motion.
        qpos: (T, 36): pelvis position, pelvis quaternion as w x y z, and joints in hardware order.
            Modified in place.
        fps: Frame rate of `qpos`.
        joint_vel: (T, 29) rad/s in hardware order. Used only if `fps` is 50.
    """
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    if fps != CONTROL_RATE:
        qpos = _resample_qpos(qpos, fps)
        joint_vel = None
    body_pos, body_quat = compute_body_poses(qpos, SONIC_BODY_IDS)
    joint_pos = qpos.take(7 + TO_POLICY, axis=1)
    return Motion(
        name=name,
        body_quat=body_quat,
        body_pos=body_pos,
        body_ids=SONIC_BODY_IDS,
        joint_pos=joint_pos,
        joint_vel=compute_time_derivative(joint_pos)
        if joint_vel is None
        else joint_vel.take(TO_POLICY, axis=1),
    )


def compute_motion_qpos(motion: Motion) -> Floats:
    """Convert a motion that has `joint_pos` to MuJoCo's qpos.

    Returns:
        (T, 36), as `build_motion` takes it. Without `motion.body_pos`, the pelvis is at the origin.
    """
    assert motion.joint_pos is not None
    position = np.zeros((len(motion), 3)) if motion.body_pos is None else motion.body_pos[:, 0]
    quat = motion.body_quat[:, 0] / np.linalg.norm(motion.body_quat[:, 0], axis=1, keepdims=True)
    return np.hstack([position, quat, motion.joint_pos[:, TO_HARDWARE]])
