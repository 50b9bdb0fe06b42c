"""Stores the small files that a launch generates, also when the cache directory is read-only or full."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.files import get_cache_directory, write_atomically

_TEMPORARY_DIRECTORIES = ("/dev/shm", "/tmp")


def _get_temporary_directories() -> list[str]:
    return list(filter(None, (os.environ.get("TMPDIR"), *_TEMPORARY_DIRECTORIES)))


def _create_private_directory(parent_directory: str) -> Path:
    directory = Path(parent_directory, f"sonic_ros-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.is_symlink() or directory.stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    return directory


def _write_if_different(path: Path, content: bytes) -> Path:
    if not path.is_file() or path.read_bytes() != content:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    return path.resolve()


def write_generated_file(text: str, suffix: str) -> Path:
    """Store `text` in the cache directory or, failing that, in a temporary one, and return its absolute path.

    The name is a hash of the content, so concurrent launches do not overwrite each other's files.

    Raises:
        InputError: No directory is writable.
    """
    content = text.encode()
    name = hashlib.sha256(content).hexdigest()[:16] + suffix
    try:
        return _write_if_different(get_cache_directory() / "launch" / name, content)
    except OSError as error:
        cause = error.strerror
    for parent_directory in _get_temporary_directories():
        with contextlib.suppress(OSError):
            return _write_if_different(_create_private_directory(parent_directory) / name, content)
    raise InputError(
        f"Cannot write to {get_cache_directory()} ({cause}), nor to {' or '.join(_TEMPORARY_DIRECTORIES)}. "
        "Free some space, or set XDG_CACHE_HOME to a writable directory."
    )


def write_temporary_file(text: str, suffix: str) -> Path:
    """Store `text` in a new file that the caller removes, and return its absolute path.

    Raises:
        InputError: No temporary directory is writable.
    """
    for parent_directory in _get_temporary_directories():
        with contextlib.suppress(OSError):
            descriptor, name = tempfile.mkstemp(suffix, dir=_create_private_directory(parent_directory))
            os.close(descriptor)
            try:
                Path(name).write_text(text, encoding="utf-8")
            except OSError:
                Path(name).unlink()
                raise
            return Path(name)
    raise InputError(
        f"Cannot write to {' or '.join(_get_temporary_directories())}. "
        "Free some space, or set TMPDIR to a writable directory."
    )


def write_anonymous_file(text: str) -> str:
    """Store `text` in an unlinked file, and return a path that is valid in this process until it exits."""
    path = write_temporary_file(text, "")
    descriptor = os.open(path, os.O_RDONLY)
    path.unlink()
    return f"/proc/self/fd/{descriptor}"


def _require_writable(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.write(b"\0")


def get_log_environment() -> dict[str, str]:
    """Return a temporary `ROS_LOG_DIR` if the configured one is not writable, which would make `rclpy.init` fail.

    It is usually on the same disk as the cache directory.
    """
    ros_home = os.environ.get("ROS_HOME") or "~/.ros"
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory
        _require_writable(Path(os.environ.get("ROS_LOG_DIR") or f"{ros_home}/log").expanduser())
        return {}
    for parent_directory in _get_temporary_directories():
        with contextlib.suppress(OSError):
            directory = _create_private_directory(parent_directory) / "log"
            _require_writable(directory)
            return {"ROS_LOG_DIR": str(directory)}
    return {}
