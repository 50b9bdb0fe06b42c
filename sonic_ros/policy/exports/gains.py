"""Plausibility checks of an export's PD gains."""

import math

from sonic_ros.errors import InputError
from sonic_ros.policy.exports.metadata import GAIN_NAMES, NumericField
from sonic_ros.policy.issues import ModelIssue
from sonic_ros.robot.joints import NAMES, NUM_JOINTS

GAIN_TOLERANCE = 0.02  # relative
_LEFT_RIGHT_INDICES = [
    (index, NAMES.index(name.replace("left_", "right_")))
    for index, name in enumerate(NAMES)
    if name.startswith("left_")
]


def are_gains_placeholders(joint_fields: dict[str, NumericField]) -> bool:
    """Return whether every kp is 1 and every kd is 0, which mjlab writes if the actuators are torque motors."""
    if not joint_fields.keys() >= set(GAIN_NAMES):
        return False
    return bool((joint_fields["kp"].values == 1).all() and not joint_fields["kd"].values.any())


def validate_gains(joint_fields: dict[str, NumericField]) -> None:
    """Raise `InputError` unless kp and kd each have 29 non-negative values that are not all zero."""
    if are_gains_placeholders(joint_fields):
        raise InputError(
            f"{joint_fields['kp'].source} is 1 and the damping is 0 for every joint, so they are placeholders. "
            "Set both `stiffness` and `damping` to the gains of training, in a deploy.yaml beside the policy."
        )
    for gain_name in GAIN_NAMES:
        gain_field = joint_fields[gain_name]
        if gain_field.require_size(NUM_JOINTS).min() < 0 or not gain_field.values.any():
            raise InputError(f"{gain_field.source} is negative, or all zero. Set the gains used in training.")


def find_asymmetric_gains(joint_fields: dict[str, NumericField]) -> list[ModelIssue]:
    """Return an error for each of kp and kd that differs between a left joint and the right one.

    The G1's motors are symmetric, so such gains are almost certainly in another order than the joints.
    """
    issues = []
    for gain_name in GAIN_NAMES:
        gain_field = joint_fields[gain_name]
        gains = gain_field.values
        differences = [
            f"{NAMES[left_index].removeprefix('left_')} {gains[left_index]:g} and {gains[right_index]:g}"
            for left_index, right_index in _LEFT_RIGHT_INDICES
            if not math.isclose(gains[left_index], gains[right_index], rel_tol=GAIN_TOLERANCE)
        ]
        if differences:
            message = (
                f"{gain_field.source}: the left and right gains differ, so {gain_name} is probably in another "
                f"order than the joints: {', '.join(differences)}. Export the policy again, or set `stiffness` "
                "and `damping` in motor order, with `override_metadata: true`, in a deploy.yaml beside it."
            )
            issues.append(ModelIssue(message, is_error=True))
    return issues
