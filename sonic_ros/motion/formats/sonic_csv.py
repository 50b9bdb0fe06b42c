"""SONIC's clip format: a directory of CSV files at 50 Hz, joints in policy order, quaternions w x y z."""

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.errors import InputError
from sonic_ros.files import read_text
from sonic_ros.motion.containers.csv_reader import CsvTable
from sonic_ros.motion.decoding.csv_columns import (
    find_header_joints,
    find_index_columns,
    find_time_columns,
    normalize_header,
)
from sonic_ros.motion.decoding.joint_names import expand_joints, log_ignored_columns, log_missing_joints
from sonic_ros.motion.decoding.order_detection import resolve_orders
from sonic_ros.motion.decoding.orders import QUAT_ORDERS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip, check_quaternions
from sonic_ros.motion.decoding.stored_bodies import StoredBodies
from sonic_ros.motion.derive import compute_angular_velocities, compute_time_derivative
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_RATE, NUM_JOINTS, TO_POLICY
from sonic_ros.robot.kinematics import get_link_names

# The keys of these tables are file stems.
_COLUMN_COUNTS = {"joint_pos": NUM_JOINTS, "joint_vel": NUM_JOINTS, "smpl_joint": 72, "smpl_pose": 63}
_COLUMNS_PER_BODY = {"body_quat": 4, "body_pos": 3}
_INPUT_FILE_STEMS = (*_COLUMN_COUNTS, *_COLUMNS_PER_BODY)
_COLUMN_NAME_FORMATS = {  # upstream's column names: a template for each item, and its axes
    "joint_pos": ("joint_{}", ""),
    "joint_vel": ("joint_vel_{}", ""),
    "body_quat": ("body_{}_", "wxyz"),
    "body_pos": ("body_{}_", "xyz"),
    "body_lin_vel": ("body_{}_vel_", "xyz"),
    "body_ang_vel": ("body_{}_angvel_", "xyz"),
    "smpl_joint": ("smpl_joint_{}_", "xyz"),
    "smpl_pose": ("smpl_pose_{}_", "xyz"),
}
_DEFAULT_ORDERS = ColumnOrders("isaaclab", "wxyz")


class _ClipFile(NamedTuple):
    """The values of one file, and the hardware index of each column if its header names the joints."""

    values: Floats
    joint_indices: Indices | None = None


def _list_files(directory: Path) -> dict[str, str]:
    """Return the file names by their lower-case form, since Windows programs may change the case."""
    return {name.lower(): name for name in sorted(path.name for path in directory.iterdir())}


def is_clip_directory(path: Path) -> bool:
    """Return whether `path` contains any CSV file of a SONIC clip."""
    file_names = _list_files(path) if path.is_dir() else {}
    return any(f"{stem}.csv" in file_names for stem in _INPUT_FILE_STEMS)


def _build_column_names(stem: str, column_count: int) -> list[str]:
    template, axes = _COLUMN_NAME_FORMATS[stem]
    item_count = column_count // max(len(axes), 1)
    return [template.format(index) + axis for index in range(item_count) for axis in axes or [""]]


def _find_columns(table: CsvTable) -> list[int]:
    """Return the data columns in upstream's order, which a header may permute. Upstream ignores the header."""
    stem = table.path.stem.lower()
    names = normalize_header(table.header)
    counter_indices = find_index_columns(names) + find_time_columns(names)
    expected_names = normalize_header(_build_column_names(stem, _COLUMN_COUNTS.get(stem, table.column_count)))
    indices_by_name = {name: index for index, name in enumerate(names)}
    named_indices = [
        indices_by_name[name] for name in takewhile(indices_by_name.__contains__, expected_names)
    ]
    is_complete = len(named_indices) == _COLUMN_COUNTS.get(stem) or (
        stem in _COLUMNS_PER_BODY
        and named_indices
        and len(named_indices) == sum(name.startswith("body") for name in names)
    )
    if is_complete:
        log_ignored_columns(table.path, table.header, named_indices + counter_indices)
        return named_indices
    return [index for index in range(table.column_count) if index not in counter_indices]


