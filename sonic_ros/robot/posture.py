"""Posture classification from the leg joints and the IMU: standing or low."""

import math
from collections.abc import Sequence

from sonic_ros.robot.rotations import compute_gravity

_THIGH_LENGTH = 0.3366  # m
_SHANK_LENGTH = 0.30  # m
_MIN_STANDING_LEG_HEIGHT = 0.5  # m; the default pose has 0.60


def compute_leg_heights(q: Sequence[float], quat: Sequence[float]) -> list[float]:
    """Return the approximate vertical distance from each hip down to its ankle, in m, left leg first.

    Args:
        q: Joint angles in rad, hardware order.
        quat: Pelvis orientation, w x y z.
    """
    gravity_x, _, gravity_z = compute_gravity(quat)
    heights = []
    for hip_pitch, knee_angle in ((q[0], q[3]), (q[6], q[9])):
        ankle_x = -_THIGH_LENGTH * math.sin(hip_pitch) - _SHANK_LENGTH * math.sin(hip_pitch + knee_angle)
        ankle_z = -_THIGH_LENGTH * math.cos(hip_pitch) - _SHANK_LENGTH * math.cos(hip_pitch + knee_angle)
        heights.append(ankle_x * gravity_x + ankle_z * gravity_z)
    return heights


def is_low_posture(q: Sequence[float], quat: Sequence[float]) -> bool:
    """Return whether the robot squats, kneels, crawls or lies. Arguments are as for `compute_leg_heights`."""
    return max(compute_leg_heights(q, quat)) < _MIN_STANDING_LEG_HEIGHT
