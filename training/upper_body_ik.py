"""Inverse kinematics from teleoperation's three tracking points to the angles of the waist and the arms.

The head's orientation determines the waist. Each arm starts from a weighted mean of precomputed poses near
its target, and takes a few damped least-squares steps. Position has priority; only the wrist joints track
orientation.
"""

from functools import cache

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.robot import joints
from training import dataset, kinematics
from training.kinematics import ARM_INDICES, apply_matrix, apply_transpose, compute_cross_product

_HAND_POINT_OFFSETS = THREE_POINTS.offsets[:2]  # m, in the last wrist links
_TORSO_ORIGIN = np.array([-0.00396, 0.0, 0.044])  # m, in the waist's yaw link

# Slightly wider than the dataset's range across the body, and without hyperextension of the elbow.
_LEFT_ARM_RANGE = dataset.LEFT_ARM_RANGE + np.array(
    [[-0.3, -0.3, 0, 0, 0, 0, 0], [0.2, 0.3, 0, -0.25, 0, 0, 0]]
)
_RIGHT_ARM_RANGE = _LEFT_ARM_RANGE * dataset.ARM_MIRROR_SIGNS
_LOWER_LIMITS, _UPPER_LIMITS = np.sort(np.stack([_LEFT_ARM_RANGE, _RIGHT_ARM_RANGE], axis=1), axis=0)
_TABLE_ROW_COUNT = 2048
# A precomputed pose's weight falls to 1/e at each of these distances.
_POSITION_BANDWIDTH = 0.09  # m from the target
_ROTATION_BANDWIDTH = 1.5  # rad from the target
_POSTURE_BANDWIDTH = 1.6  # rad from the default pose
_ITERATION_COUNT = 7
_ORIENTATION_ITERATION_COUNT = 2
_DAMPING = 0.04  # m
_LIMIT_MARGIN = 0.1  # rad


def solve_upper_body(points: Floats, quats: Floats) -> Floats:
    """Return the angles (N, 17) of the waist and the arms, in hardware order.

    Args:
        points: (N, 3, 3): the left hand, the right hand and the head, in the pelvis frame, m.
        quats: (N, 3, 4): their orientations in the pelvis frame, as w, x, y, z.
    """
    target_rotations = kinematics.quat_to_matrix(quats)
    head_rotation = target_rotations[:, 2]
    yaw = np.arctan2(-head_rotation[:, 0, 1], head_rotation[:, 1, 1])
    roll = np.arcsin(np.clip(head_rotation[:, 2, 1], -1.0, 1.0))
    pitch = np.arctan2(-head_rotation[:, 2, 0], head_rotation[:, 2, 2])
    waist_q = np.clip(np.stack([yaw, roll, pitch], axis=-1), *dataset.WAIST_RANGE)
    torso_rotation = kinematics.compute_torso_rotation(waist_q)[:, None]
    torso_origin = apply_matrix(kinematics.axis_angle_to_matrix(kinematics.Z, waist_q[:, :1]), _TORSO_ORIGIN)
    hand_positions = apply_transpose(torso_rotation, np.clip(points[:, :2], -2.0, 2.0) - torso_origin)
    hand_rotations = np.swapaxes(torso_rotation, -1, -2) @ target_rotations[:, :2]
    arm_q = _solve_arms(hand_positions, hand_rotations)
    return np.concatenate([waist_q, arm_q.reshape(-1, 14)], axis=-1)


