"""Removes Fast DDS's shared-memory segments, which a process leaks unless it destroys its participant.

The owner of a segment holds an exclusive `flock` on a file with the segment's name and the suffix `_el`.
"""

import contextlib
import fcntl
import re
import time
from pathlib import Path

import psutil

from sonic_ros.launching.fast_dds import SHARED_MEMORY_BYTES

_DIRECTORY = Path("/dev/shm")
_LOCK_NAME_PATTERN = re.compile(r"fast(rtps|dds)_[0-9a-f]+_el")  # of Fast DDS 2 and 3
_MAX_SIZE_FACTOR = 1.1  # a segment's file includes the allocator's overhead
_MIN_STALE_AGE = 10.0  # s; a new lock file is briefly unlocked


def _get_segment_path(lock_path: Path) -> Path:
    return lock_path.with_name(lock_path.name.removesuffix("_el"))


def _remove_segment(lock_path: Path) -> None:
    _get_segment_path(lock_path).unlink(missing_ok=True)
    lock_path.unlink(missing_ok=True)


def remove_own_segments() -> None:
    """Remove the segments of this process. Call it just before the exit."""
    for path in (Path(open_file.path) for open_file in psutil.Process().open_files()):
        if path.parent == _DIRECTORY and _LOCK_NAME_PATTERN.fullmatch(path.name):
            _remove_segment(path)


def remove_stale_segments(directory: Path = _DIRECTORY) -> None:
    """Remove the segments that killed sensors processes left: those of our size whose owner has exited."""
    for lock_path in directory.glob("fast*_el"):
        with contextlib.suppress(OSError), lock_path.open("rb") as lock_file:
            size_factor = _get_segment_path(lock_path).stat().st_size / SHARED_MEMORY_BYTES
            age = time.time() - lock_path.stat().st_mtime
            if 1 <= size_factor <= _MAX_SIZE_FACTOR and age > _MIN_STALE_AGE:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the owner runs
                _remove_segment(lock_path)
