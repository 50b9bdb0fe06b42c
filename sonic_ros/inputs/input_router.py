"""Routes keys, gamepads and upstream's messages to the selected input. Damping is accepted from all of them."""

import contextlib
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.gamepad import MODE_SET_BUTTONS, BasicGamepad, GamepadState, ManagedGamepad
from sonic_ros.inputs.goal import ROS2_SOURCE, GoalInput
from sonic_ros.inputs.input_types import DAMP_KEY, HALT_KEY, INPUT_TYPES
from sonic_ros.inputs.keyboard import Keyboard
from sonic_ros.inputs.operator_input import (
    JOY_SOURCE,
    KEYBOARD_SOURCE,
    OPERATOR_SOURCES,
    REMOTE_SOURCE,
    clamp_value,
)
from sonic_ros.inputs.packed import ZmqMessage
from sonic_ros.inputs.zmq_manager import ZmqManager
from sonic_ros.inputs.zmq_pose import ZMQ_SOURCE, PoseStream
from sonic_ros.reference.command_arbiter import NO_SOURCE
from sonic_ros.reference.hand_controller import CLOSE_RATIO_RANGE
from sonic_ros.robot.remote import Button, Remote


class Adjustment(NamedTuple):
    """The action of a key of the `manager` and `zmq_manager` input types.

    Attributes:
        description: The text in the key help.
        wrist_index: The wrist whose compliance changes, or None for the hands' close ratio.
        increment: The change per key press.
    """

    description: str
    wrist_index: int | None
    increment: float


MAX_KEY_COUNT = 32  # per poll; more indicates pasted text
INPUT_SWITCH_KEYS = {"!": KEYBOARD_SOURCE, "@": "gamepad", "#": ZMQ_SOURCE, "$": ROS2_SOURCE}
ADJUSTMENT_KEYS = {
    "g": Adjustment("left wrist softer", 0, 0.1),
    "h": Adjustment("left wrist stiffer", 0, -0.1),
    "b": Adjustment("right wrist softer", 1, 0.1),
    "v": Adjustment("right wrist stiffer", 1, -0.1),
    "x": Adjustment("hands close further", None, 0.1),
    "c": Adjustment("hands close less", None, -0.1),
}
_COMPLIANCE_RANGE = (0.0, 0.5)


