"""Unitree's remote, or any joystick, in upstream's two layouts. `InputRouter` handles Select before these."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.operator_input import POLL_PERIOD, OperatorInput, build_stationary_command, clamp_value
from sonic_ros.planning.modes import (
    LOW_HEIGHT_RANGE,
    MODE_NUMBERS,
    MODE_SETS,
    MODES,
    Locomotion,
    compute_direction,
)
from sonic_ros.robot.remote import Button, Remote


class _QueuedMode(NamedTuple):
    mode: int
    delay_poll_count: int  # after the previous mode was entered


_DEAD_ZONE = 0.05
_MAX_AXIS_VALUE = 1.5  # more is corrupt data
_TURN_RATE = 0.02  # rad per poll, at full deflection of the right stick
_SMOOTHING_FACTOR = np.float32(0.3)

# The layout of `BasicGamepad`.
_COMMON_BUTTONS = {
    Button.START: "start",
    Button.F1: "planner on/off",
    Button.A: "play",
    Button.X: "reset heading",
    Button.Y: "reset heading",
    Button.LEFT: "nudge left",
    Button.RIGHT: "nudge right",
}
CLIP_BUTTONS = {**_COMMON_BUTTONS, Button.B: "rewind", Button.L1: "previous clip", Button.R1: "next clip"}
PLANNER_BUTTONS = {**_COMMON_BUTTONS, Button.B: "idle", Button.L1: "previous mode", Button.R1: "next mode"}
_HEADING_INCREMENTS = {"nudge left": 0.1, "nudge right": -0.1}  # rad
_TRIGGER_RATES = {Button.R2: 0.02, Button.L2: -0.02}  # m/s or m per poll, while held
_BASIC_MODES = range(7)
_BASIC_SPEED_RANGES = {1: (0.2, 0.8), 2: (0.8, 1.5), 3: (1.5, 3.0)}  # m/s, by mode
_BASIC_HEIGHT_RANGE = (0.1, 0.8)  # m

# The layout of `ManagedGamepad`.
MODE_SET_BUTTONS = {Button.UP: 0, Button.DOWN: 1, Button.LEFT: 2, Button.RIGHT: 3}
_LOW_SET_INDEX = 1
_BOXING_SET_INDEX = 2
_MODE_OFFSETS = {Button.X: 1, Button.Y: -1, Button.B: 0}  # within the set; 0 returns to its first mode
_TURN_ANGLES = {Button.L1: math.pi / 4, Button.R1: -math.pi / 4}  # rad
_HEIGHT_INCREMENTS = {Button.L2: -0.1, Button.R2: 0.1}  # m
_BOXING_BUTTONS = {  # the mode, and whether it ends after half a second
    Button.X: ("walk_boxing", False),
    Button.Y: ("random_punch", False),
    Button.B: ("idle_boxing", True),
    Button.L1: ("left_jab", True),
    Button.R1: ("right_jab", True),
    Button.L2: ("left_hook", True),
    Button.R2: ("right_hook", True),
}
_TWO_KNEE_MODE = MODE_NUMBERS["kneel_two_legs"]
_ONE_KNEE_MODE = MODE_NUMBERS["kneel"]
_CRAWL_MODE = MODE_NUMBERS["crawl"]
_ELBOW_CRAWL_MODE = MODE_NUMBERS["elbow_crawl"]
_FIXED_SPEEDS = {  # m/s, by mode
    MODE_NUMBERS["slow_walk"]: 0.4,
    MODE_NUMBERS["run"]: 1.5,
    _CRAWL_MODE: 0.7,
    _ELBOW_CRAWL_MODE: 0.7,
    **dict.fromkeys(MODE_SETS[_BOXING_SET_INDEX], 0.7),
}
_TRANSITION_POLL_COUNT = round(2.0 / POLL_PERIOD)
_BOXING_STANCE_RETURN = _QueuedMode(MODE_NUMBERS["walk_boxing"], round(0.5 / POLL_PERIOD) + 1)


class GamepadState:
    """The smoothed sticks and the buttons of one device.

    Attributes:
        held_buttons: A bit mask of the buttons that are down.
        lx, ly, rx, ry: The left and the right stick, in -1 to 1. x is to the right, and y is forwards.
    """

    def __init__(self) -> None:
        self.held_buttons = 0
        self._pressed_buttons = 0
        self._smoothed_axes = np.zeros(4, np.float32)
        self.lx = 0.0
        self.rx = 0.0
        self.ry = 0.0
        self.ly = 0.0

    def apply_reading(self, reading: Remote | None) -> None:
        """Advance by one poll. None is a poll without a reading."""
        self._pressed_buttons = 0
        if reading is None:
            return
        self._pressed_buttons = reading.buttons & ~self.held_buttons
        self.held_buttons = reading.buttons
        # NaN fails the comparison, and so becomes 0.
        raw_axes = [axis if _DEAD_ZONE <= abs(axis) <= _MAX_AXIS_VALUE else 0.0 for axis in reading[1:]]
        if any(raw_axes) or max(abs(self.lx), abs(self.rx), abs(self.ry), abs(self.ly)) > 1e-9:
            # Rounded exactly as upstream rounds, because a change in the last bit triggers a replan.
            decayed_axes = self._smoothed_axes * np.float32(1 - _SMOOTHING_FACTOR)
            self._smoothed_axes[:] = decayed_axes + np.array(raw_axes) * float(_SMOOTHING_FACTOR)
            self.lx, self.rx, self.ry, self.ly = self._smoothed_axes.tolist()

    def get_pressed_buttons(self) -> list[Button]:
        """Return the buttons that went down on this poll."""
        if not self._pressed_buttons:
            return []
        return [button for button in Button if self._pressed_buttons & button]

    def compute_turn_angle(self) -> float:
        """Return this poll's turn from the right stick, rad to the left."""
        return -_TURN_RATE * self.rx if max(abs(self.rx), abs(self.ry)) > _DEAD_ZONE else 0.0

    def compute_bearing(self) -> float | None:
        """Return the left stick's direction, rad to the left of forwards, or None while it is centred."""
        if max(abs(self.lx), abs(self.ly)) <= _DEAD_ZONE:
            return None
        return math.atan2(self.ly, self.lx) - math.pi / 2


