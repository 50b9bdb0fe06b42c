"""Validates the path of a file that a command will write, before the work that produces it."""

import os
from pathlib import Path

from sonic_ros.errors import InputError


def validate_output_path(path: Path, suffixes: tuple[str, ...]) -> None:
    """Raise `InputError` unless `path` ends in one of `suffixes`, and can be created or replaced."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: unsupported file type; expected a name that ends in {suffixes[0]}.")
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path.parent, os.W_OK)  # the new file replaces the old one by a rename
        or (path.exists() and not os.access(path, os.W_OK))
    ):
        raise InputError(
            f"{path}: the file cannot be written. Specify a file in an existing, writable directory."
        )
