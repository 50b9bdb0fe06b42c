"""Loads motions from a path or from the name of a bundled clip."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.decoding.orders import UNKNOWN_ORDERS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import ReadOptions
from sonic_ros.motion.formats import lerobot
from sonic_ros.motion.formats.registry import READERS_BY_SUFFIX, is_clip_directory, read_motions
from sonic_ros.motion.limits import MAX_CLIP_COUNT, check_clip_count, check_fps
from sonic_ros.motion.motion import Motion
from sonic_ros.text import escape_text

BUNDLED_CLIPS_DIRECTORY = Path(__file__).parents[1] / "starter" / "clips"
_MAX_DIRECTORY_DEPTH = 3  # below the directory that the user names
_MAX_LISTED_SKIP_COUNT = 50

logger = logging.getLogger(__name__)


def list_bundled_clips() -> dict[str, Path]:
    """Return the directory of each bundled clip, by name."""
    return {path.name: path for path in sorted(BUNDLED_CLIPS_DIRECTORY.glob("*/"))}


def is_clip_path(path: Path) -> bool:
    """Return whether `path` is a clip directory, or a file whose suffix is that of a motion format."""
    return is_clip_directory(path) if path.is_dir() else path.suffix.lower() in READERS_BY_SUFFIX


def _iter_clip_paths(directory: Path, depth: int, skipped_entries: list[str]) -> Iterator[Path]:
    """Yield the clips of `directory` and of its subdirectories, sorted by name, and describe the other entries."""
    if lerobot.is_data_set_directory(directory):
        directory /= lerobot.DATA_DIRECTORY_NAME
    with os.scandir(directory) as iterator:
        entries = sorted(
            (entry for entry in iterator if not entry.name.startswith(".")), key=lambda entry: entry.name
        )
    clip_paths = []
    subdirectories = []
    for entry in entries:
        path = directory / entry.name
        if is_clip_path(path):
            clip_paths.append(path)
            yield path
        elif entry.is_dir():
            subdirectories.append(path)
        else:
            skipped_entries.append(f"{path} (unsupported file type)")
    for path in subdirectories:
        if depth < _MAX_DIRECTORY_DEPTH and (depth or not clip_paths):
            yield from _iter_clip_paths(path, depth + 1, skipped_entries)
        else:
            skipped_entries.append(f"{path} (a directory that is not a clip)")


def find_clips(source: str | Path) -> list[Path]:
    """Return the path of the clip `source`, or the sorted paths of the clips in that directory.

    The subdirectories are searched if the directory itself contains no clip. Skipped entries are logged.

    Args:
        source: A clip, a directory of clips, or the name of a bundled clip.

    Raises:
        InputError: `source` is missing or unreadable, or contains no clips or more than `MAX_CLIP_COUNT`.
    """
    path = Path(source).expanduser()
    bundled_paths = list_bundled_clips()
    skipped_entries: list[str] = []
    try:
        if not path.exists():
            if str(source) in bundled_paths:
                return [bundled_paths[str(source)]]
            raise InputError(
                f"{path}: no such file or directory. Specify a clip, a directory of clips, "
                f"or one of: {', '.join(bundled_paths)}."
            )
        if not path.is_dir() or is_clip_directory(path):
            return [path]
        clip_paths = list(islice(_iter_clip_paths(path, 0, skipped_entries), MAX_CLIP_COUNT + 1))
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: it cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    if not clip_paths:
        raise InputError(
            f"{path}: it contains no clip. Specify a directory with joint_pos.csv and body_quat.csv, a file that "
            f"ends in {', '.join(READERS_BY_SUFFIX)}, or a directory of those."
        )
    check_clip_count(path, len(clip_paths))
    for description in skipped_entries[:_MAX_LISTED_SKIP_COUNT]:
        logger.warning("Skipped %s.", description)
    if len(skipped_entries) > _MAX_LISTED_SKIP_COUNT:
        logger.warning("Skipped %d more such entries.", len(skipped_entries) - _MAX_LISTED_SKIP_COUNT)
    return clip_paths


def read_clips(
    path: Path, fps: float | None, orders: ColumnOrders = UNKNOWN_ORDERS, *, trust_pickle: bool = False
) -> list[Motion]:
    """Read one of the paths that `find_clips` returns. The other arguments are the fields of `ReadOptions`.

    Raises:
        NotAMotionError: The format is unknown, or is a pickle that may not be loaded.
        InputError: The content is invalid or exceeds a limit.
    """
    if fps is not None:
        check_fps("--fps", fps)
    return read_motions(path, ReadOptions(fps, orders, trust_pickle))


def iter_motion_files(
    paths: Sequence[Path], fps: float | None, orders: ColumnOrders = UNKNOWN_ORDERS
) -> Iterator[tuple[Path, list[Motion]]]:
    """Yield each of `paths` with its clips. A file that holds no motion is logged and skipped, unless all are."""
    has_clips = False
    for path in paths:
        try:
            clips = read_clips(path, fps, orders)
        except NotAMotionError as error:
            if path is paths[-1] and not has_clips:
                raise
            logger.warning("Skipped %s", error)
        else:
            has_clips = True
            yield path, clips


def load_clips(
    source: str | Path, fps: float | None = None, orders: ColumnOrders = UNKNOWN_ORDERS
) -> list[Motion]:
    """Load a clip, a directory of clips (sorted by name), or a bundled clip.

    Args:
        source: A motion file or clip directory in any supported format, a directory of those, or a bundled
            clip's name.
        fps: Frame rate of files that store none. A SONIC clip directory is always at 50 Hz.
        orders: Joint and quaternion orders. Those left empty are detected from the data.

    Raises:
        InputError: `source` is missing or invalid.
    """
    clips = [
        (path, clip) for path, clips in iter_motion_files(find_clips(source), fps, orders) for clip in clips
    ]
    disambiguate_clip_names(clips)
    return [clip for _, clip in clips]


def disambiguate_clip_names(clips: list[tuple[Path, Motion]]) -> None:
    """Rename clips with equal names after their full file names, and if necessary after their directories too."""
    name_counts = Counter(clip.name for _, clip in clips)
    for path, clip in clips:
        if name_counts[clip.name] > 1:
            file_name = escape_text(path.name)
            is_only_clip = clip.name in (escape_text(path.stem), file_name)
            clip.name = file_name if is_only_clip else f"{file_name}_{clip.name}"
    name_counts = Counter(clip.name for _, clip in clips)
    for path, clip in clips:
        if name_counts[clip.name] > 1:
            clip.name = f"{escape_text(path.parent.name)}_{clip.name}"