class BasicGamepad(OperatorInput):
    """Upstream's `gamepad`: clips, and the planner's first seven modes.

    Attributes:
        mode: The selected planner mode.
        speed: The selected speed in m/s, or -1.
        height: The selected pelvis height in m, or -1.
    """

    def __init__(self, commands: CommandInterface, source: str) -> None:
        super().__init__(commands, source)
        self.reset()

    def reset(self) -> None:
        """Select the slow walk."""
        super().reset()
        self.mode = MODE_NUMBERS["slow_walk"]
        self.speed = -1.0
        self.height = -1.0

    def _update_selection(self, actions: set[str], held_buttons: int) -> None:
        mode_offset = ("next mode" in actions) - ("previous mode" in actions)
        if mode_offset:
            modes = [mode for mode in _BASIC_MODES if self._commands.is_mode_selectable(mode)]
            if not MODES[self.mode].is_low:
                self.height = _BASIC_HEIGHT_RANGE[1]
            mode_index = modes.index(self.mode) if self.mode in modes else 0
            self.mode = modes[(mode_index + mode_offset) % len(modes)]
        increment = sum(rate for button, rate in _TRIGGER_RATES.items() if held_buttons & button.value)
        self.speed = clamp_value(self.speed + increment, _BASIC_SPEED_RANGES.get(self.mode))
        height_range = _BASIC_HEIGHT_RANGE if MODES[self.mode].is_low else None
        self.height = clamp_value(self.height + increment, height_range)
        if "idle" in actions:
            self.mode = 0

    def _compute_locomotion(self, actions: set[str], gamepad_state: GamepadState) -> Locomotion:
        bearing = gamepad_state.compute_bearing()
        if bearing is None or "idle" in actions:
            return build_stationary_command(0, self.mode, self.facing_angle, 0.0, self.height)
        movement = compute_direction(bearing + self.facing_angle)
        return Locomotion(self.mode, movement, compute_direction(self.facing_angle), self.speed, self.height)

    def poll(self, gamepad_state: GamepadState) -> None:
        """Process the buttons and sticks of one poll."""
        bindings = PLANNER_BUTTONS if self.is_planning else CLIP_BUTTONS
        actions = {bindings[button] for button in gamepad_state.get_pressed_buttons() if button in bindings}
        if self.is_planning:
            self._update_selection(actions, gamepad_state.held_buttons)
            self.facing_angle += gamepad_state.compute_turn_angle()
        self._perform_actions(actions, _HEADING_INCREMENTS)
        if self.is_planning and self._commands.is_tracking_plan:
            self._send_locomotion(self._compute_locomotion(actions, gamepad_state))


def _get_transition_modes(current_mode: int, target_mode: int) -> tuple[int | None, list[int]]:
    """Return the sequence of modes to `target_mode`, since a crawl is entered and left by kneeling.

    Returns:
        The mode to enter now, or None to stay in `current_mode`; and the modes that follow, 2 s apart.
    """
    if target_mode in (_CRAWL_MODE, _ELBOW_CRAWL_MODE):
        if target_mode == current_mode:
            return None, []
        if current_mode == _CRAWL_MODE:
            return None, [target_mode]
        first_mode = None if current_mode in (_TWO_KNEE_MODE, _ONE_KNEE_MODE) else _TWO_KNEE_MODE
        return first_mode, [_CRAWL_MODE] if target_mode == _CRAWL_MODE else [_CRAWL_MODE, target_mode]
    if current_mode == _CRAWL_MODE:
        return _TWO_KNEE_MODE, [target_mode]
    if current_mode == _ELBOW_CRAWL_MODE:
        return _CRAWL_MODE, [_TWO_KNEE_MODE, target_mode]
    return target_mode, []


