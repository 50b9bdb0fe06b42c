"""The text that `sonic teleop` displays: the current selection, and the keys that apply to it."""

import numpy as np

from sonic_ros.inputs.input_router import ADJUSTMENT_KEYS, INPUT_SWITCH_KEYS, InputRouter
from sonic_ros.inputs.input_types import HALT_KEY, INPUT_TYPES
from sonic_ros.inputs.keyboard import Keyboard
from sonic_ros.inputs.operator_input import KEYBOARD_SOURCE
from sonic_ros.inputs.zmq_pose import ZMQ_SOURCE
from sonic_ros.planning.modes import MODES
from sonic_ros.robot.joints import NAMES

_KEY_NAMES = {"\n": "Enter", " ": "Space"}
_HOTTEST_MOTOR_COUNT = 3


def _describe_planner_selection(keyboard: Keyboard) -> str:
    description = f"planner: {MODES[keyboard.mode].name}"
    for value, unit in ((keyboard.speed, "m/s"), (keyboard.height, "m high")):
        if value > 0:
            description += f", {value:.1f} {unit}"
    if keyboard.mode == 0:
        description += " (choose a mode by its number)"
    return description


def _describe_selection(router: InputRouter) -> str:
    if router.keyboard.is_planning:
        return _describe_planner_selection(router.keyboard)
    clip = router.commands.get_clip_selection()
    clip_description = f"clip {clip.clip_index + 1} of {clip.clip_count}: {clip.name}"
    if router.key_layout == ZMQ_SOURCE:
        return "streaming is on" if router.pose_stream.is_enabled else f"streaming is off; {clip_description}"
    return clip_description if router.key_layout == KEYBOARD_SOURCE else "the keys do not steer"


def _describe_action(router: InputRouter, action: str) -> str:
    """Return the help text of `action`, which is empty for a number key that selects no mode."""
    if not action.startswith("mode "):
        return action
    mode = router.keyboard.get_numbered_mode(action)
    return MODES[mode].name if mode is not None and router.commands.is_mode_selectable(mode) else ""


def _format_status_lines(router: InputRouter) -> list[str]:
    commands = router.commands
    lines = [f"Input {router.selected_input}; {_describe_selection(router)}"]
    if router.has_adjustment_keys:
        left_compliance, right_compliance, _ = commands.get_compliance()
        lines.append(
            f"Compliance {left_compliance:.1f}, {right_compliance:.1f}; "
            f"hands close to {commands.get_hand_close_ratio():.1f}"
        )
    temperatures = commands.get_motor_temperatures()
    if router.keyboard.shows_temperatures and temperatures is not None:
        max_temperatures = temperatures.max(axis=1)
        joint_indices = np.argsort(-max_temperatures)[:_HOTTEST_MOTOR_COUNT]
        lines.append("Hottest: " + ", ".join(f"{NAMES[i]} {max_temperatures[i]} C" for i in joint_indices))
    return lines


def _format_key_lines(router: InputRouter) -> list[str]:
    descriptions = {HALT_KEY: "halt"}
    for key, action in router.keyboard.get_key_bindings(router.key_layout).items():
        descriptions[key] = _describe_action(router, action)
    available_inputs = INPUT_TYPES[router.input_type]
    if len(available_inputs) > 1:
        descriptions |= {
            key: f"input {name}" for key, name in INPUT_SWITCH_KEYS.items() if name in available_inputs
        }
    if router.has_adjustment_keys:
        descriptions |= {key: adjustment.description for key, adjustment in ADJUSTMENT_KEYS.items()}
    return [
        f"{_KEY_NAMES.get(key, key.upper())}\t{description}"
        for key, description in descriptions.items()
        if description
    ]


def format_key_help(router: InputRouter) -> str:
    """Return status lines, an empty line, and then a line `key<tab>description` for each key."""
    return "\n".join([*_format_status_lines(router), "", *_format_key_lines(router)])
