"""The CSV of BONES-SEED and of the SOMA retargeter: centimetres, and Euler and joint angles in degrees."""

import math

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.containers.csv_reader import CsvTable
from sonic_ros.motion.decoding.csv_columns import find_header_joints, find_index_columns, normalize_header
from sonic_ros.motion.decoding.joint_names import log_ignored_columns
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.robot.rotations import multiply_quats

DEFAULT_FPS = 120.0  # of BONES-SEED; the files store none
_MIN_HEIGHT = 3.0  # cm, of the pelvis
_POSE_COLUMNS = [f"root_{quantity}{axis}" for quantity in ("translate", "rotate") for axis in "XYZ"]
_POSE_KEYS = normalize_header(_POSE_COLUMNS)


def _find_pose_columns(table: CsvTable) -> list[list[int]]:
    """Return the matching columns for each of `_POSE_COLUMNS`. A name may be followed by a unit."""
    names = normalize_header(table.header)
    return [[index for index, name in enumerate(names) if name.startswith(key)] for key in _POSE_KEYS]


def matches_table(table: CsvTable) -> bool:
    """Return whether the header has this format's Euler angles."""
    has_quaternion = "rootrotatew" in normalize_header(table.header)
    return any(_find_pose_columns(table)[3:]) and not has_quaternion


def _convert_euler_angles(angles: Floats) -> Floats:
    """Return the (T, 4) quaternions, w x y z, of R = Rz Ry Rx, for (T, 3) `angles` in rad about x, y and z."""
    cosines = np.cos(angles.T / 2)
    sines = np.sin(angles.T / 2)
    quat_zy = multiply_quats((cosines[2], 0, 0, sines[2]), (cosines[1], 0, sines[1], 0))
    return np.stack(multiply_quats(quat_zy, (cosines[0], sines[0], 0, 0)), axis=1)


def read_clip(table: CsvTable, requested_fps: float | None) -> RawClip:
    """Extract the clip, at `requested_fps` or else at `DEFAULT_FPS`."""
    pose_columns = _find_pose_columns(table)
    for name, indices in zip(_POSE_COLUMNS, pose_columns, strict=True):
        if len(indices) != 1:
            raise InputError(f"{table.path}: its header has {len(indices)} columns {name}; expected one.")
    joints = find_header_joints(table)
    if joints is None:
        raise InputError(
            f"{table.path}: its header names none of the G1's joints. Retarget the clip to the G1."
        )
    column_indices = [indices[0] for indices in pose_columns] + joints.column_indices.tolist()
    frame_indices = find_index_columns(normalize_header(table.header))
    log_ignored_columns(table.path, table.header, column_indices + frame_indices)
    fps = requested_fps or DEFAULT_FPS
    values = table.read_columns(column_indices, fps)
    if np.abs(values[:, 2]).max() < _MIN_HEIGHT and np.abs(values[:, 6:]).max() < math.tau:
        raise InputError(
            f"{table.path}: its header is that of BONES-SEED, in cm and degrees, but root_translateZ is at most "
            f"{values[:, 2].max():.2f} and the angles suggest radians. Convert the values to cm and degrees."
        )
    values *= [0.01] * 3 + [np.pi / 180] * (len(column_indices) - 3)
    return RawClip(
        source=table.path,
        fps=fps,
        root_pos=values[:, :3],
        root_quat=_convert_euler_angles(values[:, 3:6]),
        joint_pos=values[:, 6:],
        joint_indices=joints.joint_indices,
        quat_order="wxyz",
    )