def _read_clip_file(path: Path) -> _ClipFile:
    table = CsvTable(path)
    stem = path.stem.lower()
    joints = (
        find_header_joints(table, are_velocities=stem == "joint_vel") if stem.startswith("joint") else None
    )
    if joints is not None:
        log_ignored_columns(path, table.header, joints.column_indices.tolist())
        file_order = np.argsort(joints.column_indices)  # which a joint_vel.csv without names shares
        values = table.read_columns(joints.column_indices[file_order].tolist(), CONTROL_RATE)
        return _ClipFile(values * joints.scales[file_order], joints.joint_indices[file_order])
    values = table.read_columns(_find_columns(table) or range(table.column_count), CONTROL_RATE)
    column_count = values.shape[1]
    body_size = _COLUMNS_PER_BODY.get(stem, 1)
    if column_count != _COLUMN_COUNTS.get(stem, column_count) or column_count % body_size:
        expected_count = _COLUMN_COUNTS.get(stem) or f"{body_size} for each body"
        raise InputError(
            f"{path}: it has {column_count} columns; expected {expected_count}. "
            "Export the clip for the 29-joint G1, with decimal points."
        )
    return _ClipFile(values.reshape(len(values), -1, body_size) if stem in _COLUMNS_PER_BODY else values)


def _read_body_ids(path: Path, body_count: int) -> tuple[int, ...]:
    text = read_text(path, "the clip's metadata", "") if path.exists() else ""
    match = re.search(r"Body part indexes:\s*(\[[^\]]*\]|.*)", text)
    body_ids = tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()
    if len(body_ids) > body_count > 1 or (body_ids and body_ids[0] != 0):
        raise InputError(
            f"{path}: it lists the bodies {list(body_ids)}, and the clip stores {body_count}. "
            "List the stored bodies, with the pelvis (0) first."
        )
    return body_ids[:body_count] or (0,)


def _get_stored_bodies(body_pos: Floats | None, body_ids: tuple[int, ...]) -> StoredBodies | None:
    if body_pos is None:
        return None
    link_names = dict(enumerate(get_link_names()))
    has_names = len(body_ids) == body_pos.shape[1]
    return StoredBodies(body_pos, [link_names.get(body_id, "") for body_id in body_ids] if has_names else ())


def _reorder_columns(
    directory: Path, files: dict[str, _ClipFile], body_ids: tuple[int, ...], requested_orders: ColumnOrders
) -> dict[str, Floats]:
    """Return the arrays in SONIC's orders. Third-party converters also write hardware order or x y z w."""
    arrays = {stem: file.values for stem, file in files.items()}
    body_quat = arrays["body_quat"]
    body_pos = arrays.get("body_pos")
    quat_order = requested_orders.quat or _DEFAULT_ORDERS.quat
    if "joint_pos" in files:
        clip = RawClip(
            source=directory,
            fps=CONTROL_RATE,
            root_pos=np.zeros((len(body_quat), 3)) if body_pos is None else body_pos[:, 0],
            root_quat=body_quat[:, 0],
            joint_pos=arrays["joint_pos"],
            joint_indices=files["joint_pos"].joint_indices,
            bodies=_get_stored_bodies(body_pos, body_ids),
            default_orders=_DEFAULT_ORDERS,
        )
        # Upstream gives the stored bodies to the networks as they are, so they need not match the joints.
        orders = resolve_orders(clip, requested_orders, must_match_bodies=False)
        quat_order = orders.quat
        position_indices = clip.get_joint_indices(orders)
        log_missing_joints(directory, position_indices)
        for stem in {"joint_pos", "joint_vel"} & set(files):
            values, joint_indices = files[stem]
            if joint_indices is None:
                joint_indices = position_indices if len(position_indices) == NUM_JOINTS else TO_POLICY
            if not np.array_equal(joint_indices, TO_POLICY):
                arrays[stem] = expand_joints(values, joint_indices).take(TO_POLICY, axis=1)
    if quat_order != _DEFAULT_ORDERS.quat:
        arrays["body_quat"] = body_quat.take(QUAT_ORDERS[quat_order], axis=2)
    return arrays


