"""The episodes of a LeRobot data set that SONIC's exporter has recorded: Parquet files, and `meta/info.json`.

The motion is the robot's measured joint angles and pelvis orientation. The pelvis position is not recorded,
so it is estimated by keeping the lower foot stationary on the floor.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.files import require_file
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.containers.json_reader import read_json_object
from sonic_ros.motion.decoding.archive import Archive
from sonic_ros.motion.decoding.order_detection import ANKLE_HEIGHT, FOOT_BODY_IDS
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.motion.limits import check_clip_count, check_file_size
from sonic_ros.robot.joints import CONTROL_RATE, NAMES
from sonic_ros.robot.kinematics import compute_body_poses

DATA_DIRECTORY_NAME = "data"
_INFO_PATH = Path("meta", "info.json")
_STATE_KEY = "observation.state"
_QUAT_KEY = "observation.root_orientation"
_EPISODE_KEY = "episode_index"
_FINGER_NAMES = [f"hand_{index}" for index in range(14)]
_DEFAULT_NAMES = [*NAMES[:22], *_FINGER_NAMES[:7], *NAMES[22:], *_FINGER_NAMES[7:]]

logger = logging.getLogger(__name__)


def is_data_set_directory(path: Path) -> bool:
    """Return whether `path` is the root of a LeRobot data set."""
    return (path / _INFO_PATH).exists()


def _read_info(path: Path) -> dict[str, Any]:
    """Return `fps` and `joint_names`, as far as the data set of the episode `path` states them."""
    directory = next(filter(is_data_set_directory, path.absolute().parents[:3]), None)
    if directory is None:
        return {}
    info = read_json_object(directory / _INFO_PATH)
    try:
        return {"fps": info["fps"], "joint_names": info["features"][_STATE_KEY]["names"]}
    except (KeyError, TypeError):
        raise InputError(f"{directory / _INFO_PATH}: it lacks `fps` or the names of {_STATE_KEY}.") from None


def _convert_column(column: Any) -> Any:
    """Return a column of numbers as (T,), and a column of equally long lists as (T, N)."""
    values = column.combine_chunks()
    if not hasattr(values, "flatten"):
        return values.to_numpy(zero_copy_only=False)
    if values.null_count or len(np.unique(values.value_lengths().to_numpy())) != 1:
        raise ValueError("it has no rows, or rows of different lengths")
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), -1)


def _read_columns(path: Path) -> dict[str, Any]:
    import pyarrow.parquet  # type: ignore[import-untyped]  # no other format needs it

    require_file(path, "a LeRobot episode", "Check the path.")
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            keys = [key for key in (_STATE_KEY, _QUAT_KEY, _EPISODE_KEY) if key in file.schema_arrow.names]
            if keys[:2] != [_STATE_KEY, _QUAT_KEY]:
                raise NotAMotionError(
                    f"{path}: it lacks {_STATE_KEY} or {_QUAT_KEY}. Specify an episode of SONIC's data exporter."
                )
            row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
            check_file_size(
                path,
                8 * sum(chunk.num_values for chunk in chunks if chunk.path_in_schema.startswith(tuple(keys))),
            )
            table = file.read(keys, use_threads=False)
        return {key: _convert_column(table[key]) for key in keys}
    except (pyarrow.ArrowException, OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: it is not a Parquet file of frames ({error}). Export it again.") from None


def _estimate_root_positions(clip: RawClip) -> Floats:
    """Return (T, 3) pelvis positions, m, with which the lower foot of `clip` stays on the floor without slip."""
    foot_positions, _ = compute_body_poses(clip.to_qpos(ColumnOrders("hardware", "wxyz")), FOOT_BODY_IDS)
    stance_indices = foot_positions[..., 2].argmin(axis=1)
    foot_steps = np.diff(foot_positions, axis=0, prepend=foot_positions[:1])
    positions: Floats = -np.cumsum(foot_steps[np.arange(len(foot_steps)), stance_indices], axis=0)
    positions[:, 2] = ANKLE_HEIGHT - foot_positions[..., 2].min(axis=1)
    return positions


def read_episodes(path: Path, requested_fps: float | None) -> Iterator[tuple[str, RawClip]]:
    """Yield the name and the clip of each episode in a Parquet file."""
    columns = _read_columns(path)
    values = columns | _read_info(path)
    if "joint_names" not in values and columns[_STATE_KEY].shape[1:] == (len(_DEFAULT_NAMES),):
        values["joint_names"] = _DEFAULT_NAMES
    archive = Archive(path, values, requested_fps)
    joints = archive.read_joints(_STATE_KEY)
    if joints.indices is None and joints.positions.shape[1] != len(NAMES):
        raise InputError(
            f"{path}: {_STATE_KEY} has {joints.positions.shape[1]} values without names; expected 29, or 43 with "
            f"the hands. Keep the episode in its data set, whose {_INFO_PATH} has the names."
        )
    quats = archive.read_frames(_QUAT_KEY, 4)
    fps = archive.read_fps(CONTROL_RATE)
    episode_indices = columns.get(_EPISODE_KEY, np.zeros(len(quats))).reshape(len(quats), -1)[:, 0]
    starts = [0, *np.flatnonzero(episode_indices[1:] != episode_indices[:-1]) + 1]
    check_clip_count(path, len(starts))
    logger.warning("%s: the pelvis position is not recorded; it is estimated from the stance foot.", path)
    for start, end in zip(starts, [*starts[1:], len(quats)], strict=True):
        clip = RawClip(
            source=path,
            fps=fps,
            root_pos=np.zeros((end - start, 3)),
            root_quat=quats[start:end],
            joint_pos=joints.positions[start:end],
            joint_indices=np.arange(len(NAMES)) if joints.indices is None else joints.indices,
            quat_order="wxyz",
        )
        clip.root_pos = _estimate_root_positions(clip)
        yield (f"{path.stem}_{episode_indices[start]}" if len(starts) > 1 else path.stem), clip
