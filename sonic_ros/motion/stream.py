"""A motion that is received in chunks during playback. Chunks are merged by upstream's rules."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.rotations import IDENTITY, quat_to_matrix

STREAMED_MOTION_NAME = "streamed"
MAX_STREAM_FRAMES = 3000  # one minute; limits both a chunk and the queued frames
_RETAINED_FRAMES = 5  # behind the cursor
_MAX_BACKLOG_FRAMES = 205  # queued before a new chunk; with more, playback skips to that chunk
_BUFFER_CAPACITY = MAX_STREAM_FRAMES + 1000

# A frame is one row. For each array of the motion: its columns, and a magnitude that no valid value exceeds.
_ROW_LAYOUT = {
    "joint_pos": (slice(0, 29), 4.0),  # rad, policy order
    "joint_vel": (slice(29, 58), 100.0),  # rad/s
    "smpl_joints": (slice(58, 130), 10.0),  # m
    "smpl_pose": (slice(130, 193), 10.0),  # rad
    "body_quat": (slice(193, 197), 1.1),  # of the pelvis, w x y z
}
_QUAT_COLUMNS = _ROW_LAYOUT["body_quat"][0]
_AXES_COLUMNS = slice(197, 203)
_COLUMN_BOUNDS = np.concatenate(
    [np.full(columns.stop - columns.start, bound) for columns, bound in _ROW_LAYOUT.values()]
)
_ZERO_BODY_POS = np.zeros((MAX_STREAM_FRAMES, 1, 3))


def _compute_scaled_axes(quat: Floats) -> Floats:
    axes: Floats = np.append(quat_to_matrix(quat.tolist())[:, :2], 1.0) * quat.dot(quat)
    return axes


# The pelvis's x and y axes times |q|², and |q|² itself, are quadratic in q. As one product with this table
# they take a third of the time of `quats_to_matrices`, for the few frames of a live stream.
_QUADRATIC_COEFFICIENTS = np.array(
    [
        (_compute_scaled_axes(left + right) - _compute_scaled_axes(left) - _compute_scaled_axes(right)) / 2
        for left in np.eye(4)
        for right in np.eye(4)
    ]
)


class Chunk(NamedTuple):
    """Validated consecutive frames of a stream. Create one with `make_chunk`.

    Attributes:
        rows: One frame per row.
        array_names: The arrays of `Motion` that the sender provided.
        first_index: The sender's index of the first frame.
        last_index: The sender's index of the last frame.
        index_step: Difference between the indices of consecutive frames. A frame always lasts one tick.
        catch_up: Skip to this chunk if the backlog before it is long.
    """

    rows: Floats
    array_names: frozenset[str]
    first_index: int
    last_index: int
    index_step: int
    catch_up: bool


def make_chunk(
    arrays: Mapping[str, NDArray[Any]],
    first_index: int,
    last_index: int,
    index_step: int = 1,
    *,
    catch_up: bool = True,
) -> Chunk:
    """Validate received frames and pack them into a `Chunk`, which documents the other arguments.

    Args:
        arrays: Named as in `Motion`, each with one frame per row. `body_quat` is required, for the pelvis only.

    Raises:
        InputError: The frame count, a shape or a value is invalid.
    """
    frame_count = len(arrays["body_quat"])
    if not 0 < frame_count <= MAX_STREAM_FRAMES:
        raise InputError(f"it has {frame_count} frames; send 1 to {MAX_STREAM_FRAMES} at a time")
    rows = np.zeros((frame_count, _AXES_COLUMNS.stop))
    for name, values in arrays.items():
        columns = _ROW_LAYOUT[name][0]
        width = columns.stop - columns.start
        if len(values) != frame_count or values.size != frame_count * width:
            raise InputError(
                f"{name} has shape {list(values.shape)}; send {frame_count} frames of {width} values"
            )
        rows[:, columns] = values.reshape(frame_count, width)
    is_in_bounds = np.abs(rows[:, : _AXES_COLUMNS.start]) <= _COLUMN_BOUNDS
    if not is_in_bounds.all():
        name = next(name for name, (columns, _) in _ROW_LAYOUT.items() if not is_in_bounds[:, columns].all())
        raise InputError(f"{name} is not finite, or is beyond ±{_ROW_LAYOUT[name][1]:g}; send SI units")
    quats = rows[:, _QUAT_COLUMNS]
    scaled_axes = (quats[:, :, None] * quats[:, None]).reshape(frame_count, 16) @ _QUADRATIC_COEFFICIENTS
    squared_norms = scaled_axes[:, -1].tolist()
    if not 0.9 < min(squared_norms) <= max(squared_norms) < 1.1:
        raise InputError("the pelvis orientation is not a unit quaternion; normalise it")
    rows[:, _AXES_COLUMNS] = scaled_axes[:, :-1] / scaled_axes[:, -1:]
    return Chunk(rows, frozenset(arrays), first_index, last_index, index_step, catch_up)


def bind_motion_to_rows(motion: Motion, rows: Floats, array_names: frozenset[str]) -> Motion:
    """Make the arrays of `motion` views of `rows`, or None if not in `array_names`, and return `motion`."""
    for name, (columns, _) in _ROW_LAYOUT.items():
        setattr(motion, name, rows[:, columns] if name in array_names else None)
    motion.body_quat = rows[:, None, _QUAT_COLUMNS]
    motion.body_pos = _ZERO_BODY_POS[: len(rows)]
    motion.root_axes = rows[:, _AXES_COLUMNS].reshape(-1, 3, 2)
    return motion


def create_empty_motion() -> Motion:
    """Create a placeholder motion to pass to `bind_motion_to_rows`."""
    return Motion(name=STREAMED_MOTION_NAME, body_quat=np.array([[IDENTITY]]))


class Stream:
    """A sliding window over one buffer, so that a merge copies only the new frames.

    Attributes:
        motion: A view of the window.
        underrun_ticks: Ticks on which playback has waited for frames since it first advanced.
    """

    def __init__(self, chunk: Chunk, encoder_mode: int) -> None:
        self.motion = create_empty_motion()
        self.motion.encoder_mode = encoder_mode
        self._buffer = np.empty((_BUFFER_CAPACITY, _AXES_COLUMNS.stop))
        self.reset(chunk)

    def reset(self, chunk: Chunk) -> None:
        """Discard all frames and start again with `chunk`."""
        self._buffer_offset = 0  # of the window
        self._first_index = chunk.first_index  # the sender's index of the window's first frame
        self.underrun_ticks = 0
        self._has_advanced = False
        self._append_chunk(chunk, 0)

    def merge_chunk(self, chunk: Chunk, cursor: int) -> int | None:
        """Append `chunk`, replacing the frames that it overlaps, and drop the frames already played.

        Returns:
            The cursor in the new window. None, with nothing changed, if `chunk` does not continue the stream.

        Raises:
            InputError: More than `MAX_STREAM_FRAMES` frames would be queued.
        """
        step = chunk.index_step
        first_index = self._first_index
        last_index = first_index + step * (len(self.motion) - 1)
        if not first_index < chunk.first_index <= last_index + step or chunk.last_index <= last_index:
            return None
        new_first_index = min(first_index + step * max(0, cursor - _RETAINED_FRAMES), chunk.first_index)
        retained_count = (chunk.first_index - new_first_index) // step
        dropped_count = (new_first_index - first_index) // step
        if chunk.catch_up and retained_count > _MAX_BACKLOG_FRAMES:
            return None
        if retained_count + len(chunk.rows) > MAX_STREAM_FRAMES:
            raise InputError(f"more than {MAX_STREAM_FRAMES} frames would be queued; send them more slowly")
        self._buffer_offset += dropped_count
        self._first_index = new_first_index
        self._append_chunk(chunk, retained_count)
        return min(cursor - dropped_count, len(self.motion) - 1)

    def count_playable_frames(self, cursor: int, lookahead_frames: int) -> int:
        """Return how far `cursor` can advance while the policy's look-ahead stays within the received frames."""
        return max(0, len(self.motion) - lookahead_frames - 1 - cursor)

    def advance_cursor(self, cursor: int, lookahead_frames: int) -> int:
        """Return the next tick's cursor, which is `cursor` itself during an underrun."""
        if self.count_playable_frames(cursor, lookahead_frames) > 0:
            self._has_advanced = True
            return cursor + 1
        if self._has_advanced:
            self.underrun_ticks += 1
        return cursor

    def _append_chunk(self, chunk: Chunk, retained_count: int) -> None:
        window_length = retained_count + len(chunk.rows)
        buffer = self._buffer
        if self._buffer_offset + window_length > _BUFFER_CAPACITY:
            buffer[:retained_count] = buffer[self._buffer_offset : self._buffer_offset + retained_count]
            self._buffer_offset = 0
        window = buffer[self._buffer_offset : self._buffer_offset + window_length]
        window[retained_count:] = chunk.rows
        bind_motion_to_rows(self.motion, window, chunk.array_names)
