"""The types that define an observation term. `terms.py` has the built-in families."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sonic_ros.motion.reference import Reference
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.history import History
from sonic_ros.robot.joints import DEFAULT_POSE, NUM_JOINTS
from sonic_ros.robot.rotations import IDENTITY, Quat
from sonic_ros.robot.state import RobotState


def create_rest_state() -> RobotState:
    """Create the state of an upright, stationary robot in the default pose."""
    return RobotState(DEFAULT_POSE, np.zeros(NUM_JOINTS), np.array(IDENTITY), np.zeros(3))


@dataclass(slots=True)
class ObservationContext:
    """Everything that a term may read.

    Attributes:
        reference: The tracked motion, with joints in policy order.
        history: The robot's previous states, with joints in policy order.
        state: The robot's current state, with joints in hardware order.
        base_quat: Measured pelvis orientation, w x y z.
        velocity: The commanded velocity, for a policy that follows it without a planner.
    """

    reference: Reference
    history: History
    state: RobotState
    base_quat: Quat = IDENTITY
    velocity: Velocity | None = None


TermReader = Callable[[ObservationContext, int, int], ArrayLike]


class Family(NamedTuple):
    """An observed quantity, independent of its window.

    Attributes:
        shape: Shape of one frame.
        read: Called as `read(context, frame_count, step)`. The result must broadcast to (frame_count, *shape).
        needs: Names of the `Motion` arrays that `read` requires.
        is_windowed: Whether a term's name may have a window suffix.
        limits_stream_playback: Whether a stream waits until the term's whole window has been received.
    """

    shape: tuple[int, ...]
    read: TermReader
    needs: tuple[str, ...] = ()
    is_windowed: bool = True
    limits_stream_playback: bool = True


class Term(NamedTuple):
    """A family with a window: one contiguous part of a network's input.

    Attributes:
        frame_count: Number of frames in the window.
        step: Index distance between them.
        history_column: A key of `HISTORY_COLUMNS` if the term looks back, and otherwise "".
    """

    name: str
    family: Family
    frame_count: int = 1
    step: int = 1
    history_column: str = ""

    @property
    def size(self) -> int:
        """Number of values in the network's input."""
        return self.frame_count * math.prod(self.family.shape)

    @property
    def span(self) -> int:
        """Number of frames from the window's first to its last, inclusive."""
        return (self.frame_count - 1) * self.step + 1
