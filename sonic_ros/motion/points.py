"""Tracking points: the wrists and the head (and, for five points, pelvis and ankles) in the pelvis frame."""

import math
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.rotations import IDENTITY, conjugate_quat, multiply_quats, rotate_vector

_MAX_COORDINATE = 1.5  # m from the pelvis along any axis; a tall operator's raised hand stays within it
_QUAT_NORM_TOLERANCE = 0.05


class Points(NamedTuple):
    """Poses of N tracking points in the pelvis frame.

    Attributes:
        position: (N, 3) m.
        orientation: (N, 4), w x y z.
    """

    position: Floats
    orientation: Floats

    def validate(self) -> "Points":
        """Return these points if they are plausible targets.

        Raises:
            InputError: A coordinate is out of range or not finite, or an orientation is not normalised.
        """
        for coordinate in self.position.ravel().tolist():
            if not abs(coordinate) <= _MAX_COORDINATE:
                raise InputError(
                    f"a target position is not finite, or is beyond ±{_MAX_COORDINATE} m; "
                    "send metres in the pelvis frame"
                )
        for quat in self.orientation.tolist():
            if not abs(math.hypot(*quat) - 1) <= _QUAT_NORM_TOLERANCE:
                raise InputError("a target orientation is not a unit quaternion; normalise it")
        return self


class PointSet(NamedTuple):
    """The definition of N tracking points on the robot's bodies.

    Attributes:
        body_ids: The body of each point, numbered as in `Motion.body_ids`.
        offsets: (N, 3) m, each in its body's frame.
        default: The points of a motion that does not store these bodies.
    """

    body_ids: tuple[int, ...]
    offsets: Floats
    default: Points

    def compute_points(self, motion: Motion, frame_index: int) -> Points:
        """Return the points in one frame of `motion`, relative to its pelvis."""
        if motion.body_pos is None or not set(self.body_ids) <= set(motion.body_ids):
            return self.default
        columns = [motion.body_ids.index(body_id) for body_id in self.body_ids]
        quats = motion.body_quat[frame_index, columns].tolist()
        positions = motion.body_pos[frame_index, columns] - motion.body_pos[frame_index, 0]
        positions += [
            rotate_vector(quat, offset) for quat, offset in zip(quats, self.offsets.tolist(), strict=True)
        ]
        world_to_root = conjugate_quat(motion.body_quat[frame_index, 0].tolist())
        return Points(
            np.array([rotate_vector(world_to_root, position) for position in positions.tolist()]),
            np.array([multiply_quats(world_to_root, quat) for quat in quats]),
        )


# Upstream's constants: asymmetric and not exactly normalised, but these are the values that the networks expect.
_DEFAULT_POSITIONS = np.array(
    [(0.0903, 0.1615, -0.2411), (0.1280, -0.1522, -0.2461), (0.0241, -0.0081, 0.4028)]
)
_DEFAULT_ORIENTATIONS = np.array(
    [(0.7295, 0.3145, 0.5533, -0.2506), (0.7320, -0.2639, 0.5395, 0.3217), (0.9991, 0.011, 0.0402, -0.0002)]
)
THREE_POINTS = PointSet(  # left wrist, right wrist, head
    body_ids=(28, 29, 9),
    offsets=np.array([(0.18, -0.025, 0.0), (0.18, 0.025, 0.0), (0.0, 0.0, 0.35)]),
    default=Points(_DEFAULT_POSITIONS, _DEFAULT_ORIENTATIONS),
)
FIVE_POINTS = PointSet(  # left wrist, right wrist, pelvis, left ankle, right ankle
    body_ids=(28, 29, 0, 18, 19),
    offsets=np.zeros((5, 3)),
    default=Points(
        np.vstack([_DEFAULT_POSITIONS[:2], np.zeros((3, 3))]),
        np.vstack([_DEFAULT_ORIENTATIONS, IDENTITY, IDENTITY]),
    ),
)
