"""Blends the encoder's token in from the previous token, for handovers that have no reference pose.

An SMPL pose cannot be interpolated with the robot's joints, and an external token has no pose at all.
"""

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.motion.blend import compute_fade_weight
from sonic_ros.motion.reference import SMPL_MODE, Reference
from sonic_ros.robot.joints import CONTROL_PERIOD

# The longest blend while the robot steps, in s, since the token to blend from is a frozen stride.
_STEPPING_BLEND_TIME = 0.1
_MAX_SMPL_STEP = 0.1  # m per tick of an SMPL joint; a stream that restarts with less is continuous


class TokenBlend:
    """Detects the handovers that need a blend of tokens, and computes its weight.

    Attributes:
        weight: The weight, 0 to 1, of the token to blend from in this tick's token.
    """

    def __init__(self, reference: Reference, blend_time: float) -> None:
        self.weight = 0.0
        self._reference = reference
        self._blend_time = blend_time  # s
        self._initial_token: Tensor | None = None
        self._duration = 0.0  # s, of the current blend
        self._elapsed_time = 0.0  # s
        self._previous_mode: int | None = None  # of the encoder; None under external tokens
        self._previous_smpl_joints: Floats | None = None

    def _detect_handover(self, mode: int | None) -> bool:
        reference = self._reference
        previous_mode = self._previous_mode
        previous_joints = self._previous_smpl_joints
        joints = None
        if mode == SMPL_MODE and reference.motion.smpl_joints is not None:
            joints = reference.motion.smpl_joints[reference.cursor].copy()
        self._previous_mode = mode
        self._previous_smpl_joints = joints
        if mode != previous_mode:
            return previous_mode is None or SMPL_MODE in (mode, previous_mode)
        # Restarting a blend that is in progress would freeze the token for a stream that restarts on each tick.
        if joints is None or previous_joints is None or self.weight or not reference.is_blending:
            return False
        return bool(np.abs(joints - previous_joints).max() > _MAX_SMPL_STEP)

    def update(
        self, token: Tensor, previous_token: Tensor | None, mode: int | None, *, is_stepping: bool
    ) -> None:
        """Set `weight`, and write the token to blend from. Call it before the networks run.

        Args:
            token: The engine's token buffer.
            previous_token: The token of the policy's previous tick, or None on its first.
            mode: The encoder mode of this tick, or None if the encoder does not run.
            is_stepping: Shortens a blend that begins on this tick.
        """
        is_handover = self._detect_handover(mode)
        self._elapsed_time += CONTROL_PERIOD
        if mode is None or previous_token is None:
            self._initial_token = None
        elif is_handover:
            self._initial_token = previous_token.copy()
            self._duration = min(self._blend_time, _STEPPING_BLEND_TIME) if is_stepping else self._blend_time
            self._elapsed_time = 0.0
        if self._initial_token is None or self._elapsed_time >= self._duration:
            self.weight = 0.0
            return
        progress = np.array(self._elapsed_time / self._duration)
        # Rounded to float32, in which it is sent to a host.
        self.weight = float(compute_fade_weight(progress).astype(np.float32))
        token[:] = self._initial_token