def _compute_arm_kinematics(arm_q: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the tracked points, the hands' rotations, and the joints' axes and origins, in the torso frame."""
    arms = kinematics.get_arms()
    origins, link_rotations = kinematics.compute_link_poses(arms, arm_q)
    hand_rotation = link_rotations[..., -1, :, :]
    hand_position = origins[..., -1, :] + apply_matrix(hand_rotation, _HAND_POINT_OFFSETS)
    return hand_position, hand_rotation, apply_matrix(link_rotations, arms.axis), origins


def _compute_features(hand_position: Floats, hand_rotation: Floats) -> Floats:
    rotation_features = hand_rotation.reshape(*hand_rotation.shape[:-2], 9) / (2**0.5 * _ROTATION_BANDWIDTH)
    return np.concatenate([hand_position / _POSITION_BANDWIDTH, rotation_features], axis=-1)


@cache
def _build_pose_table() -> tuple[Floats, Floats, Floats]:
    """Return each arm's poses (2, rows, 7), their features (2, 12, rows), and their cost's constant term."""
    left_poses = np.random.default_rng(0).uniform(
        _LEFT_ARM_RANGE[0], _LEFT_ARM_RANGE[1], (_TABLE_ROW_COUNT, 7)
    )
    left_poses[:, 5:] *= 0.5  # favours straight wrists
    poses = np.stack([left_poses, left_poses * dataset.ARM_MIRROR_SIGNS], axis=1)
    features = _compute_features(*_compute_arm_kinematics(poses)[:2])
    posture_cost = ((poses - joints.DEFAULT_POSE[ARM_INDICES]) / _POSTURE_BANDWIDTH) ** 2
    constant_cost = np.sum(features**2, axis=-1) + np.sum(posture_cost, axis=-1)
    return poses.transpose(1, 0, 2), features.transpose(1, 2, 0), constant_cost.T


def _compute_initial_guess(target_position: Floats, target_rotation: Floats) -> Floats:
    poses, features, constant_cost = _build_pose_table()
    cost = constant_cost - 2 * apply_transpose(features, _compute_features(target_position, target_rotation))
    weights = np.exp(np.maximum(np.min(cost, axis=-1)[..., None] - cost, -30.0))
    arm_q: Floats = apply_transpose(poses, weights) / np.sum(weights, axis=-1)[..., None]
    return arm_q


def _solve_arms(target_position: Floats, target_rotation: Floats) -> Floats:
    q = _compute_initial_guess(target_position, target_rotation)
    for iteration in range(_ITERATION_COUNT):
        hand_position, hand_rotation, axes, origins = _compute_arm_kinematics(q)
        jacobian = compute_cross_product(axes, hand_position[..., None, :] - origins)  # (N, 2, joints, 3)
        position_error = np.clip(target_position - hand_position, -0.15, 0.15)
        if iteration < _ORIENTATION_ITERATION_COUNT:
            # The wrist's axes are nearly orthogonal, so each corrects its own component of the error.
            error_matrix = target_rotation @ np.swapaxes(hand_rotation, -1, -2)
            rotation_error = 0.5 * (
                error_matrix[..., [2, 0, 1], [1, 2, 0]] - error_matrix[..., [1, 2, 0], [2, 0, 1]]
            )
            wrist_step = apply_matrix(axes, rotation_error) * (np.arange(7) >= 4)
            next_q = np.clip(q + wrist_step, _LOWER_LIMITS, _UPPER_LIMITS)
            position_error = position_error - apply_transpose(jacobian, next_q - q)
            q = next_q
        # Attenuate a joint that is moving into its limit, so that the others correct the error.
        is_increasing = apply_matrix(jacobian, position_error) > 0
        limit_distance = np.where(is_increasing, _UPPER_LIMITS - q, q - _LOWER_LIMITS)
        jacobian = jacobian * np.minimum(limit_distance / _LIMIT_MARGIN, 1.0)[..., None]
        normal_matrix = np.swapaxes(jacobian, -1, -2) @ jacobian + _DAMPING**2 * np.eye(3)
        joint_step = apply_matrix(jacobian, _solve_symmetric_3x3(normal_matrix, position_error))
        q = np.clip(q + joint_step, _LOWER_LIMITS, _UPPER_LIMITS)
    return q


def _solve_symmetric_3x3(matrix: Floats, vector: Floats) -> Floats:
    cofactors = compute_cross_product(matrix[..., [1, 2, 0], :], matrix[..., [2, 0, 1], :])
    determinant = np.sum(matrix[..., 0, :] * cofactors[..., 0, :], axis=-1)
    solution: Floats = apply_matrix(cofactors, vector) / determinant[..., None]
    return solution
