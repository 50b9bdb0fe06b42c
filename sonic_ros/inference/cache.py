"""A disk cache of build artifacts. Entries are created atomically, and rebuilt when corrupt."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.files import get_cache_directory

FORMAT_VERSION = 1  # increment it when an entry's layout or meaning changes
MANIFEST_FILENAME = "manifest.json"
_READ_BLOCK_BYTES = 1 << 20


def get_or_build_entry(
    entry_type: str, key: Iterable[object], build: Callable[[Path], object], *, force_rebuild: bool = False
) -> Path:
    """Return the directory of a cache entry, building it first if necessary.

    Args:
        entry_type: The prefix of the directory's name.
        key: Every value that the contents depend on. Values are compared by their `str`.
        build: Writes the contents into the empty directory that it is passed. Called if the entry is
            missing, is modified, or was built for another key.
        force_rebuild: Build even if the entry is valid.

    Raises:
        InputError: The cache is not writable.
    """
    key_parts = [str(part) for part in (FORMAT_VERSION, *key)]
    key_hash = hashlib.sha256(repr(key_parts).encode()).hexdigest()[:24]
    directory = get_cache_directory() / "engines" / f"{entry_type}-{key_hash}"
    try:
        if force_rebuild or not _is_entry_valid(directory, key_parts):
            directory.parent.mkdir(parents=True, exist_ok=True)
            with directory.with_suffix(".lock").open("w") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)  # another process may be building the same entry
                if force_rebuild or not _is_entry_valid(directory, key_parts):
                    _build_entry(directory, key_parts, build)
    except OSError as error:
        raise InputError(
            f"{directory.parent}: cannot write to the cache ({error.strerror}). "
            "Free disk space there, or set XDG_CACHE_HOME to a writable directory."
        ) from None
    return directory


def compute_digest(paths: Iterable[Path]) -> str:
    """Return the hexadecimal SHA-256 of the files' concatenated contents."""
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            for block in iter(partial(file.read, _READ_BLOCK_BYTES), b""):
                hasher.update(block)
    return hasher.hexdigest()


def _build_entry(directory: Path, key_parts: list[str], build: Callable[[Path], object]) -> None:
    # Not `write_atomically`, which replaces a file. A fixed name also lets the next build remove what a
    # killed process left.
    staging_directory = directory.with_suffix(".staging")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        build(staging_directory)
        (staging_directory / MANIFEST_FILENAME).write_bytes(_compute_manifest(staging_directory, key_parts))
        shutil.rmtree(directory, ignore_errors=True)
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _is_entry_valid(directory: Path, key_parts: list[str]) -> bool:
    try:
        return (directory / MANIFEST_FILENAME).read_bytes() == _compute_manifest(directory, key_parts)
    except OSError:
        return False


def _compute_manifest(directory: Path, key_parts: list[str]) -> bytes:
    paths = sorted(path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILENAME)
    digests = {str(path.relative_to(directory)): compute_digest([path]) for path in paths}
    return json.dumps({"key": key_parts, "files": digests}, indent=1).encode()