class ManagedGamepad(OperatorInput):
    """Upstream's `gamepad_manager`: only the planner, with all its modes at fixed speeds.

    Attributes:
        mode_set_index: The selected entry of `MODE_SETS`.
        mode: The current planner mode, which may be an intermediate one.
        height: The selected pelvis height in m, or -1.
    """

    def __init__(self, commands: CommandInterface, source: str) -> None:
        super().__init__(commands, source)
        self.reset()

    def reset(self) -> None:
        """Select the first mode of the first set, and cancel any transition."""
        super().reset()
        self.mode_set_index = 0
        self._mode_index = 0  # within the set
        self._queued_modes: deque[_QueuedMode] = deque()
        self._elapsed_poll_count = 0
        self._enter_mode(MODE_SETS[0][0])

    def _enter_mode(self, mode: int) -> None:
        self.mode = mode
        self._elapsed_poll_count = 0
        if mode == _ELBOW_CRAWL_MODE:
            self.height = 0.3
        else:
            self.height = 0.4 if MODES[mode].is_low else -1.0

    def _begin_transition(self, target_mode: int) -> None:
        self._commands.validate_locomotion(Locomotion(target_mode))
        first_mode, later_modes = _get_transition_modes(self.mode, target_mode)
        self._queued_modes = deque(_QueuedMode(mode, _TRANSITION_POLL_COUNT) for mode in later_modes)
        self._elapsed_poll_count = 0
        if first_mode is not None:
            self._enter_mode(first_mode)

    def _select_mode_set(self, mode_set_index: int) -> None:
        self._begin_transition(MODE_SETS[mode_set_index][0])
        self.mode_set_index = mode_set_index
        self._mode_index = 0
        if mode_set_index == _BOXING_SET_INDEX:
            self._queued_modes.append(_BOXING_STANCE_RETURN)

    def _handle_button(self, button: Button) -> None:
        is_low = MODES[self.mode].is_low
        if button in MODE_SET_BUTTONS:
            self._select_mode_set(MODE_SET_BUTTONS[button])
        elif self.mode_set_index == _BOXING_SET_INDEX:
            if button in _BOXING_BUTTONS and not is_low:
                mode_name, is_momentary = _BOXING_BUTTONS[button]
                self._begin_transition(MODE_NUMBERS[mode_name])
                if is_momentary:
                    self._queued_modes.append(_BOXING_STANCE_RETURN)
        elif button in _MODE_OFFSETS:
            modes = list(filter(self._commands.is_mode_selectable, MODE_SETS[self.mode_set_index]))
            mode_offset = _MODE_OFFSETS[button]
            self._mode_index = (self._mode_index + mode_offset) % len(modes) if mode_offset else 0
            self._begin_transition(modes[self._mode_index])
        elif button in _TURN_ANGLES:
            self.facing_angle += _TURN_ANGLES[button]
        elif button in _HEIGHT_INCREMENTS and self.mode_set_index == _LOW_SET_INDEX and is_low:
            self.height = clamp_value(self.height + _HEIGHT_INCREMENTS[button], LOW_HEIGHT_RANGE)

    def _compute_locomotion(self, gamepad_state: GamepadState) -> Locomotion:
        mode = MODES[self.mode]
        bearing = gamepad_state.compute_bearing()
        if bearing is None or gamepad_state.held_buttons & Button.A.value or (mode.is_low and mode.is_static):
            return build_stationary_command(
                self.mode_set_index, self.mode, self.facing_angle, 0.0, self.height
            )
        octant = round(bearing / (math.pi / 4))
        movement = compute_direction(octant * math.pi / 4 + self.facing_angle)
        speed = _FIXED_SPEEDS.get(self.mode, -1.0)
        return Locomotion(self.mode, movement, compute_direction(self.facing_angle), speed, self.height)

    def poll(self, gamepad_state: GamepadState) -> None:
        """Process the buttons and sticks of one poll. All are ignored until Start is pressed."""
        pressed_buttons = gamepad_state.get_pressed_buttons()
        if Button.START in pressed_buttons and not self.is_planning:
            self._commands.require_planner()
            self._perform_actions({"start", "planner on/off"}, {})
        if not self.is_planning:
            return
        self._elapsed_poll_count += 1
        for button in pressed_buttons:
            self._handle_button(button)
        if self._queued_modes and self._elapsed_poll_count >= self._queued_modes[0].delay_poll_count:
            self._enter_mode(self._queued_modes.popleft().mode)
        self.facing_angle += gamepad_state.compute_turn_angle()
        if self._commands.is_tracking_plan:
            self._send_locomotion(self._compute_locomotion(gamepad_state))
