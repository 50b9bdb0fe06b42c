"""Upstream's ZMQ input format: the topic, a JSON header padded to 1280 bytes, then the arrays that it lists."""

import functools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError

HEADER_BYTES = 1280
MAX_MESSAGE_BYTES = 1 << 20  # 4000 frames of joints, or 1300 with the human pose
_MAX_DIMENSION_COUNT = 8
_NUMPY_TYPE_CODES = {
    "f64": "f8",
    "f32": "f4",
    "f16": "f2",
    "i64": "i8",
    "i32": "i4",
    "i16": "i2",
    "i8": "i1",
    "u8": "u1",
}
_HEADER_TYPE_NAMES = {code: name for name, code in _NUMPY_TYPE_CODES.items()} | {"b1": "bool"}
_DTYPE_KIND_DESCRIPTIONS = {"f": "f32 or f64", "iu": "i32 or i64", "fiu": "a number"}


class _Field(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start_offset: int
    end_offset: int


@functools.lru_cache(maxsize=32)  # a sender repeats a few headers
def _parse_header(header_bytes: bytes) -> tuple[Any, dict[str, _Field], int]:
    """Return the protocol version, the fields by name, and the expected length of the message."""
    fields = {}
    offset = HEADER_BYTES
    try:
        header = json.loads(header_bytes.partition(b"\0")[0])
        byte_order = "<" if header.get("endian", "le") == "le" else ">"
        for entry in header["fields"]:
            shape = tuple(entry["shape"])
            if len(shape) > _MAX_DIMENSION_COUNT:
                raise ValueError
            if not all(type(size) is int and 0 <= size <= MAX_MESSAGE_BYTES for size in shape):
                raise ValueError
            type_name = "u8" if entry["dtype"] == "bool" else entry["dtype"]
            # As upstream, assume that an unknown type has four bytes.
            dtype = np.dtype(byte_order + _NUMPY_TYPE_CODES.get(type_name, "V4"))
            end_offset = offset + dtype.itemsize * math.prod(shape)
            fields[entry["name"]] = _Field(dtype, shape, offset, end_offset)
            offset = end_offset
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"its header is invalid; expected {HEADER_BYTES} bytes of JSON with each field's name, dtype and shape"
        ) from None
    return header.get("v"), fields, offset


class ZmqMessage:
    """One received message. A field is validated when it is read, so unused fields may contain anything.

    Every method raises `InputError` for invalid data.

    Args:
        body: The message without its topic.

    Attributes:
        version: The header's protocol version, not validated.
    """

    def __init__(self, body: bytes | memoryview) -> None:
        self._body = body
        self.version, self._fields, self._expected_length = _parse_header(bytes(body[:HEADER_BYTES]))

    def validate_length(self) -> None:
        """Raise if the message is oversized or truncated."""
        if len(self._body) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"it has {len(self._body)} bytes, and the limit is {MAX_MESSAGE_BYTES}; send smaller messages"
            )
        if len(self._body) < self._expected_length:
            raise InputError(f"it has {len(self._body)} bytes, but its header lists {self._expected_length}")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def read_array(self, name: str, dtype_kinds: str = "f") -> NDArray[Any]:
        """Return a non-empty view of a field.

        Args:
            name: The field's name.
            dtype_kinds: The accepted values of numpy's `dtype.kind`: "f", "iu" or "fiu".
        """
        field = self._fields.get(name)
        if field is None:
            raise InputError(f"the field {name} is missing")
        if field.dtype.kind not in dtype_kinds:
            raise InputError(
                f"{name} has the wrong dtype, {field.dtype.name}; send {_DTYPE_KIND_DESCRIPTIONS[dtype_kinds]}"
            )
        if not field.start_offset < field.end_offset <= len(self._body):
            raise InputError(f"{name} is empty or truncated")
        return np.ndarray(field.shape, field.dtype, self._body, field.start_offset)

    def read_vector(self, name: str, size: int) -> Floats:
        """Return a float64 copy of a field of `size` values, or of the first of several such rows."""
        values = self.read_array(name)
        if values.size != size and values.shape[1:] != (size,):
            raise InputError(f"{name} has shape {list(values.shape)}; send {size} values")
        return values.ravel()[:size].astype(float)

    def read_scalar(self, name: str, default: float | None = None) -> float:
        """Return a field's first value, which must be finite. Without a `default`, the field is required."""
        if default is not None and name not in self._fields:
            return default
        value = self.read_array(name, "fiu").item(0)
        if not math.isfinite(value):
            raise InputError(f"{name} is not finite: {value}")
        return float(value)


def pack(topic: str, fields: Mapping[str, ArrayLike], version: int = 1) -> bytes:
    """Serialise a message as upstream's clients do.

    Args:
        topic: The prefix of the message, such as "pose".
        fields: The arrays by name. Each keeps its dtype and shape.
        version: The protocol version.

    Raises:
        InputError: The header would exceed `HEADER_BYTES`.
    """
    arrays = {name: np.atleast_1d(values) for name, values in fields.items()}
    entries = [
        {"name": name, "dtype": _HEADER_TYPE_NAMES[array.dtype.str[1:]], "shape": array.shape}
        for name, array in arrays.items()
    ]
    header = json.dumps({"v": version, "endian": "le", "count": 1, "fields": entries}, separators=(",", ":"))
    if len(header) > HEADER_BYTES:
        raise InputError(f"{len(arrays)} fields do not fit the header's {HEADER_BYTES} bytes. Send fewer.")
    payload = (array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays.values())
    return b"".join((topic.encode(), header.encode().ljust(HEADER_BYTES, b"\0"), *payload))
