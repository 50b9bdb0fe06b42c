"""Reads single transforms from serialised `/tf` messages. Deserialising all 60 of a message would take milliseconds."""

import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.rotations import IDENTITY, Quat, conjugate_quat, multiply_quats, quat_to_matrix

_CDR_HEADER_SIZE = 4  # bytes; alignment is relative to its end
_TRANSFORM_LAYOUT = struct.Struct("<7d")


class Transform(NamedTuple):
    """The pose of a child frame in its parent frame: a (3,) position in m, and an orientation w x y z."""

    position: Floats = np.zeros(3)
    quat: Quat = IDENTITY

    def transform_points(self, points: Floats) -> Floats:
        """Convert (..., 3) `points` from the child frame to the parent frame."""
        return points @ quat_to_matrix(self.quat).T + self.position

    def compose(self, other: "Transform") -> "Transform":
        """Return the pose in this transform's parent frame of `other`, which is in its child frame."""
        return Transform(self.transform_points(other.position), multiply_quats(self.quat, other.quat))

    def invert(self) -> "Transform":
        """Return the pose of the parent frame in the child frame."""
        return Transform(-self.position @ quat_to_matrix(self.quat), conjugate_quat(self.quat))


def _match_cdr_string(text: str) -> bytes:
    data = text.encode() + b"\0"
    return re.escape(struct.pack("<I", len(data)) + data)


class TransformReader:
    """Keeps the latest transform from `parent_frame` to `child_frame`.

    Attributes:
        transform: None until one has been read.
    """

    def __init__(self, parent_frame: str, child_frame: str) -> None:
        self.transform: Transform | None = None
        pattern = _match_cdr_string(parent_frame) + b".{0,3}" + _match_cdr_string(child_frame)
        self._pattern = re.compile(pattern, re.DOTALL)

    def read_messages(self, serialized_messages: Sequence[bytes]) -> None:
        """Read little-endian `tf2_msgs/TFMessage`s, oldest first. A transform that is not finite is skipped."""
        for serialized in reversed(serialized_messages):
            match = self._pattern.search(serialized)
            if not match:
                continue
            offset = match.end() + (_CDR_HEADER_SIZE - match.end()) % 8
            if offset + _TRANSFORM_LAYOUT.size > len(serialized):
                continue
            *position, x, y, z, w = _TRANSFORM_LAYOUT.unpack_from(serialized, offset)
            if math.isfinite(sum(position)) and math.isclose(math.hypot(w, x, y, z), 1, abs_tol=0.01):
                self.transform = Transform(np.array(position), (w, x, y, z))
                return
