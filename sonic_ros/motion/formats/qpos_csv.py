"""One CSV with the pelvis position, the pelvis quaternion and the joints: in that order, or as its header says.

Unitree's and the LAFAN1 retargeting's files have the quaternion as x y z w, MuJoCo's qpos and upstream's logs
as w x y z. All have the joints in hardware order, and none stores its frame rate.
"""

import logging
import math
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.containers.csv_reader import CsvTable
from sonic_ros.motion.decoding import csv_columns
from sonic_ros.motion.decoding.joint_names import JointColumns, log_ignored_columns
from sonic_ros.motion.decoding.orders import JOINT_COUNTS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.motion.limits import MAX_FPS, MIN_FPS
from sonic_ros.robot.joints import QPOS_SIZE

_POSE_SIZE = 7
_MAX_TIME_JITTER = 0.5  # of a frame

logger = logging.getLogger(__name__)


class _Layout(NamedTuple):
    pose_indices: list[int]
    joint_indices: list[int]
    quat_order: str
    named_joints: JointColumns | None
    time_indices: list[int]


def _create_layout_error(table: CsvTable) -> InputError:
    return InputError(
        f"{table.path}: it has {table.column_count} columns; expected {QPOS_SIZE}: the pelvis position, the pelvis "
        "quaternion and the G1's 29 joints, or 30 with 23 joints. Beside other columns, a header must name them: "
        "root_x, root_y, root_z, root_qw, root_qx, root_qy, root_qz and the joints. Use decimal points; for a "
        "SONIC clip, specify the directory."
    )


def _find_layout(table: CsvTable, fps: float) -> _Layout:
    """Assign the columns by name, and the remaining ones by position."""
    names = csv_columns.normalize_header(table.header)
    named_joints = csv_columns.find_header_joints(table)
    joint_indices = named_joints.column_indices.tolist() if named_joints else []
    position_indices = csv_columns.find_position_columns(names)
    quat_indices = csv_columns.find_quat_columns(names)
    quat_order = "wxyz" if quat_indices else ""
    time_indices = csv_columns.find_time_columns(names)
    counter_indices = time_indices + csv_columns.find_index_columns(names)
    if not names and table.column_count - 1 - _POSE_SIZE in JOINT_COUNTS:
        if not (np.diff(table.read_columns([0], fps)[:, 0]) > 0).all():
            raise _create_layout_error(table)
        logger.warning("%s: its first column is taken to be a frame number or a time.", table.path)
        counter_indices = [0]
    assigned_indices = {*joint_indices, *position_indices, *quat_indices, *counter_indices}
    other_indices = [index for index in range(table.column_count) if index not in assigned_indices]
    if not (position_indices and quat_indices and joint_indices):
        unnamed_joint_count = len(other_indices) - (_POSE_SIZE - len(position_indices) - len(quat_indices))
        if unnamed_joint_count not in ([0] if named_joints else JOINT_COUNTS):
            raise _create_layout_error(table)
        if not position_indices:
            position_indices, _ = csv_columns.sort_unnamed_columns(table, other_indices[:3], "xyz")
            del other_indices[:3]
        if not quat_indices:
            quat_indices, has_axes = csv_columns.sort_unnamed_columns(table, other_indices[:4], "wxyz")
            quat_order = "wxyz" if has_axes else ""
            del other_indices[:4]
        if not joint_indices:
            joint_indices, _ = csv_columns.sort_unnamed_columns(table, other_indices)
    pose_indices = position_indices + quat_indices
    log_ignored_columns(table.path, table.header, pose_indices + joint_indices + counter_indices)
    return _Layout(pose_indices, joint_indices, quat_order, named_joints, time_indices[:1])


def _compute_fps(times: Floats) -> float | None:
    """Return the frame rate of evenly spaced `times` in s, else None."""
    if len(times) < 2 or times[-1] <= times[0]:
        return None
    fps = float((len(times) - 1) / (times[-1] - times[0]))
    if np.abs(np.diff(times) * fps - 1).max() > _MAX_TIME_JITTER or not MIN_FPS < fps <= MAX_FPS:
        return None
    # Times have few decimals, so an integer rate that agrees with them within 1 ms is the exact one.
    return float(round(fps)) if abs((len(times) - 1) / round(fps) - (times[-1] - times[0])) < 1e-3 else fps


def _resolve_fps(table: CsvTable, time_indices: list[int], requested_fps: float | None) -> float:
    stored_fps = None
    if time_indices:
        try:
            stored_fps = _compute_fps(table.read_columns(time_indices, requested_fps or MAX_FPS)[:, 0])
        except InputError:  # dates or clock times; any other fault is reported for the other columns
            stored_fps = None
    fps = requested_fps or stored_fps
    if fps is None:
        cause = (
            "its times are not evenly spaced seconds" if time_indices else "it does not store its frame rate"
        )
        raise InputError(
            f"{table.path}: {cause}. Specify the rate with --fps: Unitree's dances have 60, "
            "LAFAN1 has 30, and SONIC's logs have 50."
        )
    if time_indices and not (stored_fps and math.isclose(stored_fps, fps, rel_tol=0.01)):
        description = f"gives {stored_fps:g} Hz" if stored_fps else "is not in evenly spaced seconds"
        logger.warning("%s: its time column %s; it is read at --fps %g.", table.path, description, fps)
    return fps


def read_clip(table: CsvTable, requested_fps: float | None) -> RawClip:
    """Extract the clip. Its frame rate is `requested_fps`, or else comes from a column `time`.

    Raises:
        InputError: The content is invalid, or the frame rate is unknown.
    """
    layout = _find_layout(table, requested_fps or MAX_FPS) if table.column_count > _POSE_SIZE else None
    if layout is None:
        table.read_columns(
            range(table.column_count), requested_fps or MAX_FPS
        )  # its errors are more specific
        raise _create_layout_error(table)
    fps = _resolve_fps(table, layout.time_indices, requested_fps)
    values = table.read_columns(layout.pose_indices + layout.joint_indices, fps)
    if table.header:
        position_names = csv_columns.normalize_header(
            [table.header[index] for index in layout.pose_indices[:3]]
        )
        values[:, :3] *= list(map(csv_columns.get_position_scale, position_names))
    if layout.named_joints:
        values[:, _POSE_SIZE:] *= layout.named_joints.scales
    return RawClip(
        source=table.path,
        fps=fps,
        root_pos=values[:, :3],
        root_quat=values[:, 3:_POSE_SIZE],
        joint_pos=values[:, _POSE_SIZE:],
        joint_indices=layout.named_joints.joint_indices if layout.named_joints else None,
        quat_order=layout.quat_order,
        default_orders=ColumnOrders(joint="hardware"),
    )
