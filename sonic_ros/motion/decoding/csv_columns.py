"""Assigns the columns of a CSV file to the pelvis pose and the joints, by its header."""

import logging
import re
from collections.abc import Sequence

from sonic_ros.errors import InputError
from sonic_ros.motion.containers.csv_reader import CsvTable
from sonic_ros.motion.decoding.joint_names import JointColumns, find_joint_columns, split_words

_ROOT_PREFIX = r"(?:root|base|pelvis|floatingbase)?(?:joint|link|body)?"
_POSITION_NAME = re.compile(
    _ROOT_PREFIX + r"(?:pos|position|trans|translate|translation|p|t)?(?P<axis>[xyz])(?P<unit>m|cm|mm)?"
)
_QUAT_NAME = re.compile(
    _ROOT_PREFIX + r"(?:(?:quat|quaternion|rot|rotation|ori|orientation)q?|q|r)(?P<axis>[wxyz])"
)
_INDEX_NAME = re.compile(r"(?:frame|step|sample|row|unnamed)?(?:index|idx|id|number|no|0)?")
_TIME_NAME = re.compile(r"(?:time|timestamp|t)(?:s|sec|seconds)?")
_METRES_BY_UNIT = {"cm": 0.01, "mm": 0.001}

logger = logging.getLogger(__name__)


def normalize_header(header: Sequence[str]) -> list[str]:
    """Return the names in lower case, without separators."""
    return ["".join(split_words(name)) for name in header]


def find_header_joints(table: CsvTable, *, are_velocities: bool = False) -> JointColumns | None:
    """Return the joint columns that the header names, or None if it names none.

    Raises:
        InputError: The joint names are invalid, or are in a row that has not as many cells as the data.
    """
    columns = find_joint_columns(table.path, table.header, are_velocities=are_velocities)
    for cells in table.titles if columns is None else ():
        if len(cells) > table.column_count / 2 and find_joint_columns(table.path, cells, are_velocities=True):
            raise InputError(
                f"{table.path}: its header has {len(cells)} names, and its first frame has {table.column_count} "
                "values. Name every column."
            )
    return columns


def _find_axes(names: list[str], pattern: re.Pattern[str], axes: str) -> list[int]:
    """Return the index of each of `axes`, or none unless `pattern` matches exactly one name for each."""
    matches = [(match["axis"], index) for index, match in enumerate(map(pattern.fullmatch, names)) if match]
    return (
        [dict(matches)[axis] for axis in axes] if sorted(axis for axis, _ in matches) == sorted(axes) else []
    )


def find_position_columns(names: list[str]) -> list[int]:
    """Return the indices of the pelvis's x, y and z in the normalised `names`, or none."""
    return _find_axes(names, _POSITION_NAME, "xyz")


def get_position_scale(name: str) -> float:
    """Return the factor that converts the column with the normalised `name` to m."""
    match = _POSITION_NAME.fullmatch(name)
    return _METRES_BY_UNIT.get(match["unit"], 1.0) if match else 1.0


def find_quat_columns(names: list[str]) -> list[int]:
    """Return the indices of the pelvis's quaternion as w x y z in the normalised `names`, or none."""
    return _find_axes(names, _QUAT_NAME, "wxyz")


def find_time_columns(names: list[str]) -> list[int]:
    """Return the indices of the normalised `names` that denote a time in s."""
    return [index for index, name in enumerate(names) if _TIME_NAME.fullmatch(name)]


def find_index_columns(names: list[str]) -> list[int]:
    """Return the indices of the normalised `names` that denote a frame number, or are empty as pandas writes it."""
    return [
        index
        for index, name in enumerate(names)
        if _INDEX_NAME.fullmatch(name) and name != "0" and (name or index == 0)
    ]


def sort_unnamed_columns(
    table: CsvTable, column_indices: list[int], axes: str = ""
) -> tuple[list[int], bool]:
    """Order a group of columns whose names are not recognised, by the axis or the number that each ends in.

    Args:
        table: The file.
        column_indices: The group, in the file's order.
        axes: The expected axes, in the order of the result.

    Returns:
        The ordered indices, and whether they were ordered by `axes`.
    """
    if not table.header:
        return column_indices, False
    names = normalize_header([table.header[index] for index in column_indices])
    last_letters = [name[-1:] for name in names]
    if axes and sorted(last_letters) == sorted(axes):
        return [column_indices[last_letters.index(axis)] for axis in axes], True
    matches = [match for match in map(re.compile(r"(\D*)(\d+)\D*").fullmatch, names) if match]
    if len(matches) == len(names) and len({match[1] for match in matches}) == 1:
        numbers = [int(match[2]) for match in matches]
        return [index for _, index in sorted(zip(numbers, column_indices, strict=True))], False
    logger.warning(
        "%s: the column names %s to %s are not recognised, so these columns are read by position.",
        table.path,
        repr(table.header[column_indices[0]][:60]),
        repr(table.header[column_indices[-1]][:60]),
    )
    return column_indices, False
