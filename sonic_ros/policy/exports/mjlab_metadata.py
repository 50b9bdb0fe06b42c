"""Reads the ONNX metadata of mjlab and BeyondMimic, in which a list is joined by commas."""

from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.policy.exports.metadata import (
    DEFAULT_ANCHOR_LINK,
    GAIN_NAMES,
    JOINT_FIELD_KEYS,
    TERM_ALIASES,
    TERM_LIST_KEYS,
    ExportMetadata,
    NumericField,
    parse_motor_indices,
    parse_numeric_field,
    sort_gains,
)

_TERM_NAMES_BY_COMMAND = {
    "twist": "velocity_commands",
    "base_velocity": "velocity_commands",
    "motion": "motion_command",
}
_TERM_OPTIONS_BY_KEY = {
    "observation_terms_scale": "scale",
    "observation_terms_clip": "clip",
    "observation_terms_history_length": "history_length",
    "observation_terms_flatten_history_dim": "flatten",
    "observation_history_lengths": "history_length",  # BeyondMimic's
}


def _get_list(metadata: dict[str, str], key: str) -> list[str]:
    text = metadata.get(key, "")
    return [item.strip() for item in text.split(",")] if text.strip() else []


def _parse_term_names(path: Path, metadata: dict[str, str]) -> list[str]:
    term_names = [TERM_ALIASES.get(name, name) for name in _get_list(metadata, TERM_LIST_KEYS.onnx_key)]
    command_names = _get_list(metadata, "command_names")
    if "command" in term_names:
        if len(command_names) != 1 or command_names[0] not in _TERM_NAMES_BY_COMMAND:
            raise InputError(
                f"{path}: it observes a command, and its `command_names` are {command_names}. "
                "Use a policy with one command, `twist` or `motion`."
            )
        term_names[term_names.index("command")] = _TERM_NAMES_BY_COMMAND[command_names[0]]
    return term_names


def parse_mjlab_metadata(path: Path, metadata: dict[str, str]) -> ExportMetadata:
    """Parse the ONNX `metadata` of the export at `path`. Absent keys are omitted from the result.

    Raises:
        InputError: A value is malformed, or describes an unsupported policy.
    """
    term_names = _parse_term_names(path, metadata)
    joint_fields = {}
    for name, keys in JOINT_FIELD_KEYS.items():
        items = _get_list(metadata, keys.onnx_key)
        if items:
            parse_field = parse_motor_indices if name == "motor_indices" else parse_numeric_field
            joint_fields[name] = parse_field(items, f"{path}: `{keys.onnx_key}`")
    action_mode = metadata.get("action_mode")
    if action_mode:
        raise InputError(
            f"{path}: its `action_mode` is {action_mode}. Only targets of the form default pose + scale * action "
            "are supported. Export a policy trained with mjlab's joint position action."
        )
    if "motor_indices" in joint_fields:
        sort_gains(joint_fields)
    elif joint_fields.keys() & GAIN_NAMES:
        raise InputError(f"{path}: it has gains but no `joint_names` to order them. Export it again.")
    term_options: dict[str, dict[str, NumericField]] = {name: {} for name in term_names}
    for key, option_name in _TERM_OPTIONS_BY_KEY.items():
        items = _get_list(metadata, key)
        if not items:
            continue
        if len(items) != len(term_names):
            raise InputError(
                f"{path}: `{key}` has {len(items)} entries for {len(term_names)} terms. Export it again."
            )
        for name, item in zip(term_names, items, strict=True):
            term_options[name][option_name] = parse_numeric_field(
                item.split(";"), f"{path}: `{key}` of {name}"
            )
    return ExportMetadata(
        joint_fields=joint_fields,
        term_options=term_options,
        term_list_source=str(path),
        anchor_link=metadata.get("anchor_body_name", DEFAULT_ANCHOR_LINK).rpartition("/")[2],
    )
