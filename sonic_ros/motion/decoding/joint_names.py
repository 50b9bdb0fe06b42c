"""Matches a file's joint names with the G1's, and maps its columns to hardware order."""

import difflib
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.errors import InputError
from sonic_ros.robot.joints import JOINTS, NAMES, NUM_JOINTS

_JOINT_KEYS = [joint.name.replace("_", "") for joint in JOINTS]
# Variants of the G1 lack these.
_OPTIONAL_JOINT_INDICES = {index for index, name in enumerate(NAMES) if re.search("wrist|waist_[rp]", name)}
_DEGREE_WORDS = {"deg", "degree", "degrees", "°"}
_AFFIX_WORDS = {"joint", "dof", "pos", "position", "q", "qpos", "angle", "rad", "radians", *_DEGREE_WORDS}
_OTHER_QUANTITY = re.compile("vel|speed|dq|qd|acc|torque|tau|effort|force|temp|link")
_SIDE_ABBREVIATIONS = {"l": "left", "r": "right"}
_MIN_TYPO_SIMILARITY = 0.9
_MAX_LISTED_NAME_COUNT = 8

logger = logging.getLogger(__name__)


class JointColumns(NamedTuple):
    """The columns of a file that hold the G1's joints.

    Attributes:
        column_indices: (N,) indices of those columns.
        joint_indices: (N,) the hardware index of each.
        scales: (N,) the factor that converts each to rad.
    """

    column_indices: Indices
    joint_indices: Indices
    scales: Floats


def split_words(name: str) -> list[str]:
    """Return the lower-case words and numbers of a name in any case style."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|°", name[:200])]


def format_names(names: Sequence[str]) -> str:
    """Join `names` for a message, abbreviating a long list."""
    omitted_count = len(names) - _MAX_LISTED_NAME_COUNT
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(name[:60] for name in names[:_MAX_LISTED_NAME_COUNT]) + suffix


def _normalize_name(name: str) -> str:
    return "".join(
        _SIDE_ABBREVIATIONS.get(word, word) for word in split_words(name) if word not in _AFFIX_WORDS
    )


def _check_missing_joints(source: object, found_indices: set[int], unmatched_names: list[str]) -> None:
    """Raise unless the joints that were not found are plausibly those that a variant of the G1 lacks."""
    missing_indices = sorted(set(range(NUM_JOINTS)) - found_indices)
    missing_keys = [_JOINT_KEYS[index] for index in missing_indices]
    similar_names = [
        name
        for name in unmatched_names
        if difflib.get_close_matches(_normalize_name(name), missing_keys, cutoff=_MIN_TYPO_SIMILARITY)
    ]
    is_symmetric = "".join(missing_keys).count("left") == "".join(missing_keys).count("right")
    if similar_names or not is_symmetric or not _OPTIONAL_JOINT_INDICES.issuperset(missing_indices):
        hint = (
            f"Correct {format_names(similar_names)}."
            if len(missing_keys) <= 2 * len(similar_names)
            else "Export the clip for the G1."
        )
        raise InputError(
            f"{source}: its joint names are not the G1's 29: they lack "
            f"{format_names([NAMES[index] for index in missing_indices])}. {hint}"
        )


def find_joint_columns(
    source: object, names: Sequence[str], *, are_velocities: bool = False
) -> JointColumns | None:
    """Find the joints in `names`, which may have any order, letter case, prefix and suffix, among other names.

    Args:
        source: Names the file in messages.
        names: The name of each column.
        are_velocities: The columns hold velocities, so that names like `left_knee_vel` match too.

    Returns:
        None if no name is that of a joint.

    Raises:
        InputError: A joint has several columns, or is missing although every G1 has it.
    """
    keys = list(map(_normalize_name, names))
    columns_by_joint = {}
    for joint_index, joint_key in enumerate(_JOINT_KEYS):
        matches = [index for index, key in enumerate(keys) if key == joint_key] or [
            index
            for index, key in enumerate(keys)
            if joint_key in key
            and (are_velocities or not _OTHER_QUANTITY.search(key.replace(joint_key, " ")))
        ]
        if len(matches) > 1:
            raise InputError(
                f"{source}: {NAMES[joint_index]} has several columns: "
                f"{format_names([names[index] for index in matches])}. Remove or rename all but one."
            )
        if matches:
            columns_by_joint[joint_index] = matches[0]
    if not columns_by_joint:
        return None
    column_indices = list(columns_by_joint.values())
    unmatched_names = [name for index, name in enumerate(names) if index not in column_indices]
    _check_missing_joints(source, set(columns_by_joint), unmatched_names)
    if len(set(column_indices)) < len(column_indices):
        raise InputError(f"{source}: a column has the names of several joints. Give each column one name.")
    is_degrees = [not _DEGREE_WORDS.isdisjoint(split_words(names[index])) for index in column_indices]
    return JointColumns(
        np.array(column_indices), np.array(list(columns_by_joint)), np.where(is_degrees, np.pi / 180, 1.0)
    )


def expand_joints(values: Floats, joint_indices: Indices) -> Floats:
    """Convert (T, N) `values`, whose columns have the hardware indices `joint_indices`, to (T, 29) with zeros.

    The result is `values` itself if that is complete and in hardware order.
    """
    if np.array_equal(joint_indices, range(NUM_JOINTS)):
        return values.astype(float, copy=False)
    column_indices = np.full(NUM_JOINTS, -1)
    column_indices[joint_indices] = np.arange(len(joint_indices))
    expanded_values = values.take(column_indices, axis=1).astype(float, copy=False)
    expanded_values[:, column_indices < 0] = 0
    return expanded_values


def log_missing_joints(source: object, joint_indices: Indices) -> None:
    """Log the joints whose hardware indices are not in `joint_indices`, if any."""
    missing_names = [name for index, name in enumerate(NAMES) if index not in joint_indices]
    if missing_names:
        logger.warning(
            "%s: it has %d joints; these stay at 0: %s.",
            source,
            len(joint_indices),
            format_names(missing_names),
        )


def log_ignored_columns(source: object, names: Sequence[str], used_indices: Sequence[int]) -> None:
    """Log the `names` whose indices are not in `used_indices`, if any."""
    ignored_names = [
        name or f"column {index + 1}" for index, name in enumerate(names) if index not in used_indices
    ]
    if ignored_names:
        logger.warning("%s: these columns are ignored: %s.", source, format_names(ignored_names))
