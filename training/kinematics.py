"""Kinematics of the G1's limbs, in the subset of numpy that `tracing` can convert to ONNX.

Leading axes are batch axes. Limbs are paired: angles are (..., 2, joints), left then right, each in
hardware order.
"""

from functools import cache
from typing import NamedTuple

import mujoco
import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.robot import joints, rotations
from sonic_ros.robot.mujoco_model import build_spec

X, Y, Z = np.eye(3)
SIDE_SIGNS = np.array([1.0, -1.0])  # the sign of y on the left and on the right
LEG_INDICES = np.arange(12).reshape(2, 6)
WAIST_INDICES = np.arange(12, 15)
ARM_INDICES = np.arange(15, 29).reshape(2, 7)
ANKLE_HEIGHT = 0.035  # m, of the ankle's roll axis above the sole
HALF_HIP_WIDTH = 0.1185  # m
_ZERO_ROTATION = np.zeros(3)

# The leg model of the closed-form solution, whose hip is a ball joint. Lengths are in m.
_HIP_POSITIONS = SIDE_SIGNS[:, None] * HALF_HIP_WIDTH * Y - 0.1027 * Z
_THIGH_LENGTH = 0.3366
_SHANK_LENGTH = 0.30
_ANKLE_LINK_LENGTH = 0.0176
_HIP_AXIS_TILT = 0.1749  # rad, of the hip's roll and yaw axes


class LimbPair(NamedTuple):
    """Two serial chains. Every array starts with the axes (2, joints).

    Attributes:
        offset: Each joint's position in its parent link, m.
        axis: Each joint's unit axis.
        rest_rotation: Each link's rotation in its parent at angle zero.
        mass: Each link's mass, kg.
        centre_of_mass: In each link's own frame, m.
    """

    offset: Floats
    axis: Floats
    rest_rotation: Floats
    mass: Floats
    centre_of_mass: Floats


@cache
def _load_model() -> mujoco.MjModel:
    spec = build_spec(has_body_collisions=False)
    spec.compiler.fusestatic = True  # adds the hands' mass to the wrists'
    return spec.compile()


def _load_limb_pair(joint_indices: Indices) -> LimbPair:
    model = _load_model()
    joint_ids = np.array([[model.joint(joints.NAMES[i]).id for i in side] for side in joint_indices])
    body_ids = model.jnt_bodyid[joint_ids]
    rest_rotations = rotations.quats_to_matrices(model.body_quat[body_ids.ravel()])
    return LimbPair(
        offset=model.body_pos[body_ids],
        axis=model.jnt_axis[joint_ids],
        rest_rotation=rest_rotations.reshape(*joint_ids.shape, 3, 3),
        mass=model.body_mass[body_ids],
        centre_of_mass=model.body_ipos[body_ids],
    )


@cache
def get_legs() -> LimbPair:
    """Return the legs, whose base frame is the pelvis."""
    return _load_limb_pair(LEG_INDICES)


@cache
def get_arms() -> LimbPair:
    """Return the arms, whose base frame is the torso."""
    return _load_limb_pair(ARM_INDICES)


def axis_angle_to_matrix(axis: Floats, angle: Floats) -> Floats:
    """Return the matrices (..., 3, 3) of rotations by `angle` rad about constant unit axes."""
    projection = axis[..., :, None] * axis[..., None, :]
    skew = np.cross(np.eye(3), axis[..., None, :])
    angle = angle[..., None, None]
    matrices: Floats = projection + np.cos(angle) * (np.eye(3) - projection) + np.sin(angle) * skew
    return matrices


def quat_to_matrix(quat: Floats) -> Floats:
    """Return the matrices (..., 3, 3) of quaternions w, x, y, z of any norm. Zero maps to the identity."""
    skew_basis = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
    skew = (quat[..., None, 1:] @ skew_basis).reshape(*quat.shape[:-1], 3, 3)
    scale = 2 / np.maximum(np.sum(quat * quat, axis=-1), 1e-12)
    matrices: Floats = np.eye(3) + scale[..., None, None] * (quat[..., :1, None] * skew + skew @ skew)
    return matrices


def apply_matrix(matrix: Floats, vector: Floats) -> Floats:
    """Multiply vectors (..., n) by matrices (..., m, n)."""
    return (matrix @ vector[..., None])[..., 0]


def apply_transpose(matrix: Floats, vector: Floats) -> Floats:
    """Multiply vectors (..., m) by the transposes of matrices (..., m, n), which inverts a rotation."""
    return (vector[..., None, :] @ matrix)[..., 0, :]


def compute_cross_product(a: Floats, b: Floats) -> Floats:
    """Compute `np.cross`, which cannot be traced."""
    next_axes = [1, 2, 0]
    previous_axes = [2, 0, 1]
    return a[..., next_axes] * b[..., previous_axes] - a[..., previous_axes] * b[..., next_axes]


def compute_link_poses(limbs: LimbPair, q: Floats) -> tuple[Floats, Floats]:
    """Return the origins (..., 2, joints, 3) and rotations (..., 2, joints, 3, 3) in the limbs' base frame."""
    local_rotations = limbs.rest_rotation @ axis_angle_to_matrix(limbs.axis, q)
    link_rotations = [local_rotations[..., 0, :, :]]
    origins = [limbs.offset[:, 0] + 0 * q[..., :1]]
    for i in range(1, limbs.offset.shape[1]):
        origins.append(origins[-1] + apply_matrix(link_rotations[-1], limbs.offset[:, i]))
        link_rotations.append(link_rotations[-1] @ local_rotations[..., i, :, :])
    return np.stack(origins, axis=-2), np.stack(link_rotations, axis=-3)