class InputRouter:
    """Owns all inputs. Call `poll` every `POLL_PERIOD`, and a `receive_*` method for each message.

    No method raises for invalid input or a rejected command: the reason is stored in `notice`.

    Args:
        commands: Executes the commands.
        input_type: A key of `INPUT_TYPES`.
        stream_immediately: The `zmq` input type follows its stream without a press of Enter.

    Attributes:
        selected_input: The one of `INPUT_TYPES[input_type]` that is in use.
        notice: The latest rejection. The caller reports and clears it.
        drop_counts: The number of dropped messages, by topic.
        is_sender_local: The ZMQ publisher is on this host, so its timestamps are on the local clock.
        zmq_manager: None unless `input_type` is `zmq_manager`.
    """

    def __init__(
        self,
        commands: CommandInterface,
        input_type: str = KEYBOARD_SOURCE,
        *,
        stream_immediately: bool = False,
    ) -> None:
        self.commands = commands
        self.input_type = input_type
        self.selected_input = INPUT_TYPES[input_type][0]
        self.notice = ""
        self.drop_counts: Counter[str] = Counter()
        self.is_sender_local = False
        self.pose_stream = PoseStream(commands)
        self.goal_input = GoalInput(commands)
        self.zmq_manager = ZmqManager(commands, self.pose_stream) if input_type == "zmq_manager" else None
        self.keyboard = Keyboard(commands, self.pose_stream)
        remote_class = ManagedGamepad if input_type == "gamepad_manager" else BasicGamepad
        self.remote = remote_class(commands, REMOTE_SOURCE)
        # With other input types a joystick may be in use for cmd_vel. The managed layout is inert until Start.
        joy_class = BasicGamepad if input_type in ("gamepad", "manager") else ManagedGamepad
        self.joy = joy_class(commands, JOY_SOURCE)
        self._gamepad_states = {self.remote: GamepadState(), self.joy: GamepadState()}
        self._should_stream_immediately = stream_immediately and input_type == ZMQ_SOURCE
        self.pose_stream.is_enabled = self._should_stream_immediately
        self._was_damping = False
        commands.set_compliance(list(commands.operator_settings.compliance.values()))

    @property
    def has_adjustment_keys(self) -> bool:
        """`ADJUSTMENT_KEYS` apply."""
        return self.input_type in ("manager", "zmq_manager")

    @property
    def key_layout(self) -> str:
        """The input whose key bindings apply. Only `keyboard` and `zmq` have more than the basic keys."""
        return ZMQ_SOURCE if self.zmq_manager and self.zmq_manager.is_streaming else self.selected_input

    @contextlib.contextmanager
    def _report_rejection(self, input_name: str, *, counts_as_drop: bool = False) -> Iterator[None]:
        try:
            yield
        except (InputError, CommandRejectedError) as error:
            if counts_as_drop:
                self.report_drop(input_name, str(error))
            else:
                self.notice = f"{input_name}: {error}"

    def report_drop(self, input_name: str, reason: str, message_count: int = 1) -> None:
        """Add `message_count` to `drop_counts[input_name]`, and store `reason` and the total in `notice`."""
        self.drop_counts[input_name] += message_count
        self.notice = f"{input_name}: {reason} ({self.drop_counts[input_name]} dropped)"

    def report_overflow(self, topic: str, message_count: int) -> None:
        """Report that `message_count` queued messages of the ZMQ `topic` were discarded."""
        reason = "messages arrived faster than they can be processed; send fewer"
        self.report_drop(f"zmq {topic}", reason, message_count)

    def _select_input(self, input_name: str) -> None:
        commands = self.commands
        if commands.active_source in (NO_SOURCE, ZMQ_SOURCE, ROS2_SOURCE, *OPERATOR_SOURCES):
            commands.end_control()
        for device in (self.keyboard, self.remote, self.joy):
            device.reset()
        self.selected_input = input_name
        self.pose_stream.is_enabled = False
        commands.release_hand_targets()
        if input_name == ZMQ_SOURCE:
            self.pose_stream.restore_targets()
        elif self.input_type == "gamepad_manager" and commands.is_active:
            self.remote.enable_planner()

    def _apply_adjustment(self, adjustment: Adjustment) -> None:
        commands = self.commands
        _, wrist_index, increment = adjustment
        if wrist_index is None:
            close_ratio = commands.get_hand_close_ratio() + increment
            commands.set_hand_close_ratio(clamp_value(close_ratio, CLOSE_RATIO_RANGE))
        else:
            compliance = commands.get_compliance().tolist()
            compliance[wrist_index] = clamp_value(compliance[wrist_index] + increment, _COMPLIANCE_RANGE)
            commands.set_compliance(compliance)

    def _handle_global_keys(self, keys: str) -> str:
        """Handle the keys that do not depend on the selected input, and return the others."""
        if len(keys) > MAX_KEY_COUNT:
            raise InputError(f"{len(keys)} keys came at once, and the limit is {MAX_KEY_COUNT}; type them")
        remaining_keys = ""
        available_inputs = INPUT_TYPES[self.input_type]
        for key in keys.lower():
            if key == HALT_KEY:
                self.commands.halt_robot()
                remaining_keys = ""
            elif len(available_inputs) > 1 and key in INPUT_SWITCH_KEYS:
                if INPUT_SWITCH_KEYS[key] in available_inputs:
                    self._select_input(INPUT_SWITCH_KEYS[key])
            elif self.has_adjustment_keys and key in ADJUSTMENT_KEYS:
                self._apply_adjustment(ADJUSTMENT_KEYS[key])
            else:
                remaining_keys += key
        return remaining_keys

    def _poll_gamepad(self, gamepad: BasicGamepad | ManagedGamepad, reading: Remote | None) -> None:
        gamepad_state = self._gamepad_states[gamepad]
        gamepad_state.apply_reading(reading)
        if gamepad_state.held_buttons & Button.SELECT.value and reading:
            self.commands.damp_robot(f"Select was pressed on the {gamepad.source}")
        gamepad.update_control(is_connected=reading is not None)
        if self.input_type == "gamepad_manager":
            for button in gamepad_state.get_pressed_buttons():
                if button is Button.F1:
                    if self.selected_input != ZMQ_SOURCE:
                        self._select_input(ZMQ_SOURCE)
                    self.keyboard.toggle_stream()
                elif button in MODE_SET_BUTTONS and self.selected_input == ZMQ_SOURCE:
                    self._select_input("gamepad")
        is_always_enabled = gamepad is self.joy and "gamepad" not in INPUT_TYPES[self.input_type]
        if self.selected_input == "gamepad" or is_always_enabled:
            gamepad.poll(gamepad_state)

    def _reset_streams_on_damping(self) -> None:
        is_damping = self.commands.is_damping
        if is_damping and not self._was_damping:
            self.pose_stream.is_enabled = self._should_stream_immediately
            if self.zmq_manager:
                self.zmq_manager.is_streaming = False
        self._was_damping = is_damping

    def poll(self, keys: str | None = None, remote: Remote | None = None, joy: Remote | None = None) -> None:
        """Process one poll. An argument is None if that device has sent nothing since the last poll.

        Args:
            keys: The keys pressed in `sonic teleop`. An empty string is a heartbeat.
            remote: The reading of Unitree's remote.
            joy: The reading from the `joy` topic.
        """
        if keys and DAMP_KEY in keys.lower():
            self.commands.damp_robot("the damping key was pressed")
            keys = None
        self._reset_streams_on_damping()
        if keys or self.keyboard.is_planning or self.keyboard.has_control:
            with self._report_rejection(KEYBOARD_SOURCE):
                remaining_keys = keys and self._handle_global_keys(keys)
                self.keyboard.poll(remaining_keys, self.key_layout)
        for gamepad, reading in ((self.remote, remote), (self.joy, joy)):
            if reading or gamepad.is_planning or gamepad.has_control:
                with self._report_rejection(gamepad.source):
                    self._poll_gamepad(gamepad, reading)
        if self.zmq_manager:
            self.zmq_manager.poll()
        if self.selected_input == ROS2_SOURCE:
            self.goal_input.poll()

    def _record_message_age(self, message: ZmqMessage) -> None:
        if self.is_sender_local:
            created_at = message.read_scalar("timestamp_monotonic", 0.0)
            if created_at > 0:
                self.commands.record_message_age("zmq sender", time.monotonic() - created_at)

    def _is_topic_enabled(self, topic: str) -> bool:
        return {
            "pose": self.pose_stream.is_enabled,
            "planner": self.zmq_manager is not None and not self.zmq_manager.is_streaming,
            "command": True,
        }[topic]

    def receive_zmq_message(self, topic: str, body: bytes | memoryview, *, sender: Hashable = None) -> None:
        """Process one ZMQ message.

        Args:
            topic: "pose", "planner" or "command".
            body: The message without its topic.
            sender: Identifies the publisher. None is a Python caller.
        """
        if not self._is_topic_enabled(topic):
            return
        with self._report_rejection(f"zmq {topic}", counts_as_drop=True), np.errstate(all="ignore"):
            message = ZmqMessage(body)
            if topic == "command" and message.read_array("stop", "fiu").any():
                self.commands.damp_robot("stop was sent on ZMQ's command topic")
                return
            message.validate_length()
            if topic == "pose":
                self._record_message_age(message)
                self.pose_stream.receive_pose(message, sender)
            elif self.zmq_manager and topic == "command":
                self.zmq_manager.receive_command(message)
            elif self.zmq_manager:
                self.zmq_manager.receive_planner_message(message, sender)

    def receive_goal(self, data: bytes, *, sender: Hashable = None) -> None:
        """Process one msgpack message of upstream's ROS topic. `sender` identifies its publisher."""
        with self._report_rejection(ROS2_SOURCE, counts_as_drop=True), np.errstate(all="ignore"):
            self.goal_input.receive_goal(data, sender, is_selected=self.selected_input == ROS2_SOURCE)
