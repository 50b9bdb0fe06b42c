"""The balance network's inputs and outputs, shared by training and the decoder.

The network controls the legs and the waist. The arms track the reference by a fixed control law.
"""

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from training import mirror, tokens

NUM_CONTROLLED = 15  # the network controls this many joints, the first in hardware order
UPPER_ARM_INDICES = np.array([15, 16, 17, 18, 22, 23, 24, 25])
HISTORY_LAGS = (0, 1, 4)  # ticks into the past at which the network observes the robot
_LEG_LEAD_TIME = 0.05  # s; leading the reference by this compensates for the motors' damping
# A hanging arm resonates at the gait's frequency, so the shoulders' pitch and roll get extra damping. It is
# below the motors' own damping, which has no delay, so that no delay can make it unstable.
_ARM_DAMPING_LAG = (joints.KD / joints.KP)[NUM_CONTROLLED:]  # s
ARM_DAMPING = 0.9 * _ARM_DAMPING_LAG * np.tile(np.arange(7) < 2, 2)  # rad of target for each rad/s
# rad from an arm joint to its target. This bounds its speed to about 19 rad/s for any step of the reference.
MAX_ARM_TARGET_ERROR = 1.2

PROPRIOCEPTION_MIRROR = mirror.concatenate_mirrors(
    [mirror.PSEUDOVECTOR, mirror.VECTOR, *[mirror.LOWER_BODY] * 3]
)
INPUT_MIRROR = mirror.concatenate_mirrors(
    [tokens.BALANCE_MIRROR, mirror.UPPER_ARMS, *[PROPRIOCEPTION_MIRROR] * len(HISTORY_LAGS)]
)
OUTPUT_MIRROR = mirror.LOWER_BODY


def build_proprioception(
    gyro: Floats, gravity: Floats, q_offsets: Floats, dq: Floats, last_action: Floats
) -> Floats:
    """Concatenate the features of one tick of history. Joints are in hardware order.

    Args:
        gyro: The angular velocity in the pelvis frame, rad/s.
        gravity: The direction of gravity in the pelvis frame.
        q_offsets: The joint angles minus the default pose, rad.
        dq: The joint velocities, rad/s.
        last_action: The previous tick's action.
    """
    joint_features = [values[..., :NUM_CONTROLLED] for values in (q_offsets, dq, last_action)]
    return np.concatenate([gyro, gravity, *joint_features], axis=-1)


def build_input(token: Floats, upper_arm_offsets: Floats, history: Floats) -> Floats:
    """Concatenate the network's input, before normalisation.

    Args:
        token: (N, 64).
        upper_arm_offsets: (N, 8): the angles of `UPPER_ARM_INDICES` minus the default pose, rad.
        history: (N, lags, features): `build_proprioception` at each of `HISTORY_LAGS`.
    """
    flat_history = history.reshape(history.shape[0], -1)
    return np.concatenate([token[:, tokens.BALANCE_SLICE], upper_arm_offsets, flat_history], axis=-1)


def compute_targets(token: Floats, actor_output: Floats) -> Floats:
    """Return the motor targets of the controlled joints, in rad and hardware order."""
    feedforward = tokens.decode_leg_dq(token) @ (_LEG_LEAD_TIME * np.eye(12, NUM_CONTROLLED))
    reference_q = tokens.decode_reference_q(token)[:, :NUM_CONTROLLED]
    targets: Floats = reference_q + feedforward + joints.ACTION_SCALE[:NUM_CONTROLLED] * actor_output
    return targets


def compensate_arm_lag(q: Floats, dq: Floats) -> Floats:
    """Return all 29 angles, with the arms extrapolated by the lag that their damping causes."""
    compensated_q: Floats = q + dq * np.concatenate(
        [np.zeros(NUM_CONTROLLED), _ARM_DAMPING_LAG + ARM_DAMPING]
    )
    return compensated_q


def targets_to_action(targets: Floats) -> Floats:
    """Return SONIC's action for the motor targets of the first joints in hardware order."""
    joint_count = targets.shape[-1]
    action: Floats = (targets - joints.DEFAULT_POSE[:joint_count]) / joints.ACTION_SCALE[:joint_count]
    return action