def read_clip(directory: Path, requested_orders: ColumnOrders) -> Motion:
    """Read a SONIC clip directory. A missing `joint_vel` is derived from `joint_pos`.

    Args:
        directory: Contains body_quat.csv, and optionally the other files.
        requested_orders: Joint and quaternion orders. Those left empty come from the header or the data.

    Raises:
        InputError: body_quat.csv is missing, a file is invalid, or the frame counts differ.
    """
    file_names = _list_files(directory)
    files = {
        stem: _read_clip_file(directory / file_names[f"{stem}.csv"])
        for stem in _INPUT_FILE_STEMS
        if f"{stem}.csv" in file_names
    }
    arrays = {stem: file.values for stem, file in files.items()}
    if "body_quat" not in arrays:
        raise InputError(
            f"{directory}: body_quat.csv is missing. Add it, with the pelvis orientation as w x y z in each row."
        )
    if len({len(values) for values in arrays.values()}) > 1:
        frame_counts = ", ".join(f"{stem}.csv {len(values)}" for stem, values in arrays.items())
        raise InputError(
            f"{directory}: its files have different frame counts ({frame_counts}). Export the clip again."
        )
    check_quaternions(directory / "body_quat.csv", arrays["body_quat"][:, 0])
    body_count = min(arrays["body_quat"].shape[1], arrays["body_pos"].shape[1]) if "body_pos" in arrays else 1
    body_ids = _read_body_ids(directory / file_names.get("metadata.txt", "metadata.txt"), body_count)
    arrays = _reorder_columns(directory, files, body_ids, requested_orders)
    if "joint_pos" in arrays and "joint_vel" not in arrays:
        arrays["joint_vel"] = compute_time_derivative(arrays["joint_pos"])
    return Motion(
        name=directory.resolve().name,
        body_quat=arrays["body_quat"],
        body_pos=arrays.get("body_pos"),
        body_ids=body_ids,
        joint_pos=arrays.get("joint_pos"),
        joint_vel=arrays.get("joint_vel"),
        smpl_joints=arrays.get("smpl_joint"),
        smpl_pose=arrays.get("smpl_pose"),
    )


def write_clip(motion: Motion, output_directory: Path) -> None:
    """Write the files that upstream reads, with its column names. `output_directory` must not exist yet."""
    body_pos = motion.body_pos
    # Body velocities must cover the same bodies as the positions, or upstream skips the clip.
    has_same_bodies = body_pos is not None and body_pos.shape[1] == motion.body_quat.shape[1]
    arrays = {
        "joint_pos": motion.joint_pos,
        "joint_vel": motion.joint_vel,
        "body_quat": motion.body_quat,
        "body_pos": body_pos,
        "body_lin_vel": None if body_pos is None else compute_time_derivative(body_pos),
        "body_ang_vel": compute_angular_velocities(motion.body_quat) if has_same_bodies else None,
        "smpl_joint": motion.smpl_joints,
        "smpl_pose": motion.smpl_pose,
    }
    output_directory.mkdir(parents=True)
    for stem, values in arrays.items():
        if values is not None:
            header = ",".join(_build_column_names(stem, values[0].size))
            rows = values.reshape(len(values), -1)
            path = output_directory / f"{stem}.csv"
            np.savetxt(path, rows, fmt="%.9f", delimiter=",", header=header, comments="")
    title = " ".join(motion.name.split())
    body_ids = " ".join(map(str, motion.body_ids))
    (output_directory / "metadata.txt").write_text(
        f"Metadata for: {title}\n{'=' * 30}\n\nBody part indexes:\n[{body_ids}]\n\n"
        f"Total timesteps: {len(motion)}\n",
        encoding="utf-8",
    )
