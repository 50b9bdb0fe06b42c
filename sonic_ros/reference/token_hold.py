"""Decides whether the last external token may be held after its stream has stopped.

A token cannot be decoded into a pose, so the evidence is how the robot responds to it.
The floor is assumed to be level.
"""

import math
from collections import deque

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.state import RobotState

_MAX_SOLE_CLEARANCE = 0.03  # m from the lowest corner of both soles to the highest; more is a step or a tilt
_MAX_PELVIS_SPEED = 0.25  # m/s of the pelvis, horizontally, relative to either foot
_SPEED_TICK_COUNT = 5  # the speed is averaged over 0.1 s
_GAIT_WINDOW = 0.6  # s; covers the default token timeout, and the double support before it
_SETTLING_TIME = 1.0  # s without instability, after which the held token has proved to be a stationary pose
# Seconds of instability that end a hold:
_INTERRUPTED_TIMEOUT = 0.1  # the tokens were changing, so the last may be the beginning of a stride
_POSE_TIMEOUT = 0.3  # the token was single or constant; the robot may take a step into that pose
_SETTLED_TIMEOUT = 1.5  # the robot has settled; it may take several steps to absorb a push
_RECOVERY_RATE = 0.5  # s of instability that are subtracted for each stable second


class TokenHold:
    """Monitors whether the robot stands still.

    Attributes:
        is_active: The stream has stopped, and its last token is held.
    """

    def __init__(self) -> None:
        self.is_active = False
        self._kinematics = Kinematics()
        self._foot_positions: deque[Floats] = deque(maxlen=_SPEED_TICK_COUNT + 1)  # (2, 2) m, from the pelvis
        self._token: Floats | None = None
        self._constant_time = math.inf  # s since the stream's token last changed
        self._stable_time = math.inf  # s since the robot was last unstable
        self._unstable_time = 0.0  # s, accumulated during the hold
        self._hold_time = 0.0  # s
        self._timeout = _INTERRUPTED_TIMEOUT  # s
        self._unsampled_tick_count = 0

    def reset(self) -> None:
        """End the hold, and discard the stream's history."""
        self.is_active = False
        self._token = None
        self._constant_time = math.inf

    @property
    def is_stepping(self) -> bool:
        """The robot has recently lifted a foot or moved its pelvis fast, so a frozen token could cause a fall."""
        return self._stable_time <= _GAIT_WINDOW

    def record_token(self, token: Floats) -> None:
        """Record a token of the stream."""
        if self._token is not None and not np.array_equal(token, self._token):
            self._constant_time = 0.0
        self._token = token

    def _measure_stability(self, state: RobotState, tick_count: int) -> bool:
        self._kinematics.set_pose(state.quat.tolist(), state.q)
        sole_corners = self._kinematics.get_sole_corners()
        positions = self._foot_positions
        positions.extend([sole_corners[..., :2].mean(axis=1)] * tick_count)
        distance = np.linalg.norm(positions[-1] - positions[0], axis=1).max()
        speed = distance / (_SPEED_TICK_COUNT * CONTROL_PERIOD)
        return bool(np.ptp(sole_corners[..., 2]) < _MAX_SOLE_CLEARANCE and speed < _MAX_PELVIS_SPEED)

    def update(self, state: RobotState) -> None:
        """Add the state of one tick of the policy. Call it after the command has been sent."""
        self._unsampled_tick_count += 1
        tick_count = self._unsampled_tick_count
        if self._token is None and tick_count < _SPEED_TICK_COUNT:
            return  # without tokens only `is_stepping` is read, and the kinematics cost 0.1 ms
        self._unsampled_tick_count = 0
        elapsed_time = tick_count * CONTROL_PERIOD
        self._constant_time += elapsed_time
        self._hold_time += elapsed_time
        if self._measure_stability(state, tick_count):
            self._stable_time += elapsed_time
            self._unstable_time = max(0.0, self._unstable_time - _RECOVERY_RATE * elapsed_time)
        else:
            self._stable_time = 0.0
            self._unstable_time += elapsed_time
        if min(self._stable_time, self._hold_time) >= _SETTLING_TIME:
            self._timeout = _SETTLED_TIMEOUT

    def try_start_hold(self) -> bool:
        """Start the hold and return True, unless the stream stopped in a gait.

        A single or constant token is a pose, even if the robot is still moving into it.
        """
        is_pose = self._constant_time > _GAIT_WINDOW
        self.is_active = is_pose or not self.is_stepping
        self._unstable_time = 0.0
        self._hold_time = 0.0
        self._timeout = _POSE_TIMEOUT if is_pose else _INTERRUPTED_TIMEOUT
        return self.is_active

    @property
    def has_failed(self) -> bool:
        """The robot does not stand still on the held token."""
        return self.is_active and self._unstable_time > self._timeout
