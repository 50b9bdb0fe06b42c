"""The properties of an export, independent of the file and the format that they were read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.planning.velocity_limits import VelocityRange
from sonic_ros.policy.issues import ModelIssue
from sonic_ros.robot.joints import CONTROL_PERIOD, NAMES, NUM_JOINTS

DEFAULT_ANCHOR_LINK = "torso_link"  # the only one that Unitree's and holosoma's controllers support
GAIN_NAMES = ("kp", "kd")
# deploy.yaml's names for mjlab's terms, whose own `command` is one of the first two.
TERM_ALIASES = {
    "keyboard_velocity_commands": "velocity_commands",
    "gait_phase": "phase",
    "joint_pos_rel": "joint_pos",
    "joint_vel_rel": "joint_vel",
    "last_action": "actions",
}


class FieldKeys(NamedTuple):
    """The keys of one field in the ONNX metadata ("" if it has none) and in deploy.yaml."""

    onnx_key: str
    yaml_key: str


JOINT_FIELD_KEYS = {
    "motor_indices": FieldKeys("joint_names", "joint_ids_map"),
    "kp": FieldKeys("joint_stiffness", "stiffness"),
    "kd": FieldKeys("joint_damping", "damping"),
    "default_pose": FieldKeys("default_joint_pos", "default_joint_pos"),
    "scale": FieldKeys("action_scale", "actions.JointPositionAction.scale"),
    "offset": FieldKeys("", "actions.JointPositionAction.offset"),
    "clip": FieldKeys("", "actions.JointPositionAction.clip"),
}
TERM_LIST_KEYS = FieldKeys("observation_names", "observations")


class NumericField(NamedTuple):
    """The numbers under one key.

    Attributes:
        values: Flattened.
        source: The file and key, for messages.
        is_assumed: No file states the values, which are the producer's defaults.
    """

    values: Floats
    source: str
    is_assumed: bool = False

    def require_size(self, *valid_sizes: int, allow_infinite: bool = False) -> Floats:
        """Return the values.

        Raises:
            InputError: Their count is not in `valid_sizes`, or one is NaN, or infinite without `allow_infinite`.
        """
        if self.values.size not in valid_sizes:
            raise InputError(
                f"{self.source} has {self.values.size} values; expected {' or '.join(map(str, valid_sizes))}. "
                "Correct it; numbers take decimal points, not commas."
            )
        if np.isnan(self.values).any() or (np.isinf(self.values).any() and not allow_infinite):
            raise InputError(f"{self.source} contains a value that is not finite. Correct it.")
        return self.values


@dataclass(kw_only=True)
class ExportMetadata:
    """The properties of an export.

    Attributes:
        joint_fields: By the names in `JOINT_FIELD_KEYS`. The gains are in hardware order, and the other
            fields in the policy's joint order.
        term_options: Each term's options, in the order of the network's input.
        term_list_source: The file that lists the terms, for messages.
        are_terms_assumed: No file lists the terms, which are the producer's defaults.
        fills_history_with_zeros: A term's history is initially zero, instead of its first value.
        anchor_link: The link whose pose a tracking policy compares with the reference's.
        velocity_ranges: Each training range of the velocity command that a file states.
        overrides_metadata: These values replace those of the ONNX metadata.
        issues: The values that were ignored.
    """

    joint_fields: dict[str, NumericField] = field(default_factory=dict)
    term_options: dict[str, dict[str, NumericField]] = field(default_factory=dict)
    term_list_source: str = ""
    are_terms_assumed: bool = False
    fills_history_with_zeros: bool = False
    anchor_link: str = DEFAULT_ANCHOR_LINK
    velocity_ranges: list[VelocityRange] = field(default_factory=list)
    overrides_metadata: bool = False
    issues: list[ModelIssue] = field(default_factory=list)


def parse_numeric_field(values: Any, source: str) -> NumericField:
    """Flatten `values`, a number or nested lists of numbers. Raise `InputError` for anything else."""
    try:
        return NumericField(np.array(values, float).ravel(), source)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{source} is {values!r:.60}; expected numbers. Write them with decimal points, "
            "and commas between them."
        ) from None


def parse_motor_indices(joint_names: list[str], source: str) -> NumericField:
    """Return each joint's hardware index. Raise `InputError` unless `joint_names` are the G1's 29."""
    # A scene may add a prefix, as in robot/left_knee_joint.
    joint_names = [name.rpartition("/")[2] for name in joint_names]
    unknown_names = [name for name in joint_names if name not in NAMES]
    missing_names = [name for name in NAMES if name not in joint_names]
    if unknown_names or missing_names or len(joint_names) != NUM_JOINTS:
        raise InputError(
            f"{source} lists {len(joint_names)} joints, so this policy is for another robot. "
            f"The G1 has none of: {', '.join(unknown_names) or '-'}. "
            f"The policy lacks: {', '.join(missing_names) or '-'}. Use a policy for the 29-joint G1."
        )
    return parse_numeric_field([NAMES.index(name) for name in joint_names], source)


def sort_gains(joint_fields: dict[str, NumericField]) -> None:
    """Reorder the gains in `joint_fields`, which must have `motor_indices`, from policy to hardware order."""
    to_hardware = np.argsort(joint_fields["motor_indices"].values)
    for gain_name in joint_fields.keys() & GAIN_NAMES:
        gains = joint_fields[gain_name].require_size(NUM_JOINTS)
        joint_fields[gain_name] = joint_fields[gain_name]._replace(values=gains[to_hardware])


def parse_velocity_range(ranges: Mapping[str, Any], yaw_rate_key: str, source: str) -> VelocityRange | None:
    """Convert the training ranges of a velocity command, or return None if `ranges` is empty.

    Args:
        ranges: [min, max] under `lin_vel_x`, `lin_vel_y` (m/s) and `yaw_rate_key` (rad/s). Each is optional.
        yaw_rate_key: The producer's name for the yaw rate.
        source: The file, for messages.
    """
    if not ranges:
        return None

    def parse_range(key: str) -> Floats:
        range_field = parse_numeric_field(ranges.get(key) or (-np.inf, np.inf), f"{source}: `{key}`")
        return range_field.require_size(2, allow_infinite=True)

    min_x, max_x = parse_range("lin_vel_x")
    min_y, max_y = parse_range("lin_vel_y")
    min_yaw_rate, max_yaw_rate = parse_range(yaw_rate_key)
    bounds = (max_x, -min_x, min(max_y, -min_y), min(max_yaw_rate, -min_yaw_rate))
    return VelocityRange(*(max(0.0, float(bound)) for bound in bounds))


def validate_control_period(period_field: NumericField) -> None:
    """Raise `InputError` unless the policy was trained at the controller's period."""
    period = period_field.require_size(1)[0]
    if abs(period - CONTROL_PERIOD) > 1e-6:
        raise InputError(f"{period_field.source} is {period:g} s. Use a policy trained at 50 Hz (0.02 s).")
