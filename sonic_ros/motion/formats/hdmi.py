"""HDMI's clip directory: `motion.npz` with BeyondMimic's keys, and its names and frame rate in `meta.json`."""

from pathlib import Path
from typing import Any

from sonic_ros.motion.containers.json_reader import read_json_object

ARRAYS_FILE_NAME = "motion.npz"
_METADATA_FILE_NAME = "meta.json"


def is_clip_directory(path: Path) -> bool:
    """Return whether `path` contains both files."""
    return (path / ARRAYS_FILE_NAME).exists() and (path / _METADATA_FILE_NAME).exists()


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the values that complete the arrays of `directory`: `joint_names`, `body_names` and `fps`."""
    return read_json_object(directory / _METADATA_FILE_NAME)
