"""Adaptation of an idle plan's last frame to the measured leg angles."""

import enum

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import POLICY_LEGS

_Phase = enum.Enum("_Phase", "HOLD ADAPT RECOVER")
# Thresholds on the mean error of the leg joints, rad.
_ADAPTATION_START_ERROR = 0.10
_ADAPTATION_STOP_ERROR = 0.05
_RECOVERY_START_ERROR = 0.045
_BLEND_RATE = 0.02  # fraction of the remaining difference per tick


class IdleAdaptation:
    """Moves the leg targets towards the measured angles while the error is large, and back once it is small.

    Args:
        last_frame: The plan's last joint angles in policy order, rad. Modified in place.
    """

    def __init__(self, last_frame: Floats) -> None:
        self._last_frame = last_frame
        self._planned_angles = last_frame[POLICY_LEGS]
        self._phase = _Phase.HOLD

    def adapt_legs(self, q: Floats) -> None:
        """Advance by one tick. `q` is the measured joint angles in hardware order."""
        target_angles = self._last_frame[POLICY_LEGS]
        measured_angles = q[:12].astype(float)
        mean_error = np.abs(target_angles - measured_angles).mean()
        if self._phase is _Phase.ADAPT:
            if mean_error < _ADAPTATION_STOP_ERROR:
                self._phase = _Phase.HOLD
        elif mean_error > _ADAPTATION_START_ERROR:
            self._phase = _Phase.ADAPT
        elif mean_error < _RECOVERY_START_ERROR:
            self._phase = _Phase.RECOVER
        if self._phase is not _Phase.HOLD:
            goal_angles = measured_angles if self._phase is _Phase.ADAPT else self._planned_angles
            self._last_frame[POLICY_LEGS] = (1 - _BLEND_RATE) * target_angles + _BLEND_RATE * goal_angles
