"""The transformation of feature vectors under a left-right reflection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices, Tensor
from sonic_ros.robot import joints


class Mirror(NamedTuple):
    """A signed permutation: feature i of the reflection is `signs[i]` times feature `permutation[i]`."""

    permutation: Indices
    signs: Tensor

    def __call__(self, values: Floats) -> Floats:
        return values[..., self.permutation] * self.signs

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.permutation)

    @classmethod
    def from_signs(cls, *signs: float) -> "Mirror":
        """Create the mirror of features that keep their indices."""
        return cls(np.arange(len(signs)), np.array(signs, np.float32))


def pair_sides(one_side: Mirror) -> Mirror:
    """Return the mirror of the same features for the left side and then for the right."""
    permutation = np.concatenate([one_side.permutation + one_side.size, one_side.permutation])
    return Mirror(permutation, np.tile(one_side.signs, 2))


def concatenate_mirrors(mirrors: Sequence[Mirror]) -> Mirror:
    """Return the mirror of the concatenated feature vectors."""
    offsets = np.cumsum([0] + [mirror.size for mirror in mirrors[:-1]])
    permutations = [mirror.permutation + offset for mirror, offset in zip(mirrors, offsets, strict=True)]
    return Mirror(np.concatenate(permutations), np.concatenate([mirror.signs for mirror in mirrors]))


def _create_joint_mirror(joint_names: Sequence[str]) -> Mirror:
    return Mirror.from_signs(*(-1 if "roll" in name or "yaw" in name else 1 for name in joint_names))


EVEN = Mirror.from_signs(1)
ODD = Mirror.from_signs(-1)
VECTOR = Mirror.from_signs(1, -1, 1)
PSEUDOVECTOR = Mirror.from_signs(-1, 1, -1)
LEGS = pair_sides(_create_joint_mirror(joints.NAMES[:6]))
LOWER_BODY = concatenate_mirrors([LEGS, _create_joint_mirror(joints.NAMES[12:15])])
UPPER_ARMS = pair_sides(_create_joint_mirror(joints.NAMES[15:19]))  # shoulders and elbows
