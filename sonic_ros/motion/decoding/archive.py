"""Validated access to the named values of an npz file or of a pickled dict."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.errors import InputError
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.decoding.joint_names import find_joint_columns, format_names, log_ignored_columns
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.motion.decoding.stored_bodies import StoredBodies
from sonic_ros.motion.limits import MAX_FILE_BYTES, check_fps
from sonic_ros.robot.kinematics import get_link_names

_MAX_NAME_COUNT = 1000  # also of bodies
_MAX_DIMENSION_COUNT = 3
_JOINT_NAME_KEYS = ("joint_names", "dof_names")

logger = logging.getLogger(__name__)


class JointData(NamedTuple):
    """The fields `joint_pos`, `joint_vel` and `joint_indices` of a `RawClip`."""

    positions: Floats
    velocities: Floats | None
    indices: Indices | None


class BodyData(NamedTuple):
    """The fields `root_pos`, `root_quat` and `bodies` of a `RawClip`."""

    root_pos: Floats
    root_quat: Floats
    bodies: StoredBodies


def _convert_to_array(value: Any) -> Any:
    """Return `value` as an array, or None. The size is checked first: a pickle can nest one list many times."""
    sizes: list[int] = []
    item = value
    while isinstance(item, list | tuple) and item and len(sizes) < _MAX_DIMENSION_COUNT:
        sizes.append(len(item))
        item = item[0]
    if isinstance(item, list | tuple) or item is None:
        return None
    try:
        if not sizes:
            return np.asarray(value)
        return np.array(value, float) if 8 * math.prod(sizes) * int(np.size(item)) <= MAX_FILE_BYTES else None
    except (TypeError, ValueError, OverflowError):
        return None


def _convert_to_name(value: Any) -> str | None:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bytes | memoryview):
        value = bytes(value[:200]).decode(errors="replace")
    return value if isinstance(value, str) else None


class Archive:
    """The values of one clip.

    Args:
        source: Names the clip in messages.
        values: By key.
        requested_fps: The value of `--fps`.
    """

    def __init__(self, source: object, values: Mapping[Any, Any], requested_fps: float | None) -> None:
        self.source = source
        self.values = values
        self.requested_fps = requested_fps

    def read_frames(self, key: str, *item_shape: int | None, must_be_finite: bool = True) -> Floats:
        """Return the array `key` as (T, *item_shape), in which None is any size.

        An axis of size 1 after the frames is added or removed if necessary.
        """
        values = _convert_to_array(self.values[key])
        if values is None or values.dtype.kind not in "fiu":
            raise InputError(f"{self.source}: `{key}` is not an array of numbers. Save it as a numpy array.")
        original_shape = values.shape
        if values.ndim == 3 and len(item_shape) == 1 and values.shape[1] == 1:
            values = values[:, 0]
        elif values.ndim == 2 and len(item_shape) == 2:
            values = values[:, None]
        if not (
            values.size
            and values.ndim == 1 + len(item_shape)
            and values.shape[1] <= _MAX_NAME_COUNT
            and all(size in (None, actual) for size, actual in zip(item_shape, values.shape[1:], strict=True))
        ):
            expected_shape = ", ".join(str(size or "N") for size in item_shape)
            raise InputError(
                f"{self.source}: `{key}` has shape {original_shape}; expected (frames, {expected_shape}). "
                "Export the clip again."
            )
        if must_be_finite:
            self._check_finite(key, values)
        frames: Floats = values if values.dtype.kind == "f" else values.astype(float)
        return frames

    def _check_finite(self, key: str, values: Floats) -> None:
        if not np.isfinite(values).all():
            frame_index = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(
                f"{self.source}: `{key}` is not finite in frame {frame_index}. Export the clip again."
            )

    def read_fps(self, default_fps: float | None = None) -> float:
        """Return the stored frame rate, else the requested one, else the format's `default_fps`."""
        if "fps" not in self.values:
            fps = self.requested_fps or default_fps
            if fps is None:
                raise InputError(f"{self.source}: it has no `fps`. Specify the frame rate with --fps.")
            return fps
        stored_fps = _convert_to_array(self.values["fps"])
        if stored_fps is None or stored_fps.size != 1 or stored_fps.dtype.kind not in "fiu":
            raise InputError(f"{self.source}: `fps` is not a single number. Store the frame rate in it.")
        fps = float(stored_fps.item())
        check_fps(self.source, fps)
        if self.requested_fps and not math.isclose(self.requested_fps, fps, rel_tol=1e-4):
            logger.warning("%s: it stores its frame rate, %g Hz; --fps is ignored.", self.source, fps)
        return fps

    def read_names(self, key: str) -> list[str]:
        """Return the strings in `key`, or none if it is absent or is a pickle that may not be loaded."""
        try:
            value = self.values.get(key)
        except NotAMotionError:
            logger.warning(
                "%s: `%s` is ignored, since it is a pickle of more than strings.", self.source, key
            )
            return []
        if value is None:
            return []
        items = value.ravel() if isinstance(value, np.ndarray) else value
        if _convert_to_name(items) is not None:
            items = [items]
        if isinstance(items, list | tuple | np.ndarray) and len(items) <= _MAX_NAME_COUNT:
            names = [name for name in map(_convert_to_name, items) if name is not None]
            if len(names) == len(items):
                return names
        raise InputError(f"{self.source}: `{key}` is not a list of names. Store strings in it, or remove it.")

    def read_joint_names(self) -> list[str]:
        """Return the names of the joint columns, or none."""
        return next(filter(None, map(self.read_names, _JOINT_NAME_KEYS)), [])

    def select_joints(self, positions: Floats, velocities: Floats | None = None) -> JointData:
        """Select the G1's joints from (T, N) `positions` and `velocities`, by the stored names if there are any."""
        if velocities is not None and velocities.shape[1] != positions.shape[1]:
            raise InputError(
                f"{self.source}: it has {positions.shape[1]} joint angles and {velocities.shape[1]} joint "
                "velocities. Export the clip again."
            )
        names = self.read_joint_names()
        if not names:
            return JointData(positions, velocities, None)
        if len(names) == positions.shape[1] + 1 and any(
            word in names[0] for word in ("root", "base", "free")
        ):
            names = names[1:]  # MuJoCo's free joint
        columns = find_joint_columns(self.source, names)
        if columns is None or len(names) != positions.shape[1]:
            raise InputError(
                f"{self.source}: it has {positions.shape[1]} joint columns, and its {len(names)} joint names "
                f"({format_names(names)}) are not the G1's 29 or do not match them. Export the clip for the G1."
            )
        log_ignored_columns(self.source, names, columns.column_indices.tolist())
        return JointData(
            positions.take(columns.column_indices, axis=1) * columns.scales,
            None if velocities is None else velocities.take(columns.column_indices, axis=1) * columns.scales,
            columns.joint_indices,
        )

    def read_joints(self, position_key: str, velocity_key: str = "") -> JointData:
        """Return the G1's joints in the array `position_key` and in the optional array `velocity_key`."""
        positions = self.read_frames(position_key, None)
        return self.select_joints(
            positions, self.read_frames(velocity_key, None) if velocity_key in self.values else None
        )

    def read_stored_bodies(self, position_key: str, name_key: str, *, is_local: bool = False) -> StoredBodies:
        """Return the body positions in the array `position_key`, with the optional names in `name_key`."""
        positions = self.read_frames(position_key, None, 3, must_be_finite=False)
        names = [name.rpartition("/")[2].strip().lower() for name in self.read_names(name_key)]
        if names and len(names) != positions.shape[1]:
            logger.warning(
                "%s: `%s` is ignored, since it has %d names for %d bodies.",
                self.source,
                name_key,
                len(names),
                positions.shape[1],
            )
            names = []
        return StoredBodies(positions, names, is_local)

    def _find_pelvis(self, bodies: StoredBodies) -> int:
        if "pelvis" in bodies.names:
            return bodies.names.index("pelvis")
        # MuJoCo's body 0 is the world, which stays at the origin. So does the pelvis of a clip without
        # translation, but then the next body is a hip, below it.
        sampled_positions = bodies.positions[:: max(len(bodies.positions) // 100, 1)]
        index = int(sampled_positions.any(axis=(0, 2)).argmax())
        index = index if sampled_positions[:, index, 2].mean() > 0 else 0
        if bodies.names and bodies.names[index] in get_link_names():
            raise InputError(
                f"{self.source}: its bodies ({format_names(bodies.names)}) lack the pelvis. Export it too."
            )
        return index

    def read_bodies(self, position_key: str, quat_key: str) -> BodyData:
        """Return the pelvis pose and the bodies, from two arrays in the world frame and `body_names`."""
        bodies = self.read_stored_bodies(position_key, "body_names")
        quats = self.read_frames(quat_key, None, 4, must_be_finite=False)
        pelvis_index = self._find_pelvis(bodies)
        if pelvis_index and quats.shape[1] != bodies.positions.shape[1]:
            raise InputError(
                f"{self.source}: `{position_key}` has {bodies.positions.shape[1]} bodies, and `{quat_key}` has "
                f"{quats.shape[1]}. Export the clip again."
            )
        root_pos = np.array(bodies.positions[:, pelvis_index], float)
        root_quat = np.array(quats[:, pelvis_index], float)
        self._check_finite(position_key, root_pos)
        self._check_finite(quat_key, root_quat)
        return BodyData(root_pos, root_quat, bodies)

    def build_clip(self, joints: JointData, body_data: BodyData, default_orders: ColumnOrders) -> RawClip:
        """Return the clip of a format that stores a frame rate, and the pelvis among its bodies."""
        root_pos, root_quat, bodies = body_data
        return RawClip(
            source=self.source,
            fps=self.read_fps(),
            root_pos=root_pos,
            root_quat=root_quat,
            joint_pos=joints.positions,
            joint_vel=joints.velocities,
            joint_indices=joints.indices,
            bodies=bodies,
            default_orders=default_orders,
        )


class ArchiveFormat(NamedTuple):
    """A format of named arrays, in any container.

    Attributes:
        producers: The tools that write it, for messages.
        keys: Those that identify it.
        read_clip: Extracts the clip.
        matches: A further condition, for formats that have the same keys.
    """

    producers: str
    keys: tuple[str, ...]
    read_clip: Callable[[Archive], RawClip]
    matches: Callable[[Archive], bool] = lambda archive: True
