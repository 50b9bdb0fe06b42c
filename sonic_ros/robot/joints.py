"""The G1's 29 joints and SONIC's gains for them.

Two orders exist. *Hardware* order is the robot's, MuJoCo's and the planner's: left leg, right leg,
waist, left arm, right arm. *Policy* order is Isaac Lab's, used by the networks and by clips.
Every array here is in hardware order.
"""

from typing import NamedTuple

import numpy as np

CONTROL_RATE = 50  # Hz, of the policy and of every reference motion
CONTROL_PERIOD = 1 / CONTROL_RATE
DAMPING_KD = 8.0  # N m s/rad, with kp = 0: the robot descends slowly instead of falling freely


class Motor(NamedTuple):
    """A motor model.

    Attributes:
        inertia: Rotor inertia reflected to the joint, kg m².
        max_torque: Torque limit, N m.
    """

    inertia: float
    max_torque: float


_MOTOR_7520_22 = Motor(0.025101925, 139.0)
_MOTOR_7520_14 = Motor(0.010177520, 88.0)
_MOTOR_5020 = Motor(0.003609725, 25.0)
_MOTOR_4010 = Motor(0.00425, 5.0)


class Joint(NamedTuple):
    """An actuated joint.

    Attributes:
        name: The URDF's name without the suffix "_joint".
        motor: The motor model that SONIC's gains assume.
        motor_count: 2 for the ankles and the waist's roll and pitch, which are parallel linkages; otherwise 1.
        default_angle: Angle in the default pose, rad.
        lower_limit: Smallest angle, rad.
        upper_limit: Largest angle, rad.
    """

    name: str
    motor: Motor
    motor_count: int
    default_angle: float
    lower_limit: float
    upper_limit: float


_LEFT_LEG = (
    Joint("hip_pitch", _MOTOR_7520_22, 1, -0.312, -2.5307, 2.8798),
    Joint("hip_roll", _MOTOR_7520_22, 1, 0.0, -0.5236, 2.9671),
    Joint("hip_yaw", _MOTOR_7520_14, 1, 0.0, -2.7576, 2.7576),
    Joint("knee", _MOTOR_7520_22, 1, 0.669, -0.087267, 2.8798),
    Joint("ankle_pitch", _MOTOR_5020, 2, -0.363, -0.87267, 0.5236),
    Joint("ankle_roll", _MOTOR_5020, 2, 0.0, -0.2618, 0.2618),
)
_WAIST = (
    Joint("waist_yaw", _MOTOR_7520_14, 1, 0.0, -2.618, 2.618),
    Joint("waist_roll", _MOTOR_5020, 2, 0.0, -0.52, 0.52),
    Joint("waist_pitch", _MOTOR_5020, 2, 0.0, -0.52, 0.52),
)
_LEFT_ARM = (
    Joint("shoulder_pitch", _MOTOR_5020, 1, 0.2, -3.0892, 2.6704),
    Joint("shoulder_roll", _MOTOR_5020, 1, 0.2, -1.5882, 2.2515),
    Joint("shoulder_yaw", _MOTOR_5020, 1, 0.0, -2.618, 2.618),
    Joint("elbow", _MOTOR_5020, 1, 0.6, -1.0472, 2.0944),
    Joint("wrist_roll", _MOTOR_5020, 1, 0.0, -1.97222, 1.97222),
    Joint("wrist_pitch", _MOTOR_4010, 1, 0.0, -1.61443, 1.61443),
    Joint("wrist_yaw", _MOTOR_4010, 1, 0.0, -1.61443, 1.61443),
)


def _mirror_joint(joint: Joint) -> Joint:
    if "roll" not in joint.name:
        return joint
    return joint._replace(
        default_angle=0.0 - joint.default_angle,
        lower_limit=-joint.upper_limit,
        upper_limit=-joint.lower_limit,
    )


def _build_limb_pair(left_limb: tuple[Joint, ...]) -> list[Joint]:
    left_joints = [joint._replace(name=f"left_{joint.name}") for joint in left_limb]
    right_joints = [_mirror_joint(joint)._replace(name=f"right_{joint.name}") for joint in left_limb]
    return left_joints + right_joints


JOINTS = (*_build_limb_pair(_LEFT_LEG), *_WAIST, *_build_limb_pair(_LEFT_ARM))
NUM_JOINTS = len(JOINTS)
QPOS_SIZE = 3 + 4 + NUM_JOINTS  # pelvis position, pelvis quaternion (w x y z), joint angles
NAMES = tuple(f"{joint.name}_joint" for joint in JOINTS)
DEFAULT_POSE = np.array([joint.default_angle for joint in JOINTS])
LOWER_LIMITS = np.array([joint.lower_limit for joint in JOINTS])
UPPER_LIMITS = np.array([joint.upper_limit for joint in JOINTS])
STANDING_HEIGHT = 0.757  # m, of the pelvis in the default pose

# policy = hardware[TO_POLICY]; hardware = policy[TO_HARDWARE]
TO_POLICY = np.array(
    [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26, 20, 27, 21, 28]
)
TO_HARDWARE = np.argsort(TO_POLICY)

# Subsets, as indices into a vector in policy order.
POLICY_LEGS = TO_HARDWARE[:12]  # left leg, then right
POLICY_UPPER_BODY = np.sort(TO_HARDWARE[12:])
POLICY_WRISTS = np.arange(23, 29)

# Each joint is a 10 Hz spring with damping ratio 2 on its rotor's inertia. Upstream truncates pi.
_NATURAL_FREQUENCY = 20 * 3.1415926535  # rad/s
_INERTIA = np.array([joint.motor.inertia for joint in JOINTS])
_MOTOR_COUNTS = np.array([joint.motor_count for joint in JOINTS])
_MAX_TORQUES = np.array([joint.motor.max_torque for joint in JOINTS])
KP = _MOTOR_COUNTS * _INERTIA * _NATURAL_FREQUENCY**2
KD = _MOTOR_COUNTS * 4 * _INERTIA * _NATURAL_FREQUENCY
# An action of 1 commands a quarter of one motor's maximum torque.
ACTION_SCALE = 0.25 * _MAX_TORQUES / (_INERTIA * _NATURAL_FREQUENCY**2)
