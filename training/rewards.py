"""The tracking errors, the reward and the termination condition."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from training import kinematics, mirror
from training.dataset import ReferenceFrames
from training.physics import SIMULATED_JOINTS, BatchState
from training.policy import NUM_CONTROLLED

_REWARD_SCALE = 0.04  # keeps returns below 10
_FALL_REWARD = -10.0
_LIMIT_MARGIN = 0.03  # rad


class TrackingErrors(NamedTuple):
    """Robot minus reference, each in its own heading frame, in SI units.

    Attributes:
        velocity: (N, 3), of the pelvis.
        drift: (N, 2): the horizontal velocity error, low-pass filtered.
        tilt: (N, 3): the difference between the directions of gravity.
        heading: (N, 1).
        yaw_rate: (N, 1).
        height: (N, 1), of the pelvis.
        ankle_positions: (N, 2, 3).
    """

    velocity: Floats
    drift: Floats
    tilt: Floats
    heading: Floats
    yaw_rate: Floats
    height: Floats
    ankle_positions: Floats


ERRORS_MIRROR = mirror.concatenate_mirrors(
    [
        mirror.VECTOR,
        mirror.Mirror.from_signs(1, -1),
        mirror.VECTOR,
        mirror.Mirror.from_signs(-1, -1, 1),
        mirror.pair_sides(mirror.VECTOR),
    ]
)


def detect_falls(errors: TrackingErrors) -> NDArray[np.bool_]:
    """Return whether each robot has fallen, or has lost the reference's heading."""
    is_upright = (_sum_squares(errors.tilt) < 0.7**2) & (errors.height[:, 0] > -0.22)
    has_fallen: NDArray[np.bool_] = ~(is_upright & (np.abs(errors.heading[:, 0]) < 1.6))
    return has_fallen


def compute_reward(
    errors: TrackingErrors,
    state: BatchState,
    reference: ReferenceFrames,
    output_delta: Floats,
    torque_ratio: Floats,
) -> Floats:
    """Return each robot's reward for one tick.

    Args:
        errors: The tracking errors after the tick.
        state: The robots' state after the tick.
        reference: Each robot's reference frame.
        output_delta: The change of the actor's output since the previous tick.
        torque_ratio: Each controlled joint's torque divided by its limit.
    """
    tracking_reward = _compute_tracking_reward(errors, state, reference)
    penalty = _compute_penalty(state, reference, output_delta, torque_ratio)
    return _REWARD_SCALE * np.where(
        detect_falls(errors), _FALL_REWARD, np.maximum(tracking_reward - penalty, 0)
    )


def _sum_squares(values: Floats) -> Floats:
    rows = values.reshape(len(values), -1)
    row_sums: Floats = np.einsum("ij,ij->i", rows, rows)
    return row_sums


def _compute_tracking_reward(errors: TrackingErrors, state: BatchState, reference: ReferenceFrames) -> Floats:
    q_error = state.q - reference.q[:, SIMULATED_JOINTS]
    # An error that is not squared still has a gradient near zero, which removes a steady-state bias.
    terms = (  # weight, error, and the error at which the term has fallen to 1/e
        (0.6, _sum_squares(errors.velocity[:, :2]), 0.09),
        (1.8, np.sqrt(_sum_squares(errors.drift)), 0.15),
        (0.5, _sum_squares(errors.heading), 0.06),
        (0.2, _sum_squares(errors.yaw_rate), 0.5),
        (0.4, _sum_squares(errors.tilt), 0.015),
        (0.5, np.abs(errors.height[:, 0]), 0.025),
        (0.6, _sum_squares(q_error[:, :12]), 0.2),
        (0.6, np.sqrt(_sum_squares(q_error[:, 12:15])), 0.12),
        (0.3, _sum_squares(q_error[:, 15:]), 0.04),
        (0.4, _sum_squares(errors.ankle_positions[..., :2]), 0.01),
        (0.6, _sum_squares(errors.ankle_positions[..., 2]), 0.0012),
    )
    reward: Floats = 0.3 + np.sum([weight * np.exp(-error / scale) for weight, error, scale in terms], axis=0)
    return reward


def _compute_penalty(
    state: BatchState, reference: ReferenceFrames, output_delta: Floats, torque_ratio: Floats
) -> Floats:
    is_in_contact = state.foot_force > 5
    reference_sole_height = reference.ankle_positions[..., 2] - kinematics.ANKLE_HEIGHT
    has_wrong_contact = np.where(is_in_contact, reference_sole_height > 0.02, reference_sole_height < 0.001)
    slip_speed = is_in_contact * np.hypot(state.ankle_velocities[..., 0], state.ankle_velocities[..., 1])
    is_near_floor = state.ankle_positions[..., 2] < kinematics.ANKLE_HEIGHT + 0.015
    impact_velocity = np.where(is_near_floor, np.minimum(state.ankle_velocities[..., 2], 0), 0)
    q = state.q[:, :NUM_CONTROLLED]
    limit_distance = np.minimum(
        q - joints.LOWER_LIMITS[:NUM_CONTROLLED], joints.UPPER_LIMITS[:NUM_CONTROLLED] - q
    )
    foot_distance = np.sqrt(_sum_squares(state.ankle_positions[:, 0, :2] - state.ankle_positions[:, 1, :2]))
    penalty: Floats = (
        0.15 * has_wrong_contact.sum(axis=1)
        + 0.3 * slip_speed.sum(axis=1)
        + 0.5 * _sum_squares(impact_velocity)
        + 0.02 * _sum_squares(output_delta)
        + 0.02 * _sum_squares(torque_ratio)
        + 0.03 * _sum_squares(state.gyro[:, :2])
        + 2 * np.maximum(_LIMIT_MARGIN - limit_distance, 0).sum(axis=1)
        + 10 * np.maximum(0.13 - foot_distance, 0)
    )
    return penalty
