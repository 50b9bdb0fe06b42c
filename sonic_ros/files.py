"""Validated file reads, atomic writes, and the package's data and cache directories."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from sonic_ros.errors import InputError

LFS_POINTER = b"version https://git-lfs"
MIB = 1 << 20
_MAX_YAML_NODE_COUNT = 200_000
_APPLICATION_NAME = "sonic_ros"


def require_file(path: Path, description: str, hint: str, max_bytes: float = math.inf) -> Path:
    """Validate an input file, and return `path`.

    Args:
        path: The file.
        description: A noun phrase that names the file in error messages, such as "the parameter file".
        hint: A sentence with the fix for a missing or unreadable file.
        max_bytes: The maximum file size.

    Raises:
        InputError: The file is unreadable, too large, a pipe, a device or a Git LFS pointer.
    """
    try:
        if path.is_fifo() or path.is_char_device():  # a read could block indefinitely
            raise InputError(f"{path}: this is a pipe or a device. Save {description} as a regular file.")
        with path.open("rb") as file:
            header = file.read(len(LFS_POINTER))
        file_size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path}: cannot read {description} ({error.strerror}). {hint}") from None
    if file_size > max_bytes:
        raise InputError(
            f"{path}: the file size is {file_size / MIB:.1f} MiB, and the limit for {description} is "
            f"{max_bytes / MIB:.0f} MiB. Check that this is the correct file."
        )
    if header == LFS_POINTER:
        raise InputError(
            f"{path}: this is a Git LFS pointer, not {description}. "
            "Run `git lfs install && git lfs pull` in the repository that it came from."
        )
    return path


def read_text(path: Path, description: str, hint: str, max_bytes: int = MIB) -> str:
    """Read a UTF-8 file, without its byte order mark. The arguments are those of `require_file`."""
    try:
        return require_file(path, description, hint, max_bytes).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: {description} is not UTF-8 text. Save it again as UTF-8.") from None


def _check_expanded_size(root: yaml.Node | None) -> None:
    """Raise `ValueError` if aliases are recursive or expand beyond `_MAX_YAML_NODE_COUNT` nodes."""
    pending_nodes = [root]
    for _ in range(_MAX_YAML_NODE_COUNT):
        if not pending_nodes:
            return
        node = pending_nodes.pop()
        if isinstance(node, yaml.MappingNode):
            pending_nodes.extend(child for pair in node.value for child in pair)
        elif isinstance(node, yaml.SequenceNode):
            pending_nodes.extend(node.value)
        if len(pending_nodes) > _MAX_YAML_NODE_COUNT:
            break
    raise ValueError(f"an alias is recursive, or it expands to more than {_MAX_YAML_NODE_COUNT} values.")


def read_yaml(
    path: Path, description: str, hint: str, loader_type: type[yaml.SafeLoader] = yaml.SafeLoader
) -> Any:
    """Parse a YAML file of at most 1 MiB. `description` and `hint` are those of `require_file`.

    Returns:
        The document, or None if the file is empty.

    Raises:
        InputError: The file is unreadable or invalid, or exceeds a limit on size, nesting or alias expansion.
    """
    text = read_text(path, description, hint)
    try:
        loader = loader_type(text)
        root = loader.get_single_node()
        _check_expanded_size(root)
        return root and loader.construct_document(root)
    except RecursionError:
        raise InputError(
            f"{path}: {description} is nested too deeply. Check that this is the correct file."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{path}: {description} is not valid YAML: {cause} Correct that line.") from None


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the `with` block raises no exception.

    The temporary path has the same file name as `path`, for writers that select a format by suffix. Missing parent
    directories are created.

    Raises:
        OSError: The file cannot be written. An existing file is unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".", suffix=".tmp") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        temporary_path.replace(path)


def get_data_directory() -> Path:
    """Return `$XDG_DATA_HOME/sonic_ros`, for files that cannot be regenerated: recordings."""
    return platformdirs.user_data_path(_APPLICATION_NAME)


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/sonic_ros`, for files that can be regenerated: pruned graphs, engines, models."""
    return platformdirs.user_cache_path(_APPLICATION_NAME)
