"""Reads pickle and joblib files."""

import bz2
import lzma
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lz4.frame  # type: ignore[import-untyped]

from sonic_ros.errors import InputError
from sonic_ros.files import require_file
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.containers.unpickler import load_plain_data
from sonic_ros.motion.limits import MAX_FILE_BYTES, check_file_size

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {  # joblib's, by magic number
    b"\x78": zlib.decompressobj,
    b"\x1f\x8b": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    b"BZ": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
    b"\x5d\x00": lzma.LZMADecompressor,
    b"\x04\x22\x4d\x18": lz4.frame.LZ4FrameDecompressor,
}


def read_file_bytes(path: Path, description: str) -> bytes:
    """Return the content of a motion file, which `description` names in errors, after checking its size."""
    check_file_size(path, require_file(path, description, "Check the path.").stat().st_size)
    return path.read_bytes()


def _decompress(path: Path, content: bytes) -> bytes:
    for magic_number, create_decompressor in _DECOMPRESSORS.items():
        if content.startswith(magic_number):
            try:
                content = create_decompressor().decompress(content, MAX_FILE_BYTES + 1)
            except (zlib.error, lzma.LZMAError, OSError, RuntimeError) as error:
                raise InputError(f"{path}: it cannot be decompressed ({error}). Save it again.") from None
            check_file_size(path, len(content))
            break
    return content


def load_pickle(source: object, content: bytes, offset: int, load_trusted: Callable[[], Any] | None) -> Any:
    """Return the value of the pickle at `content[offset]`.

    Args:
        source: Names the file in messages.
        content: The uncompressed file.
        offset: Start of the pickle.
        load_trusted: Loads the file without restrictions, if it is not plain data. None without the user's consent.

    Raises:
        NotAMotionError: The pickle is not plain data, and is not trusted.
        InputError: `load_trusted` has failed.
    """
    try:
        return load_plain_data(content, offset)
    except pickle.UnpicklingError as error:
        if load_trusted is None:
            raise NotAMotionError(
                f"{source}: it is not a pickle of plain containers and numpy arrays: {error}. Loading any other "
                "pickle can execute arbitrary code; if you trust this file, convert it to a clip with "
                "`sonic convert IN OUT --trust-pickle`."
            ) from None
    try:
        return load_trusted()
    except Exception as error:  # unpickling may raise anything
        raise InputError(
            f"{source}: it cannot be unpickled ({type(error).__name__}: {error}). "
            "Save it again as a dict of numpy arrays."
        ) from None


def read_pickle(path: Path, *, is_trusted: bool) -> Any:
    """Return the value in a pickle or joblib file. Only if `is_trusted` may that execute code."""

    def load_trusted() -> Any:
        import joblib  # type: ignore[import-untyped]  # it reads plain pickles too

        return joblib.load(path)

    content = _decompress(path, read_file_bytes(path, "a motion's pickle"))
    return load_pickle(path, content, 0, load_trusted if is_trusted else None)
