"""Reads npy and npz files. An array of dtype object is a pickle, and is read as `pickle_reader` does."""

import contextlib
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.files import require_file
from sonic_ros.motion.containers.pickle_reader import load_pickle, read_file_bytes
from sonic_ros.motion.limits import check_file_size

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def _parse_npy(source: object, content: bytes, is_trusted: bool) -> Any:
    def load_trusted() -> Any:
        return np.load(io.BytesIO(content), allow_pickle=True).tolist()

    stream = io.BytesIO(content)
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.hasobject:
            return load_pickle(source, content, stream.tell(), load_trusted if is_trusted else None)
        values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if is_fortran_order else "C")
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise InputError(f"{source}: it is not a numpy array ({error}). Write it again with numpy.") from None


def read_npy(path: Path, *, is_trusted: bool) -> Any:
    """Return the array or the pickled value in an npy file. Only if `is_trusted` may that execute code."""
    return _parse_npy(path, read_file_bytes(path, "a motion's npy file"), is_trusted)


def _create_zip_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: it is not an npz file ({error}). Write it again with numpy.savez.")


class _NpzArrays(Mapping[str, Any]):
    """Reads each array on first access. The size limit applies to those that are read."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, is_trusted: bool) -> None:
        self._path = path
        self._archive = archive
        self._is_trusted = is_trusted
        self._members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        self._values: dict[str, Any] = {}
        check_file_size(path, max((member.file_size for member in self._members.values()), default=0))

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            check_file_size(self._path, sum(self._members[name].file_size for name in (*self._values, key)))
            try:
                content = self._archive.read(self._members[key])
            except _ZIP_ERRORS as error:
                raise _create_zip_error(self._path, error) from None
            self._values[key] = _parse_npy(f"{self._path}: `{key}`", content, self._is_trusted)
        return self._values[key]


@contextlib.contextmanager
def open_npz(path: Path, *, is_trusted: bool) -> Iterator[Mapping[str, Any]]:
    """Yield the arrays of an npz file by name. Only if `is_trusted` may reading one execute code."""
    require_file(path, "a motion's npz file", "Check the path.")
    try:
        archive = zipfile.ZipFile(path)
    except _ZIP_ERRORS as error:
        raise _create_zip_error(path, error) from None
    with archive:
        yield _NpzArrays(path, archive, is_trusted)
