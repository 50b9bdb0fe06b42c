"""Converts the network's action to joint targets."""

from dataclasses import dataclass, field

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.parameters.fields import setting
from sonic_ros.robot import joints


@dataclass(kw_only=True)
class GainSettings:
    """Factors on the model's PD gains, by joint name."""

    kp_scale: dict[str, float] = setting(
        dict.fromkeys(joints.NAMES, 1.0),
        "Scales a joint's stiffness, like upstream's --motor-kp-scale. The policy was trained at 1.",
        low=0.25,
        high=2.0,
    )
    kd_scale: dict[str, float] = setting(
        dict.fromkeys(joints.NAMES, 1.0),
        "Scales a joint's damping, like upstream's --motor-kd-scale. The policy was trained at 1.",
        low=0.25,
        high=2.0,
    )


@dataclass(frozen=True)
class ActionMap:
    """A model's action scaling and PD gains. Every array is (29,) in hardware order; the defaults are SONIC's.

    Attributes:
        default_pose: Target for a zero action, rad.
        scale: rad per unit of action.
        kp: N m/rad.
        kd: N m s/rad.
        action_indices: Each joint's index in the action.
    """

    default_pose: Floats = field(default_factory=joints.DEFAULT_POSE.copy)
    scale: Floats = field(default_factory=joints.ACTION_SCALE.copy)
    kp: Floats = field(default_factory=joints.KP.copy)
    kd: Floats = field(default_factory=joints.KD.copy)
    action_indices: Indices = field(default_factory=joints.TO_HARDWARE.copy)

    def compute_targets(self, action: Floats) -> Floats:
        """Convert `action`, in policy order, to float32 joint targets in rad and hardware order."""
        # Operands of one type avoid NumPy's buffered iterator, which is slow with cold caches.
        offsets: Floats = self.scale * action.take(self.action_indices).astype(float)
        return (self.default_pose + offsets).astype(np.float32)
