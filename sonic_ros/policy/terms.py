"""Observation terms. A name is a family, with an optional window: `<family>_<N>frame_step<S>`.

Reference families look ahead from the cursor. Robot families look back, and then take the prefix `his_`.
"""

import re
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.motion.points import FIVE_POINTS, Points
from sonic_ros.policy.extensions import list_extension_names, load_extension_family
from sonic_ros.policy.family import Family, ObservationContext, Term
from sonic_ros.policy.history import HISTORY_COLUMNS
from sonic_ros.robot.joints import NUM_JOINTS, POLICY_LEGS, POLICY_WRISTS
from sonic_ros.robot.rotations import (
    Quat,
    compute_heading_quat,
    conjugate_quat,
    multiply_quats,
    quat_to_matrix,
)

TOKEN_TERM_NAME = "token_state"
MAX_WINDOW_FRAMES = 1000  # from a window's first frame to its last: 20 s


def _read_joint_pos(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
    return context.reference.joint_pos(frame_count, step)


def _read_joint_vel(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
    return context.reference.joint_vel(frame_count, step)


def _create_joint_subset_family(array_name: str, joint_indices: Any) -> Family:
    def read_subset(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
        values = getattr(context.reference, array_name)(frame_count, step, override=False)
        subset: ArrayLike = values[:, joint_indices]
        return subset

    return Family((len(joint_indices),), read_subset, (array_name,))


def _create_array_family(array_name: str, shape: tuple[int, ...], columns: Any = slice(None)) -> Family:
    """Create a family that reads `columns` of a motion array, with each frame flattened."""

    def read_columns(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
        reference = context.reference
        values = getattr(reference.motion, array_name)[reference.get_window_indices(frame_count, step)]
        selected_values: ArrayLike = values.reshape(len(values), -1)[:, columns]
        return selected_values

    return Family(shape, read_columns, (array_name,))


def _list_xyz_columns(*joint_indices: int) -> list[int]:
    return [3 * joint_index + axis for joint_index in joint_indices for axis in range(3)]


def _create_anchor_family(get_frame_quat: Callable[[ObservationContext], Quat]) -> Family:
    def read_axes(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
        return context.reference.compute_root_axes(get_frame_quat(context), frame_count, step)

    return Family((3, 2), read_axes, limits_stream_playback=False)


def _create_unwindowed_family(
    shape: tuple[int, ...], read_value: Callable[[ObservationContext], ArrayLike]
) -> Family:
    return Family(
        shape,
        lambda context, _frame_count, _step: read_value(context),
        is_windowed=False,
        limits_stream_playback=False,
    )


def _create_history_family(column_name: str) -> Family:
    def read_history(context: ObservationContext, frame_count: int, step: int) -> ArrayLike:
        return context.history.get_window(column_name, frame_count, step)

    columns = HISTORY_COLUMNS[column_name]
    return Family((columns.stop - columns.start,), read_history, limits_stream_playback=False)


def _compute_reference_heading(context: ObservationContext) -> Quat:
    return compute_heading_quat(context.reference.compute_root_quat())


def _compute_heading_difference(context: ObservationContext) -> ArrayLike:
    world_to_robot = conjugate_quat(compute_heading_quat(context.base_quat))
    return quat_to_matrix(multiply_quats(world_to_robot, _compute_reference_heading(context)))[:, :2]


def _compute_five_points(context: ObservationContext) -> Points:
    return FIVE_POINTS.compute_points(context.reference.motion, context.reference.cursor)


_ANCHOR_FAMILIES = {  # by name suffix
    "": _create_anchor_family(lambda context: context.base_quat),
    "_heading": _create_anchor_family(lambda context: compute_heading_quat(context.base_quat)),
    "_refheading": _create_anchor_family(_compute_reference_heading),
}
_THREE_POINT_POSITIONS = _create_unwindowed_family(
    (3, 3), lambda context: context.reference.compute_points().position
)

FAMILIES: dict[str, Family] = {
    "motion_joint_positions": Family((NUM_JOINTS,), _read_joint_pos, ("joint_pos",)),
    "motion_joint_velocities": Family((NUM_JOINTS,), _read_joint_vel, ("joint_vel",)),
    "motion_joint_positions_lowerbody": _create_joint_subset_family("joint_pos", POLICY_LEGS),
    "motion_joint_velocities_lowerbody": _create_joint_subset_family("joint_vel", POLICY_LEGS),
    "motion_joint_positions_wrists": _create_joint_subset_family("joint_pos", POLICY_WRISTS),
    "motion_joint_velocities_wrists": _create_joint_subset_family("joint_vel", POLICY_WRISTS),
    "motion_root_z_position": _create_array_family("body_pos", (1,), slice(2, 3)),
    "smpl_root_z": _create_array_family("body_pos", (1,), slice(2, 3)),
    **{f"motion_anchor_orientation{suffix}": family for suffix, family in _ANCHOR_FAMILIES.items()},
    **{f"smpl_anchor_orientation{suffix}": family for suffix, family in _ANCHOR_FAMILIES.items()},
    "heading_diff_robot_ref": _create_unwindowed_family((3, 2), _compute_heading_difference),
    "smpl_joints": _create_array_family("smpl_joints", (72,)),
    "smpl_joints_lower": _create_array_family(
        "smpl_joints", (27,), _list_xyz_columns(0, 1, 2, 4, 5, 7, 8, 10, 11)
    ),
    "smpl_pose": _create_array_family("smpl_pose", (63,)),
    "smpl_elbow_wrist_poses": _create_array_family("smpl_pose", (12,), _list_xyz_columns(17, 18, 19, 20)),
    "vr_3point_local_target": _THREE_POINT_POSITIONS,
    "vr_3point_local_target_compliant": _THREE_POINT_POSITIONS,
    "vr_3point_local_orn_target": _create_unwindowed_family(
        (3, 4), lambda context: context.reference.compute_points().orientation
    ),
    "vr_3point_compliance": _create_unwindowed_family((3,), lambda context: context.reference.compliance),
    "vr_5point_local_target": _create_unwindowed_family(
        (5, 3), lambda context: _compute_five_points(context).position
    ),
    "vr_5point_local_orn_target": _create_unwindowed_family(
        (5, 4), lambda context: _compute_five_points(context).orientation
    ),
    # The mode's ID followed by zeros, not one-hot.
    "encoder_mode": _create_unwindowed_family(
        (3,), lambda context: (context.reference.motion.encoder_mode, 0, 0)
    ),
    "encoder_mode_4": _create_unwindowed_family(
        (4,), lambda context: (context.reference.motion.encoder_mode, 0, 0, 0)
    ),
}

_JOINT_WINDOW_SUFFIX = "_10frame_step5"
_SMPL_WINDOW_SUFFIX = "_10frame_step1"
# The names of the encoder's inputs in SONIC's training code, each with its families and the released window.
TRAINING_NAMES: dict[str, tuple[tuple[str, ...], str]] = {
    "encoder_index": (("encoder_mode_4",), ""),
    "command_multi_future_nonflat": (
        ("motion_joint_positions", "motion_joint_velocities"),
        _JOINT_WINDOW_SUFFIX,
    ),
    "command_multi_future_lower_body": (
        ("motion_joint_positions_lowerbody", "motion_joint_velocities_lowerbody"),
        _JOINT_WINDOW_SUFFIX,
    ),
    "command_z": (("motion_root_z_position",), ""),
    "command_z_multi_future_nonflat": (("motion_root_z_position",), _JOINT_WINDOW_SUFFIX),
    "motion_anchor_ori_b": (("motion_anchor_orientation",), ""),
    "motion_anchor_ori_b_mf_nonflat": (("motion_anchor_orientation",), _JOINT_WINDOW_SUFFIX),
    "motion_anchor_ori_heading": (("motion_anchor_orientation_heading",), ""),
    "motion_anchor_ori_heading_mf_nonflat": (("motion_anchor_orientation_heading",), _JOINT_WINDOW_SUFFIX),
    "smpl_joints_multi_future_local_nonflat": (("smpl_joints",), _SMPL_WINDOW_SUFFIX),
    "smpl_root_ori_b_multi_future": (("smpl_anchor_orientation",), _SMPL_WINDOW_SUFFIX),
    "smpl_root_ori_heading_multi_future": (("smpl_anchor_orientation_heading",), _SMPL_WINDOW_SUFFIX),
    "joint_pos_multi_future_wrist_for_smpl": (("motion_joint_positions_wrists",), _SMPL_WINDOW_SUFFIX),
}
_WINDOWED_NAME_PATTERN = re.compile(r"(.+)_(\d{1,9})frame_step(\d{1,9})")


def expand_training_name(name: str) -> list[str]:
    """Translate a name from SONIC's training code to term names. Any other name is returned unchanged.

    A window suffix in `name` replaces the released window.
    """
    match = _WINDOWED_NAME_PATTERN.fullmatch(name)
    base_name = match[1] if match else name
    family_names, default_window = TRAINING_NAMES.get(base_name, ((base_name,), ""))
    window = name.removeprefix(base_name) or default_window
    return [family_name + window for family_name in family_names]


def _list_known_names(window: str) -> list[str]:
    """Return every valid term name, with the suffix `window` where the family takes one."""
    names = [name + window if family.is_windowed else name for name, family in FAMILIES.items()]
    names += [f"his_{name}{window}" if window else name for name in HISTORY_COLUMNS]
    return [*names, *TRAINING_NAMES, *list_extension_names()]


def parse_term(name: str) -> Term:
    """Create the built-in or user-registered term that `name` denotes.

    Raises:
        InputError: The family is unknown, or the window is invalid.
    """
    match = _WINDOWED_NAME_PATTERN.fullmatch(name)
    base_name = match[1] if match else name
    frame_count = int(match[2]) if match else 1
    step = int(match[3]) if match else 1
    has_window = match is not None
    column_name = base_name.removeprefix("his_")
    if column_name in HISTORY_COLUMNS and base_name.startswith("his_") == has_window:
        term = Term(name, _create_history_family(column_name), frame_count, step, history_column=column_name)
    else:
        family = FAMILIES.get(base_name) or load_extension_family(base_name)
        if family is None or (has_window and not family.is_windowed):
            known_names = _list_known_names(window=name.removeprefix(base_name))
            raise InputError(f"the observation {name} is unknown. {format_suggestion(name, known_names)}")
        term = Term(name, family, frame_count, step)
    if frame_count < 1 or step < 1 or term.span > MAX_WINDOW_FRAMES:
        raise InputError(f"the window of {name} must span 1 to {MAX_WINDOW_FRAMES} frames. Correct its name.")
    return term
