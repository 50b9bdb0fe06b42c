"""Upstream's key bindings, as tables. Case and shift are ignored."""

import math

from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.operator_input import (
    KEYBOARD_SOURCE,
    POLL_PERIOD,
    OperatorInput,
    build_stationary_command,
    clamp_value,
)
from sonic_ros.inputs.zmq_pose import ZMQ_SOURCE, PoseStream
from sonic_ros.planning.modes import LOW_HEIGHT_RANGE, MODE_SETS, MODES, Locomotion, compute_direction

_UNSHIFT_TABLE = str.maketrans("!@#$%^&*()_+<>~\r", "1234567890-=,.`\n")
BASIC_KEYS = {"]": "start", "o": "damp", "f": "temperatures"}
_COMMON_KEYS = {
    **BASIC_KEYS,
    "\n": "planner on/off",
    "t": "play",
    "i": "reset heading",
    "z": "encoder mode",
}
CLIP_KEYS = {
    **_COMMON_KEYS,
    "n": "next clip",
    "p": "previous clip",
    "r": "rewind",
    "q": "nudge left",
    "e": "nudge right",
    "h": "temperatures",
}
PLANNER_KEYS = {
    **_COMMON_KEYS,
    **{str(number): f"mode {number}" for number in range(1, 9)},
    "n": "next set",
    "p": "previous set",
    "r": "stop",
    "`": "stop",
    "w": "forward",
    "s": "backward",
    "a": "bear left",
    "d": "bear right",
    ",": "step left",
    ".": "step right",
    "q": "turn left",
    "e": "turn right",
    "j": "nudge left",
    "l": "nudge right",
    "9": "slower",
    "0": "faster",
    "-": "lower",
    "=": "higher",
}
STREAM_KEYS = {**BASIC_KEYS, "\n": "streaming on/off", "q": "nudge left", "e": "nudge right"}
STREAM_OFF_KEYS = {**STREAM_KEYS, **{key: CLIP_KEYS[key] for key in "nptri"}}
_STREAM_HEADING_INCREMENTS = {"nudge left": 0.1, "nudge right": -0.1}  # rad, of the whole reference
_HEADING_INCREMENTS = {"nudge left": math.pi / 12, "nudge right": -math.pi / 12}
_TURN_ANGLES = {"turn right": -math.pi / 6, "turn left": math.pi / 6}  # rad, of the facing
_MOVEMENTS = {  # the facing's turn in rad, then the forward and leftward components of the movement
    "forward": (0.0, 1, 0),
    "backward": (0.0, -1, 0),
    "bear left": (0.1, 1, 0),
    "bear right": (-0.1, 1, 0),
    "step left": (0.0, 0, 1),
    "step right": (0.0, 0, -1),
}
_MODE_SET_OFFSETS = {"previous set": -1, "next set": 1}
_SPEED_INCREMENTS = {"slower": -0.1, "faster": 0.1}  # m/s
_HEIGHT_INCREMENTS = {"lower": -0.1, "higher": 0.1}  # m


