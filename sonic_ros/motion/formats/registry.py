"""Selects the reader of a file: its container by the suffix, and its format by the keys or the header."""

import logging
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, cast

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.motion.containers.csv_reader import CsvTable
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.containers.numpy_reader import open_npz, read_npy
from sonic_ros.motion.containers.pickle_reader import read_pickle
from sonic_ros.motion.decoding.archive import Archive
from sonic_ros.motion.decoding.decode import decode_clip
from sonic_ros.motion.decoding.joint_names import format_names
from sonic_ros.motion.decoding.raw_clip import RawClip, ReadOptions
from sonic_ros.motion.formats import (
    beyondmimic,
    gmr,
    hdmi,
    holosoma,
    isaaclab_amp,
    lerobot,
    mimickit,
    motion_lib,
    phuma,
    qpos_array,
    qpos_csv,
    soma_csv,
    sonic_csv,
)
from sonic_ros.motion.limits import MAX_FILE_SECONDS, check_clip_count
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_RATE

ARCHIVE_FORMATS = (  # the first that matches applies
    holosoma.FORMAT,
    beyondmimic.FORMAT,
    isaaclab_amp.FORMAT,
    gmr.FORMAT,
    motion_lib.FORMAT,
    phuma.FORMAT,
    mimickit.FORMAT,
    qpos_array.FORMAT,
)
_NamedClips = Iterable[tuple[str, RawClip]]

logger = logging.getLogger(__name__)


def _read_archive(source: object, values: Mapping[Any, Any], options: ReadOptions) -> RawClip:
    archive = Archive(source, values, options.fps)
    for archive_format in ARCHIVE_FORMATS:
        if all(key in values for key in archive_format.keys) and archive_format.matches(archive):
            return archive_format.read_clip(archive)
    known_formats = "; ".join(f"{', '.join(item.keys)} ({item.producers})" for item in ARCHIVE_FORMATS[1:])
    raise NotAMotionError(
        f"{source}: it contains {format_names(list(map(str, values))) or 'nothing'}, and so lacks the G1's joint "
        f"angles or the pelvis pose. Retarget it to the G1, and store one of: {known_formats}."
    )


def _read_value(path: Path, content: Any, options: ReadOptions) -> Iterator[tuple[str, RawClip]]:
    """Yield the clips of a dict of arrays, of a dict of such dicts by name, or of a qpos array."""
    if isinstance(content, np.ndarray) and content.ndim == 2:
        content = {"qpos": content}
    if not isinstance(content, dict):
        raise NotAMotionError(
            f"{path}: it contains a {type(content).__name__} that is not a clip. "
            "Save a dict of arrays, or a dict of such dicts."
        )
    if not (content and all(isinstance(value, dict) for value in content.values())):
        yield path.stem, _read_archive(path, content, options)
        return
    check_clip_count(path, len(content))
    for key, values in content.items():
        name = str(key)[:1000]
        if "joint_pos" in values:  # SONIC's deployment format, which is always at 50 Hz
            values = {"fps": CONTROL_RATE} | values
        is_path = (
            name.startswith("/") or PureWindowsPath(name).is_absolute()
        )  # of the file that was retargeted
        yield (
            PureWindowsPath(name).stem if is_path else name,
            _read_archive(f"{path}: {name}", values, options),
        )


def _read_csv(path: Path, options: ReadOptions) -> _NamedClips:
    table = CsvTable(path)
    read_clip = soma_csv.read_clip if soma_csv.matches_table(table) else qpos_csv.read_clip
    return [(path.stem, read_clip(table, options.fps))]


def _read_npz(path: Path, options: ReadOptions) -> _NamedClips:
    with open_npz(path, is_trusted=options.trust_pickle) as arrays:
        if path.name == hdmi.ARRAYS_FILE_NAME and hdmi.is_clip_directory(path.parent):
            values = ChainMap(cast(dict[str, Any], arrays), hdmi.read_metadata(path.parent))
            return [(path.parent.resolve().name, _read_archive(path, values, options))]
        return [(path.stem, _read_archive(path, arrays, options))]


def _read_npy(path: Path, options: ReadOptions) -> _NamedClips:
    return _read_value(path, read_npy(path, is_trusted=options.trust_pickle), options)


def _read_pickle(path: Path, options: ReadOptions) -> _NamedClips:
    return _read_value(path, read_pickle(path, is_trusted=options.trust_pickle), options)


READERS_BY_SUFFIX: dict[str, Callable[[Path, ReadOptions], _NamedClips]] = {
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".npz": _read_npz,
    ".npy": _read_npy,
    ".pkl": _read_pickle,
    ".pickle": _read_pickle,
    ".joblib": _read_pickle,
    ".parquet": lambda path, options: lerobot.read_episodes(path, options.fps),
}


def is_clip_directory(path: Path) -> bool:
    """Return whether the directory `path` is one clip, as opposed to a directory of clips."""
    return sonic_csv.is_clip_directory(path) or hdmi.is_clip_directory(path)


def read_motions(path: Path, options: ReadOptions) -> list[Motion]:
    """Read one file or clip directory. A pickle or a Parquet file can contain several clips.

    Raises:
        NotAMotionError: The format is unknown, or is a pickle that may not be loaded.
        InputError: The content is invalid or exceeds a limit.
    """
    if sonic_csv.is_clip_directory(path):
        if options.fps not in (None, CONTROL_RATE):
            logger.warning(
                "%s: a SONIC clip directory is always read at %d Hz; --fps is ignored.", path, CONTROL_RATE
            )
        return [sonic_csv.read_clip(path, options.orders)]
    if hdmi.is_clip_directory(path):
        path /= hdmi.ARRAYS_FILE_NAME
    read_clips = READERS_BY_SUFFIX.get(path.suffix.lower())
    if read_clips is None:
        raise NotAMotionError(
            f"{path}: unsupported motion format. Specify a clip directory, or a file that ends in "
            f"{', '.join(READERS_BY_SUFFIX)}."
        )
    motions = []
    total_seconds = 0.0
    for name, clip in read_clips(path, options):
        total_seconds += len(clip.joint_pos) / clip.fps
        if total_seconds > MAX_FILE_SECONDS:
            raise InputError(
                f"{path}: its clips last longer than the limit of {MAX_FILE_SECONDS} s. Split it."
            )
        motions.append(decode_clip(name, clip, options.orders))
    return motions
