"""The height and downward speed of the shoulders, which distinguish a fall from a commanded crawl.

A pitch rate cannot do that: a bow turns the pelvis as fast as a fall from a squat, but lowers the shoulders at half
the speed. Only joint angles and the IMU's orientation are used. The floor is assumed to be level.
"""

import math
from collections import deque

from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.state import RobotState

_SPEED_WINDOW = 0.2  # s; long enough to average out the lifting of a foot
_PEAK_WINDOW = 2.0  # s; a robot that has dropped to its knees can take this long to reach the floor
_SHOULDER_LINKS = ("left_shoulder_pitch_link", "right_shoulder_pitch_link")
# The lowest of these approximates the floor. The hands are excluded, since reaching down is not a descent.
_SUPPORT_LINKS = (
    "pelvis",
    "left_knee_link",
    "right_knee_link",
    "left_ankle_roll_link",
    "right_ankle_roll_link",
)


class DescentEstimator:
    """Tracks the shoulders over consecutive states.

    Attributes:
        shoulder_height: m above the lowest of the pelvis, knees and ankles: 1.0 standing, 0.4 in a crawl.
    """

    def __init__(self) -> None:
        self.shoulder_height = math.inf
        self._kinematics = Kinematics()
        self._shoulder_positions = [self._kinematics.get_link_pose(name)[0] for name in _SHOULDER_LINKS]
        self._support_positions = [self._kinematics.get_link_pose(name)[0] for name in _SUPPORT_LINKS]
        self._heights: deque[tuple[float, float]] = deque()  # s, m
        self._speeds: deque[tuple[float, float]] = deque()  # s, m/s

    def reset(self) -> None:
        """Discard the history."""
        self._heights.clear()
        self._speeds.clear()

    def update(self, state: RobotState, now: float) -> None:
        """Add a finite state, measured at `now` s. Ticks may be skipped."""
        self._kinematics.set_pose(state.quat.tolist(), state.q)
        left_position, right_position = self._shoulder_positions
        floor_height = min(position[2] for position in self._support_positions)
        self.shoulder_height = float((left_position[2] + right_position[2]) / 2 - floor_height)
        heights = self._heights
        heights.append((now, self.shoulder_height))
        while len(heights) > 1 and now - heights[1][0] >= _SPEED_WINDOW - 1e-6:
            heights.popleft()
        start_time, start_height = heights[0]
        descent_speed = (start_height - self.shoulder_height) / max(now - start_time, _SPEED_WINDOW)
        self._speeds.append((now, descent_speed))
        while now - self._speeds[0][0] > _PEAK_WINDOW:
            self._speeds.popleft()

    def get_peak_speed(self) -> float:
        """Return the highest downward speed of the last 2 s, in m/s, averaged over 0.2 s."""
        return max((speed for _, speed in self._speeds), default=0.0)