class Keyboard(OperatorInput):
    """The keys of `sonic teleop`.

    Attributes:
        mode_set_index: The selected entry of `MODE_SETS`.
        mode: The selected planner mode.
        speed: The selected speed in m/s, or -1.
        height: The selected pelvis height in m, or -1.
        shows_temperatures: The key help lists the hottest motors.
    """

    def __init__(self, commands: CommandInterface, pose_stream: PoseStream) -> None:
        super().__init__(commands, KEYBOARD_SOURCE)
        self._pose_stream = pose_stream
        self.shows_temperatures = False
        self.reset()

    def reset(self) -> None:
        """Discard the selection and any movement."""
        super().reset()
        self.mode_set_index = 0
        self.mode = 0
        self.speed = -1.0
        self.height = -1.0
        self._movement_time_remaining = 0.0  # s, of the last movement key

    def get_key_bindings(self, layout: str) -> dict[str, str]:
        """Return the action of each key that applies now. `layout` is `InputRouter.key_layout`."""
        if layout == KEYBOARD_SOURCE:
            return PLANNER_KEYS if self.is_planning else CLIP_KEYS
        if layout == ZMQ_SOURCE:
            return STREAM_KEYS if self._pose_stream.is_enabled else STREAM_OFF_KEYS
        return BASIC_KEYS

    def toggle_stream(self) -> None:
        """Enable or disable the pose stream. Enabling it halts any other source."""
        if not self._pose_stream.is_enabled:
            self._commands.acquire_operator_control(self.source)
            self._commands.release_control()
        self._pose_stream.set_enabled(not self._pose_stream.is_enabled)

    def get_numbered_mode(self, action: str) -> int | None:
        """Return the mode that an action "mode N" selects in the current set, or None if it selects none."""
        modes = MODE_SETS[self.mode_set_index]
        if action.startswith("mode ") and int(action[-1]) <= len(modes):
            return modes[int(action[-1]) - 1]
        return None

    def _cycle_mode_set(self, offset: int) -> None:
        set_indices = [
            index
            for index, modes in enumerate(MODE_SETS)
            if index == 0 or self._commands.is_mode_selectable(modes[0])
        ]
        self.mode_set_index = set_indices[
            (set_indices.index(self.mode_set_index) + offset) % len(set_indices)
        ]
        self.mode = MODE_SETS[self.mode_set_index][0]
        self.height = LOW_HEIGHT_RANGE[1]

    def _update_selection(self, action: str) -> None:
        """Apply a key that acts immediately, and once per press."""
        numbered_mode = self.get_numbered_mode(action)
        if action in _MODE_SET_OFFSETS:
            self._cycle_mode_set(_MODE_SET_OFFSETS[action])
        elif numbered_mode is not None:
            self._commands.validate_locomotion(Locomotion(numbered_mode))
            self.mode = numbered_mode
        mode = MODES[self.mode]
        self.speed = clamp_value(self.speed + _SPEED_INCREMENTS.get(action, 0.0), mode.speed_range)
        height_range = LOW_HEIGHT_RANGE if mode.is_low else None
        self.height = clamp_value(self.height + _HEIGHT_INCREMENTS.get(action, 0.0), height_range)

    def _compute_locomotion(self, actions: set[str], previous_command: Locomotion) -> Locomotion:
        is_static = MODES[self.mode].is_static
        self._movement_time_remaining -= POLL_PERIOD
        if "stop" in actions:
            self._movement_time_remaining = 0.0
        for action, turn_angle in _TURN_ANGLES.items():
            if action in actions:
                self.facing_angle += turn_angle
        movement = previous_command.movement
        for action, (turn_angle, forward, left) in _MOVEMENTS.items():
            if action in actions and not is_static:
                self.facing_angle += turn_angle
                x, y, _ = compute_direction(self.facing_angle)
                movement = (forward * x - left * y, forward * y + left * x, 0.0)
                self._movement_time_remaining = self._commands.keyboard_settings.momentum
        if self._movement_time_remaining > 0:
            return Locomotion(
                self.mode, movement, compute_direction(self.facing_angle), self.speed, self.height
            )
        speed = -1.0 if is_static else 0.0
        return build_stationary_command(self.mode_set_index, self.mode, self.facing_angle, speed, self.height)

    def poll(self, keys: str | None, layout: str) -> None:
        """Process one poll.

        Args:
            keys: The keys pressed since the last poll. None if the terminal has sent no message since then.
            layout: `InputRouter.key_layout`.
        """
        self.update_control(is_connected=keys is not None)
        actions = set()
        for key in (keys or "").translate(_UNSHIFT_TABLE):
            action = self.get_key_bindings(layout).get(key, "")
            if action in ("start", "planner on/off"):  # these change the binding of the next key
                self._perform_actions({action}, {})
                if not self.is_planning:
                    self._movement_time_remaining = 0.0
            elif action == "streaming on/off":
                self.toggle_stream()
            else:
                actions.add(action)
            if self.is_planning:
                self._update_selection(action)
        if "temperatures" in actions:
            self.shows_temperatures = not self.shows_temperatures
        self._perform_actions(
            actions, _STREAM_HEADING_INCREMENTS if layout == ZMQ_SOURCE else _HEADING_INCREMENTS
        )
        if self.is_planning and self._commands.is_tracking_plan:
            self._send_locomotion(self._compute_locomotion(actions, self._commands.get_locomotion()))
