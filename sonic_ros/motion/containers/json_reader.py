"""Reads the JSON file that describes a motion file."""

import json
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.files import MIB, require_file


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or raise `InputError`."""
    require_file(path, "the motion's metadata", "Check its permissions.", 16 * MIB)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is not valid JSON ({error}). Correct it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: it contains a {type(content).__name__}; expected a JSON object.")
    return content
