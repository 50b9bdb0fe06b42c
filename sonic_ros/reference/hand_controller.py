"""Finger targets for the hands. The policy does not control them, and a hand with no target gets no command."""

from dataclasses import dataclass

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.parameters.fields import setting
from sonic_ros.robot.hands import FIST_POSE, LOWER_LIMITS, MOTORS_PER_HAND, UPPER_LIMITS
from sonic_ros.safety.state_machine import State

CLOSE_RATIO_RANGE = (0.2, 1.0)
_MAX_POSITION_ERROR = 0.25  # rad from the measured angle, which bounds the grasp force
_MAX_FINGER_ANGLE = 4.0  # rad, beyond the range of any finger
_UPSTREAM_POSES = {
    State.RAMPING: (LOWER_LIMITS + UPPER_LIMITS) / 2,
    State.READY: np.zeros((2, MOTORS_PER_HAND)),
}


@dataclass(kw_only=True)
class HandSettings:
    """The `hands.*` parameters."""

    close_ratio: float = setting(
        1.0,
        "The fraction of its range that a finger may close.",
        low=CLOSE_RATIO_RANGE[0],
        high=CLOSE_RATIO_RANGE[1],
        live=True,
    )
    fists: bool = setting(
        False, "As upstream: half close in the ramp, open when ready, and make fists when there is no target."
    )
    keep_in_range: bool = setting(
        True, "Also clamp a finger at its extension limit, which upstream does not."
    )


def validate_finger_angles(angles: Floats) -> Floats:
    """Return `angles`, which are in rad.

    Raises:
        InputError: An angle is not finite, or is far beyond the range of any finger.
    """
    for angle in angles.tolist():
        if not abs(angle) <= _MAX_FINGER_ANGLE:
            raise InputError(
                f"a finger's angle is {angle:g}, which is not finite or is beyond ±{_MAX_FINGER_ANGLE:g}; send rad"
            )
    return angles


class HandController:
    """Holds and limits the targets of both hands. Each `side` is 0 for the left hand and 1 for the right.

    Attributes:
        measured_angles: For each side, (7,) rad, or None until the hand has reported its state.
        commanded_angles: For each side, (7,) rad, or None if no source has set a target.
    """

    def __init__(self, settings: HandSettings) -> None:
        self.settings = settings
        self.measured_angles: list[Floats | None] = [None, None]
        self.commanded_angles: list[Floats | None] = [None, None]

    def set_target(self, side: int, angles: Floats, motor_indices: list[int] | None = None) -> None:
        """Set the target of one hand.

        Args:
            side: The hand's index.
            angles: In rad.
            motor_indices: The motors that `angles` applies to; the others keep their targets. None means all.
        """
        target = self._resolve_target(side, self.commanded_angles[side]).copy()
        target[slice(None) if motor_indices is None else motor_indices] = angles
        self.commanded_angles[side] = target

    def release_targets(self) -> None:
        """Handle the end of the targets' source. Unless `fists` is set, they persist, so that no object drops."""
        if self.settings.fists:
            self.reset()

    def reset(self) -> None:
        """Clear the targets of both hands."""
        self.commanded_angles = [None, None]

    def _resolve_target(self, side: int, target: Floats | None) -> Floats:
        """Return `target`, or else the measured angles, or else zeros."""
        angles = self.measured_angles[side] if target is None else target
        return np.zeros(MOTORS_PER_HAND) if angles is None else angles

    def get_targets(self, state: State) -> list[Floats | None]:
        """Return each hand's target in `state`, in rad, before `limit_target`; None if it has none."""
        if state is State.ACTIVE and self.settings.fists:
            return [
                fist_angles if angles is None else angles
                for fist_angles, angles in zip(FIST_POSE, self.commanded_angles, strict=True)
            ]
        if state is State.ACTIVE:
            return self.commanded_angles
        if self.settings.fists and state in _UPSTREAM_POSES:
            return list(_UPSTREAM_POSES[state])
        return [None, None]

    def get_reported_targets(self, state: State) -> Floats:
        """Return all 14 targets in rad, or an empty array if neither hand has one.

        A hand without a target contributes its measured angles.
        """
        targets = self.get_targets(state)
        if targets[0] is None and targets[1] is None:
            return np.zeros(0)
        return np.concatenate([self._resolve_target(side, target) for side, target in enumerate(targets)])

    def limit_target(self, side: int, target: Floats) -> Floats:
        """Return `target` clamped to the permitted range and to 0.25 rad from the measured angles."""
        lower_limits = LOWER_LIMITS[side] * self.settings.close_ratio
        upper_limits = UPPER_LIMITS[side] * self.settings.close_ratio
        if not self.settings.keep_in_range:
            lower_limits = np.where(lower_limits < 0, lower_limits, -np.inf)
            upper_limits = np.where(upper_limits > 0, upper_limits, np.inf)
        q: Floats = np.minimum(np.maximum(target, lower_limits), upper_limits)
        measured_q = self.measured_angles[side]
        if measured_q is not None:
            q = np.minimum(np.maximum(q, measured_q - _MAX_POSITION_ERROR), measured_q + _MAX_POSITION_ERROR)
        return q
