"""Writes fault recordings atomically, even when the recordings disk is full."""

import contextlib
import os
import tempfile
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from sonic_ros.files import write_atomically

RESERVE_BYTES = 32 * 2**20  # 30 s of ticks of a SONIC-sized model: 22 kB each, uncompressed


def make_file_name(label: str) -> str:
    """Return a recording's file name: the local time to the microsecond, then `label`."""
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}_{label}.mcap"


def get_fallback_directories() -> list[Path]:
    """Return the directories to try, in order, when the recordings directory cannot be written."""
    # /var/tmp survives a reboot. /dev/shm does not, but has free space when the only disk is full.
    return [Path(os.environ.get("TMPDIR") or "/var/tmp"), Path("/dev/shm")]


def _write_durably(path: Path, content: bytes) -> Path:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    # After a fall the robot's power is often cut before the kernel's own write-back.
    for sync_path in (path, path.parent):
        with contextlib.suppress(OSError):  # some file systems cannot sync a directory
            descriptor = os.open(sync_path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return path


class FaultStore:
    """The recordings directory, with reserved space and fallback directories."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._reserve_file: BinaryIO | None = None

    def reserve_space(self) -> None:
        """Allocate `RESERVE_BYTES` if possible. The file has no name, so it is freed when the process exits."""
        if self._reserve_file:
            return
        try:
            self._reserve_file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
            os.posix_fallocate(self._reserve_file.fileno(), 0, RESERVE_BYTES)
        except OSError:
            self.release_space()

    def release_space(self) -> None:
        """Return the reserved space to the file system."""
        if self._reserve_file:
            self._reserve_file.close()
            self._reserve_file = None

    def save_recording(self, file_name: str, content: bytes) -> Path:
        """Write a recording to the first directory that accepts it, and return its path.

        Raises:
            OSError: The error of the recordings directory, if the fallbacks failed too.
        """
        self.release_space()
        try:
            return _write_durably(self.directory / file_name, content)
        except OSError:
            for parent_directory in get_fallback_directories():
                with contextlib.suppress(OSError):
                    directory = Path(tempfile.mkdtemp(prefix="sonic_ros_recording_", dir=parent_directory))
                    try:
                        return _write_durably(directory / file_name, content)
                    except OSError:
                        directory.rmdir()
            raise
