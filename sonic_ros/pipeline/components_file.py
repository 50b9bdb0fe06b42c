"""Reads a components file, whose format `composition.py` describes."""

import sys
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.files import read_yaml

_HINT = "Compare it with config/components.yaml."


def read_components_file(path: Path) -> dict[str, Any]:
    """Return the file's entries by name. `merge_stage_entries` validates them.

    Raises:
        InputError: The file cannot be read, or is not a mapping.
    """
    entries = read_yaml(path, "the components file", _HINT)
    if entries is None:
        return {}
    if not isinstance(entries, dict):
        raise InputError(f"{path}: expected a mapping from component names to their entries. {_HINT}")
    return entries


def add_plugin_directory(components_file: Path) -> None:
    """Make the modules in the directory of `components_file` importable, after every installed one."""
    directory = str(components_file.resolve().parent)
    if directory not in sys.path:
        sys.path.append(directory)


def load_components_file(path: Path | None) -> dict[str, Any]:
    """Return the entries of `path`, or none without one, and make the plugins beside the file importable."""
    if path is None:
        return {}
    entries = read_components_file(path)
    add_plugin_directory(path)
    return entries
