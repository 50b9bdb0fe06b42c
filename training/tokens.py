"""The token: the encoding of the reference that the decoder receives. It has no learned parameters.

    0:14   arm angles                  44:47  the pelvis's roll, pitch and yaw error
    14:29  leg and waist angles        47:50  the future body velocity
    29:41  leg joint velocities        50:63  the future steps, see `_compute_step_features`
    41:44  the body velocity           63     1 in teleop, else 0

Joints are in hardware order. Each value is divided by its full scale and clipped to ±1.
"""

import numpy as np

from sonic_ros.arrays import Floats
from training import mirror

TOKEN_SIZE = 64
PREVIEW_FRAME_COUNT = 9  # of the ten that the encoder receives
PREVIEW_STRIDE = 5  # ticks between them
_PREVIEW_PERIOD = 0.1  # s

_ANGLE_SCALE = np.pi  # rad
_JOINT_VELOCITY_SCALE = 20.0  # rad/s
_BODY_VELOCITY_SCALE = 3.0  # m/s and rad/s
_MAX_YAW_ERROR = 0.5  # rad

ARM_SLICE = slice(0, 14)
LOWER_BODY_SLICE = slice(14, 29)
LEG_VELOCITY_SLICE = slice(29, 41)
ANCHOR_SLICE = slice(44, 47)
MODE_SLICE = slice(63, 64)
BALANCE_SLICE = slice(14, 63)  # the values that the network reads

_PLANAR_VELOCITY_MIRROR = mirror.Mirror.from_signs(1, -1, -1)
_STEP_FEATURE_MIRRORS = [*[mirror.ODD] * 7, *[mirror.ODD, mirror.EVEN] * 2, *[mirror.EVEN] * 2]
BALANCE_MIRROR = mirror.concatenate_mirrors(
    [
        mirror.LOWER_BODY,
        mirror.LEGS,
        _PLANAR_VELOCITY_MIRROR,
        mirror.PSEUDOVECTOR,
        _PLANAR_VELOCITY_MIRROR,
        *_STEP_FEATURE_MIRRORS,
    ]
)


def encode_token(
    q: Floats, leg_dq: Floats, foot_poses: Floats, anchor_error: Floats, encoder_mode: Floats
) -> Floats:
    """Return the tokens (N, 64).

    Args:
        q: (N, 29): the reference's current angles, after `policy.compensate_arm_lag`.
        leg_dq: (N, 12): the reference's leg joint velocities.
        foot_poses: (N, PREVIEW_FRAME_COUNT, 2, 4): `kinematics.compute_foot_poses`, now and in the future.
        anchor_error: (N, 3), from `compute_anchor_error`.
        encoder_mode: (N, 1): 1 in teleop, else 0.
    """
    velocity = _estimate_body_velocity(foot_poses)
    features = [
        q[:, 15:] / _ANGLE_SCALE,
        q[:, :15] / _ANGLE_SCALE,
        leg_dq / _JOINT_VELOCITY_SCALE,
        np.mean(velocity[:, :4], axis=1) / _BODY_VELOCITY_SCALE,
        anchor_error,
        np.mean(velocity[:, 4:], axis=1) / _BODY_VELOCITY_SCALE,
        _compute_step_features(foot_poses),
        encoder_mode,
    ]
    token: Floats = np.clip(np.concatenate(features, axis=-1), -1.0, 1.0)
    return token


def compute_anchor_error(rotation: Floats) -> Floats:
    """Return roll, pitch and yaw, from the first two columns of the reference's rotation in the pelvis frame."""
    yaw = np.clip(np.arctan2(rotation[:, 1, 0], rotation[:, 0, 0]), -_MAX_YAW_ERROR, _MAX_YAW_ERROR)
    return np.stack([rotation[:, 2, 1], -rotation[:, 2, 0], yaw], axis=-1)


def decode_reference_q(token: Floats) -> Floats:
    """Return the reference's angles (N, 29), in rad and hardware order."""
    return _ANGLE_SCALE * np.concatenate([token[:, LOWER_BODY_SLICE], token[:, ARM_SLICE]], axis=-1)


def decode_leg_dq(token: Floats) -> Floats:
    """Return the reference's leg joint velocities (N, 12), in rad/s and hardware order."""
    return _JOINT_VELOCITY_SCALE * token[:, LEG_VELOCITY_SLICE]


def compute_stationary_weight(token: Floats) -> Floats:
    """Return (N, 1): 1 while the reference is stationary, falling linearly to 0 at 0.2 m/s."""
    speed = _BODY_VELOCITY_SCALE * np.sum(np.abs(token[:, 41:43]), axis=-1)[:, None]
    weight: Floats = np.maximum(1 - speed / 0.2, 0.0)
    return weight


def _estimate_body_velocity(foot_poses: Floats) -> Floats:
    """Return vx, vy and the yaw rate between frames, assuming that the lower foot is at rest on the floor."""
    height_difference = foot_poses[:, :, 0, 2:3] - foot_poses[:, :, 1, 2:3]
    right_stance_weight = 0.5 + 0.5 * np.tanh(30 * (height_difference[:, 1:] + height_difference[:, :-1]))
    estimates = (foot_poses[:, :-1] - foot_poses[:, 1:])[..., [0, 1, 3]] / _PREVIEW_PERIOD  # one per foot
    velocity: Floats = estimates[:, :, 0] + right_stance_weight * (estimates[:, :, 1] - estimates[:, :, 0])
    return velocity


def _compute_step_features(foot_poses: Floats) -> Floats:
    """Return the left foot minus the right (z in seven frames, x and y in two), and two pelvis heights."""
    foot_offset = foot_poses[:, :, 0] - foot_poses[:, :, 1]
    height = -np.minimum(foot_poses[:, [0, 3], 0, 2], foot_poses[:, [0, 3], 1, 2])
    features = [foot_offset[:, :7, 2], foot_offset[:, 2, :2], foot_offset[:, 4, :2], height]
    return np.concatenate(features, axis=-1)
