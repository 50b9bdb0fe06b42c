"""Lists the goals that `--motion` names, without reading a clip and without holding the list in memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonic_ros.errors import InputError
from sonic_ros.evaluation.task import ClipFile
from sonic_ros.files import require_file
from sonic_ros.motion.formats import lerobot
from sonic_ros.motion.formats.registry import READERS_BY_SUFFIX, is_clip_directory
from sonic_ros.motion.load import find_clips, is_clip_path
from sonic_ros.planning.velocity import Velocity
from sonic_ros.text import escape_text

LIST_SUFFIXES = (".txt", ".list")
_MAX_LINE_BYTES = 4096  # PATH_MAX


class ListedGoal(NamedTuple):
    """A goal with its names.

    Attributes:
        goal: None is the motion that is embedded in the model.
        names: A short name; one to use if another goal has the same; and one that identifies the goal.
        sort_key: Orders the goals of one source.
    """

    goal: ClipFile | Velocity | None
    names: tuple[str, str, str]
    sort_key: str = ""

    @classmethod
    def from_name(cls, goal: Velocity | None, name: str) -> "ListedGoal":
        """Return a goal that has only one name."""
        return cls(goal, (name, name, name))


def _list_clip(path: Path, relative_path: str, sort_key: str = "") -> ListedGoal:
    suffix = path.suffix if path.suffix.lower() in READERS_BY_SUFFIX else ""
    short_name = escape_text(relative_path.removesuffix(suffix))
    return ListedGoal(
        ClipFile(path), (short_name, escape_text(relative_path), escape_text(str(path))), sort_key
    )


def _iter_clip_paths(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the clips at any depth, in the file system's order. Symbolic links are followed, except in a cycle."""
    real_path = directory.resolve()
    if real_path in ancestors:
        return
    if lerobot.is_data_set_directory(directory):
        directory /= lerobot.DATA_DIRECTORY_NAME
    with os.scandir(directory) as entries:
        for entry in entries:
            path = directory / entry.name
            if entry.name.startswith("."):
                continue
            if is_clip_path(path):
                yield path
            elif entry.is_dir():
                yield from _iter_clip_paths(path, (*ancestors, real_path))


def _normalise_path(path: Path) -> Path:
    """Return an absolute path. A link to a clip is not resolved, so that it keeps its own name."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _iter_path_goals(path: Path, name: str, prefix: str = "", sort_prefix: str = "") -> Iterator[ListedGoal]:
    """Yield the clip `path` as `name`, or the clips in that directory as `prefix` and their relative paths."""
    if not path.is_dir() or is_clip_directory(path):
        yield _list_clip(path, name, sort_prefix)
        return
    for clip_path in _iter_clip_paths(path):
        relative_path = str(clip_path)[len(str(path)) :].lstrip("/")
        yield _list_clip(clip_path, prefix + relative_path, sort_prefix + escape_text(relative_path))


def _iter_listed_goals(list_path: Path) -> Iterator[ListedGoal]:
    hint = "Write the path of one clip or directory on each line."
    with require_file(list_path, "the list of clips", hint).open("rb") as file:
        for line_index, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES + 1), b"")):
            if len(line) > _MAX_LINE_BYTES or b"\0" in line:
                raise InputError(f"{list_path}: line {line_index + 1} is not a path. {hint}")
            text = os.fsdecode(line).lstrip("\ufeff").strip()
            if not text or text.startswith("#"):
                continue
            entry_path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's method raises for an unknown user)
            path = list_path.parent / entry_path
            if not os.path.lexists(path) and os.path.lexists(entry_path):
                path = entry_path
            path = _normalise_path(path)
            name = path.name if entry_path.is_absolute() else str(entry_path)
            yield from _iter_path_goals(path, name, f"{name}/", f"{line_index:012d}")


def iter_source_goals(source: str | Path) -> Iterator[ListedGoal]:
    """Yield the clips of a `--motion` argument: a clip, a bundled clip's name, a directory, or a text file.

    A line of a text file is a clip or a directory, relative to that file or else to the working directory. A line
    that does not exist is yielded too, so that it becomes a row with an error.

    Raises:
        InputError: `source` is missing or contains no clip, or a directory cannot be listed.
    """
    path = Path(source).expanduser()
    is_empty = True
    try:
        path = _normalise_path(path if path.exists() else find_clips(source)[0])
        is_list = path.suffix.lower() in LIST_SUFFIXES and not path.is_dir()
        for goal in _iter_listed_goals(path) if is_list else _iter_path_goals(path, path.name):
            is_empty = False
            yield goal
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: it cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    if is_empty:
        raise InputError(
            f"{path}: it contains no clip. Specify a directory with joint_pos.csv and body_quat.csv, a file that "
            f"ends in {', '.join(READERS_BY_SUFFIX)}, a directory of those, or a .txt file that lists them."
        )
