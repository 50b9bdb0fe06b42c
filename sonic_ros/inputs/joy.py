"""Conversion of `sensor_msgs/Joy`, as ROS's joy_node sends it for an Xbox gamepad, to Unitree's remote."""

import math
from collections.abc import Sequence

from sonic_ros.robot.remote import Button, Remote

_BUTTONS_BY_INDEX = {
    0: Button.A,
    1: Button.B,
    2: Button.X,
    3: Button.Y,
    4: Button.L1,
    5: Button.R1,
    6: Button.SELECT,  # Back
    7: Button.START,
    9: Button.F1,  # the left stick, pressed in
}
_AXIS_BUTTONS = {  # the axis index, and the sign of a press
    Button.L2: (2, -1),
    Button.R2: (5, -1),
    Button.LEFT: (6, 1),
    Button.RIGHT: (6, -1),
    Button.UP: (7, 1),
    Button.DOWN: (7, -1),
}
_AXIS_COUNT = 8
_AXIS_PRESS_THRESHOLD = 0.5
_STICK_TIMEOUT = 0.5  # s after a message, from which the sticks read as centred
_READING_TIMEOUT = 0.7  # s after a message, from which there is no reading


def convert_to_remote(axes: Sequence[float], buttons: Sequence[int]) -> Remote:
    """Return the reading for the fields of a `Joy` message. Missing axes and buttons count as zero."""
    axes = [*axes[:_AXIS_COUNT], *[0.0] * _AXIS_COUNT]
    button_mask = 0
    for index, button in _BUTTONS_BY_INDEX.items():
        if index < len(buttons) and buttons[index]:
            button_mask |= button.value
    for button, (axis_index, sign) in _AXIS_BUTTONS.items():
        if axes[axis_index] * sign > _AXIS_PRESS_THRESHOLD:
            button_mask |= button.value
    return Remote(button_mask, lx=-axes[0], ly=axes[1], rx=-axes[3], ry=axes[4])  # ROS has left positive


class Joystick:
    """Resamples messages that arrive at any rate to one reading per tick."""

    def __init__(self) -> None:
        self._latest_reading = Remote()
        self._received_at = -math.inf
        self._latched_buttons = 0

    def receive_reading(self, reading: Remote, now: float) -> None:
        """Store a reading that arrived at `now` s."""
        self._latest_reading = reading
        self._received_at = now
        self._latched_buttons |= reading.buttons  # a press between two ticks still counts

    def get_reading(self, now: float) -> Remote | None:
        """Return the reading at `now` s, or None after a timeout. This clears the latched presses."""
        age = now - self._received_at
        if age > _READING_TIMEOUT:
            return None
        buttons = self._latest_reading.buttons | self._latched_buttons
        self._latched_buttons = 0
        return self._latest_reading._replace(buttons=buttons) if age <= _STICK_TIMEOUT else Remote(buttons)
