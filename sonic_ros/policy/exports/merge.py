"""Combines an export's ONNX metadata with its deploy.yaml, and reports where they disagree."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.policy.exports.deploy_yaml import OVERRIDE_KEY
from sonic_ros.policy.exports.gains import GAIN_TOLERANCE, are_gains_placeholders
from sonic_ros.policy.exports.metadata import GAIN_NAMES, ExportMetadata, NumericField
from sonic_ros.policy.issues import ModelIssue
from sonic_ros.robot.joints import NAMES

# Unitree's files round gains to one decimal, and other values to two.
_GAIN_ROUNDING_ERROR = 0.051
_VALUE_ROUNDING_ERROR = 0.011
# The joint and the two scales. The deploy.yaml of Unitree's stock velocity policy has this typo.
_UNITREE_SCALE_TYPO = ("waist_yaw_joint", 0.35, 0.548)


def _broadcast_values(name: str, numeric_field: NumericField, size: int) -> Floats:
    values = np.maximum(numeric_field.values, 1) if name == "history_length" else numeric_field.values
    return np.resize(values, size) if values.size == 1 else values


def _describe_difference(
    name: str, yaml_field: NumericField, onnx_field: NumericField, joint_names: Sequence[str]
) -> str:
    """Return how two values of `name` differ by more than rounding, or "". `joint_names` label the elements."""
    size = max(yaml_field.values.size, onnx_field.values.size)
    yaml_values = _broadcast_values(name, yaml_field, size)
    onnx_values = _broadcast_values(name, onnx_field, size)
    if yaml_values.size != onnx_values.size:
        return f"{yaml_field.source} has {yaml_values.size} values, and {onnx_field.source} has {onnx_values.size}"
    rounding_error = _GAIN_ROUNDING_ERROR if name in GAIN_NAMES else _VALUE_ROUNDING_ERROR * bool(joint_names)
    labels = joint_names if len(joint_names) == size else ["the value"] * size
    is_close = np.isclose(yaml_values, onnx_values, rtol=GAIN_TOLERANCE, atol=rounding_error)
    differences = list(itertools.compress(zip(labels, yaml_values, onnx_values, strict=True), ~is_close))
    if not differences or differences == [_UNITREE_SCALE_TYPO]:
        return ""
    # The largest difference. Among equal ones, a knee is the most recognisable.
    label, yaml_value, onnx_value = max(
        differences, key=lambda difference: (abs(difference[1] - difference[2]), "knee" in difference[0])
    )
    subject = f"{label} {name}" if label in joint_names else label
    count_text = f" ({len(differences)} of {size} values differ)" if len(differences) > 1 else ""
    return f"{subject} is {yaml_value:g} in {yaml_field.source}, and {onnx_value:g} in {onnx_field.source}{count_text}"


class _FieldMerger:
    """Selects each field from one of the two files, and collects an issue for each value that is ignored."""

    def __init__(self, overrides_metadata: bool) -> None:
        self.issues: list[ModelIssue] = []
        self._overrides_metadata = overrides_metadata

    def select_field(
        self, name: str, yaml_field: NumericField, onnx_field: NumericField, joint_names: Sequence[str] = ()
    ) -> NumericField:
        if self._overrides_metadata or onnx_field.is_assumed:
            return yaml_field
        difference = _describe_difference(name, yaml_field, onnx_field, joint_names)
        if difference:
            message = (
                f"{difference}. The ONNX metadata is used. To keep it, remove the key from the YAML file; "
                f"to use the YAML file's values, add `{OVERRIDE_KEY}: true` to it."
            )
            self.issues.append(ModelIssue(message, is_error=name in GAIN_NAMES))
        return onnx_field

    def merge_joint_fields(
        self, yaml_fields: dict[str, NumericField], onnx_fields: dict[str, NumericField]
    ) -> dict[str, NumericField]:
        fields = yaml_fields | onnx_fields
        motor_indices = fields["motor_indices"].values if "motor_indices" in fields else range(len(NAMES))
        policy_joint_names = [NAMES[int(index)] for index in motor_indices]
        has_placeholders = are_gains_placeholders(onnx_fields) and yaml_fields.keys() >= set(GAIN_NAMES)
        for name, yaml_field in yaml_fields.items():
            if name in GAIN_NAMES and has_placeholders:
                fields[name] = yaml_field
            elif name == "offset" and "default_pose" in onnx_fields:  # usually its rounded copy
                offset = self.select_field(name, yaml_field, onnx_fields["default_pose"], policy_joint_names)
                if offset is not yaml_field:
                    del fields[name]
            elif name in onnx_fields:
                joint_names = NAMES if name in GAIN_NAMES else policy_joint_names
                fields[name] = self.select_field(name, yaml_field, onnx_fields[name], joint_names)
        return fields

    def merge_term_options(
        self, yaml_options: dict[str, NumericField], onnx_options: dict[str, NumericField]
    ) -> dict[str, NumericField]:
        return onnx_options | {
            name: self.select_field(name, option, onnx_options[name]) if name in onnx_options else option
            for name, option in yaml_options.items()
        }


def merge_metadata(
    onnx_metadata: ExportMetadata, yaml_metadata: ExportMetadata, yaml_path: Path
) -> ExportMetadata:
    """Add deploy.yaml's fields to the ONNX metadata, which takes precedence since deploy.yaml rounds its numbers.

    deploy.yaml takes precedence over assumed values and placeholder gains, and with `override_metadata` over all.

    Raises:
        InputError: The two differ in their terms or in the joint order.
    """
    onnx_terms = onnx_metadata.term_options
    yaml_terms = yaml_metadata.term_options
    differences = [name for name in yaml_terms if name not in onnx_terms]
    term_metadata = onnx_metadata
    if not onnx_terms or (differences and onnx_metadata.are_terms_assumed):
        term_metadata = yaml_metadata
        onnx_terms = {name: {} for name in yaml_terms}
        differences = []
    onnx_motors = onnx_metadata.joint_fields.get("motor_indices")
    yaml_motors = yaml_metadata.joint_fields.get("motor_indices")
    if onnx_motors and yaml_motors and not np.array_equal(onnx_motors.values, yaml_motors.values):
        differences.append("the joint order")
    if differences:
        raise InputError(
            f"{yaml_path}: it belongs to another policy, as it differs from the ONNX metadata in "
            f"{', '.join(differences)}. Replace it with this policy's own, or remove it."
        )
    merger = _FieldMerger(yaml_metadata.overrides_metadata)
    joint_fields = merger.merge_joint_fields(yaml_metadata.joint_fields, onnx_metadata.joint_fields)
    term_options = {
        name: merger.merge_term_options(yaml_terms.get(name, {}), options)
        for name, options in onnx_terms.items()
    }
    return dataclasses.replace(
        onnx_metadata,
        joint_fields=joint_fields,
        term_options=term_options,
        term_list_source=term_metadata.term_list_source,
        are_terms_assumed=term_metadata.are_terms_assumed,
        velocity_ranges=onnx_metadata.velocity_ranges + yaml_metadata.velocity_ranges,
        issues=onnx_metadata.issues + yaml_metadata.issues + merger.issues,
    )