def compute_foot_poses(leg_q: Floats) -> Floats:
    """Map leg angles (..., 2, 6) to each ankle's x, y, z and its foot's yaw (..., 2, 4) in the pelvis frame."""
    origins, link_rotations = compute_link_poses(get_legs(), leg_q)
    yaw = np.arctan2(link_rotations[..., -1, 1, :1], link_rotations[..., -1, 0, :1])
    return np.concatenate([origins[..., -1, :], yaw], axis=-1)


def solve_leg_ik(ankle_position: Floats, foot_rotation: Floats) -> Floats:
    """Return the leg angles (..., 2, 6), clipped to the joint limits.

    Args:
        ankle_position: (..., 2, 3), in the pelvis frame, m.
        foot_rotation: (..., 2, 3, 3), in the pelvis frame.
    """
    corrected_target = ankle_position
    for _ in range(2):  # the real hip's three axes do not intersect, so offset the target by the residual
        corrected_target = (
            corrected_target
            + ankle_position
            - compute_foot_poses(_solve_ball_hip_ik(corrected_target, foot_rotation))[..., :3]
        )
    leg_q = _solve_ball_hip_ik(corrected_target, foot_rotation)
    return np.clip(leg_q, joints.LOWER_LIMITS[LEG_INDICES], joints.UPPER_LIMITS[LEG_INDICES])


def _solve_ball_hip_ik(ankle_position: Floats, foot_rotation: Floats) -> Floats:
    hip_in_foot = apply_transpose(foot_rotation, _HIP_POSITIONS - ankle_position) - _ANKLE_LINK_LENGTH * Z
    x, y, z = (hip_in_foot[..., axis] for axis in range(3))
    squared_distance = x * x + y * y + z * z
    cos_knee = (squared_distance - _THIGH_LENGTH**2 - _SHANK_LENGTH**2) / (2 * _THIGH_LENGTH * _SHANK_LENGTH)
    knee = np.arccos(np.clip(cos_knee, -0.99, 0.995))
    shank_angle = np.arctan2(_THIGH_LENGTH * np.sin(knee), _SHANK_LENGTH + _THIGH_LENGTH * np.cos(knee))
    ankle_pitch = -np.arctan2(x, np.sqrt(y * y + z * z)) - shank_angle
    ankle_roll = np.arctan2(y, z)
    thigh_rotation = (
        foot_rotation
        @ axis_angle_to_matrix(X, -ankle_roll)
        @ axis_angle_to_matrix(Y, -ankle_pitch - knee - _HIP_AXIS_TILT)
    )
    hip_pitch = np.arctan2(thigh_rotation[..., 0, 2], thigh_rotation[..., 2, 2]) + _HIP_AXIS_TILT
    hip_roll = -np.arcsin(thigh_rotation[..., 1, 2])
    hip_yaw = np.arctan2(thigh_rotation[..., 1, 0], thigh_rotation[..., 1, 1])
    return np.stack([hip_pitch, hip_roll, hip_yaw, knee, ankle_pitch, ankle_roll], axis=-1)


def compute_torso_rotation(waist_q: Floats) -> Floats:
    """Return the torso's rotation in the pelvis frame, from the waist's yaw, roll and pitch."""
    return (
        axis_angle_to_matrix(Z, waist_q[..., 0])
        @ axis_angle_to_matrix(X, waist_q[..., 1])
        @ axis_angle_to_matrix(Y, waist_q[..., 2])
    )


def compute_arm_targets(q: Floats, gravity: Floats, torso_error: Floats = _ZERO_ROTATION) -> Floats:
    """Return the 14 gravity-compensated motor targets at which the arms are in equilibrium at `q`.

    Args:
        q: All 29 angles, in hardware order.
        gravity: The direction of gravity in the pelvis frame.
        torso_error: A small rotation of the torso about its x, y and z, which the shoulders cancel.
    """
    arms = get_arms()
    origins, link_rotations = compute_link_poses(arms, q[..., ARM_INDICES])
    subtree_mask = np.triu(np.ones((7, 7)))  # row i selects the links that joint i carries
    mass_moments = arms.mass[..., None] * (origins + apply_matrix(link_rotations, arms.centre_of_mass))
    subtree_moments = subtree_mask @ mass_moments - (subtree_mask @ arms.mass[..., None]) * origins
    torso_rotation = compute_torso_rotation(q[..., WAIST_INDICES])
    gravity_acceleration = 9.81 * apply_transpose(torso_rotation, gravity)[..., None, None, :]
    axes = apply_matrix(link_rotations, arms.axis)
    shoulder_correction = np.sum(axes * torso_error[..., None, None, :], axis=-1) * (np.arange(7) < 3)
    torque = np.sum(axes * compute_cross_product(subtree_moments, gravity_acceleration), axis=-1)
    targets: Floats = q[..., ARM_INDICES] - shoulder_correction - torque / joints.KP[ARM_INDICES]
    return targets.reshape(*q.shape[:-1], 14)
