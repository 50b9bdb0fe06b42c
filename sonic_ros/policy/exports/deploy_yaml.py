"""Reads Unitree's `deploy.yaml`."""

from pathlib import Path
from typing import Any

import yaml

from sonic_ros.errors import InputError
from sonic_ros.files import read_yaml
from sonic_ros.planning.velocity_limits import VelocityRange
from sonic_ros.policy.exports.metadata import (
    JOINT_FIELD_KEYS,
    TERM_ALIASES,
    TERM_LIST_KEYS,
    ExportMetadata,
    NumericField,
    parse_motor_indices,
    parse_numeric_field,
    parse_velocity_range,
    validate_control_period,
)
from sonic_ros.policy.yaml_keys import ANY_KEY, KeySchema, find_ignored_keys
from sonic_ros.robot.joints import CONTROL_PERIOD, NAMES, NUM_JOINTS

OVERRIDE_KEY = "override_metadata"
_TERM_OPTION_KEYS = ("scale", "clip", "history_length", "period")
# It includes the keys that Unitree's exporter writes and that have no effect on deployment.
_SCHEMA: KeySchema = {
    **dict.fromkeys(("joint_ids_map", "step_dt", "stiffness", "damping", "default_joint_pos", OVERRIDE_KEY)),
    "commands": {
        "base_velocity": {"ranges": dict.fromkeys(("lin_vel_x", "lin_vel_y", "ang_vel_z", "heading"))}
    },
    "actions": {ANY_KEY: dict.fromkeys(("scale", "offset", "clip", "joint_names", "joint_ids"))},
    "observations": {
        ANY_KEY: {
            **dict.fromkeys(_TERM_OPTION_KEYS),
            "params": dict.fromkeys((*_TERM_OPTION_KEYS, "command_name", "action_name", "asset_cfg")),
        }
    },
}


class _DeployYamlLoader(yaml.SafeLoader):
    """Reads the Python slices and tuples that Unitree's exporter writes as lists, without executing code."""


def _construct_list(loader: Any, node: Any) -> Any:
    return loader.construct_sequence(node)


_DeployYamlLoader.add_constructor("tag:yaml.org,2002:python/tuple", _construct_list)
_DeployYamlLoader.add_constructor("tag:yaml.org,2002:python/object/apply:builtins.slice", _construct_list)


def _require_mapping(path: Path, value: Any, label: str) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise InputError(
            f"{path}: {label} must be a mapping of `key: value` lines. Compare it with Unitree's deploy.yaml."
        )
    return value or {}


def _parse_yaml_terms(path: Path, observations: Any) -> dict[str, dict[str, NumericField]]:
    term_options = {}
    for name, entry in _require_mapping(path, observations, "`observations`").items():
        if name in ("use_gym_history", "scale_first"):
            if entry:
                raise InputError(
                    f"{path}: `{name}` is not supported. Use a policy whose terms are clipped, then scaled, "
                    "then stacked term by term, as in mjlab and Isaac Lab."
                )
            continue
        entry = _require_mapping(path, entry, f"`{name}`")
        options = {**_require_mapping(path, entry.get("params"), f"`params` of {name}"), **entry}
        term_options[TERM_ALIASES.get(name, str(name))] = {
            key: parse_numeric_field(options[key], f"{path}: `{key}` of {name}")
            for key in _TERM_OPTION_KEYS
            if options.get(key) is not None
        }
    return term_options


def _parse_velocity_ranges(path: Path, commands: Any) -> list[VelocityRange]:
    commands = _require_mapping(path, commands, "`commands`")
    command = _require_mapping(path, commands.get("base_velocity"), "`base_velocity`")
    ranges = _require_mapping(path, command.get("ranges"), "`ranges`")
    velocity_range = parse_velocity_range(ranges, "ang_vel_z", str(path))
    return [velocity_range] if velocity_range else []


def read_deploy_yaml(path: Path) -> ExportMetadata:
    """Read Unitree's deploy.yaml. Absent keys are omitted from the result.

    Raises:
        InputError: The file is missing or malformed, or describes an unsupported policy.
    """
    document = read_yaml(path, "the policy's deploy.yaml", "Check the path.", _DeployYamlLoader)
    document = _require_mapping(path, document, "the file")
    validate_control_period(
        parse_numeric_field(document.get("step_dt", CONTROL_PERIOD), f"{path}: `step_dt`")
    )
    overrides_metadata = document.get(OVERRIDE_KEY, False)
    if not isinstance(overrides_metadata, bool):
        raise InputError(f"{path}: `{OVERRIDE_KEY}` is {overrides_metadata!r:.60}; expected true or false.")
    actions = _require_mapping(path, document.get("actions"), "`actions`")
    unsupported_actions = set(actions) - {"JointPositionAction"}
    if unsupported_actions:
        raise InputError(
            f"{path}: it has the actions {unsupported_actions}. Use a policy with only JointPositionAction."
        )
    action = _require_mapping(path, actions.get("JointPositionAction"), "`JointPositionAction`")
    if action.get("joint_ids") not in (None, [None] * 3, list(range(NUM_JOINTS))):
        raise InputError(
            f"{path}: `joint_ids` selects a subset of the joints. Use a policy that drives all 29."
        )
    term_options = _parse_yaml_terms(path, document.get(TERM_LIST_KEYS.yaml_key))
    joint_fields = {}
    for name, keys in JOINT_FIELD_KEYS.items():
        section = action if "." in keys.yaml_key else document
        value = section.get(keys.yaml_key.rpartition(".")[2])
        if value is not None:
            joint_fields[name] = parse_numeric_field(value, f"{path}: `{keys.yaml_key}`")
    motor_field = joint_fields.get("motor_indices")
    if motor_field:
        names_by_index = dict(enumerate(NAMES))
        joint_names = [names_by_index.get(index, f"motor {index:g}") for index in motor_field.values.tolist()]
        parse_motor_indices(joint_names, motor_field.source)  # raises unless these are the G1's joints
    return ExportMetadata(
        joint_fields=joint_fields,
        term_options=term_options,
        term_list_source=str(path),
        velocity_ranges=_parse_velocity_ranges(path, document.get("commands")),
        overrides_metadata=overrides_metadata,
        issues=list(find_ignored_keys(path, _SCHEMA)),
    )
