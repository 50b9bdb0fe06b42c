"""Parses protobuf messages from a memory-mapped file, without copying their payload.

`onnx.load` copies every weight. For a file of the planner's size (774 MB) it takes 1.2 s and 1.5 GB of
memory, where this parser reads the signature in 0.01 s. Caching the signature would not remove that delay:
cache entries are keyed on the file's SHA-256, which takes 0.8 s.
"""

from collections import defaultdict
from mmap import mmap

_WIRE_TYPE_VARINT = 0
_WIRE_TYPE_LENGTH_DELIMITED = 2
_FIXED_WIRE_TYPE_BYTES = {1: 8, 5: 4}
_WIRE_TYPES = (_WIRE_TYPE_VARINT, _WIRE_TYPE_LENGTH_DELIMITED, *_FIXED_WIRE_TYPE_BYTES)
_MAX_VARINT_BYTES = 10
_MAX_FIELD_COUNT = 500_000  # in one message; a graph has one for each node and weight


class Message:
    """The fields of the message in `data[start:end]`, by field number. An absent field reads as empty or 0.

    Raises:
        ValueError: The bytes are not a valid message.
    """

    def __init__(self, data: mmap, start: int, end: int) -> None:
        self._data = data
        self._offset = start
        self._end = end
        self._integers: dict[int, int] = {}
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for _ in range(_MAX_FIELD_COUNT):
            if self._offset >= end:
                break
            field_number, wire_type = divmod(self._read_varint(), 8)
            if field_number == 0 or wire_type not in _WIRE_TYPES:
                raise ValueError(f"invalid tag: field number {field_number}, wire type {wire_type}")
            if wire_type == _WIRE_TYPE_VARINT:
                self._integers[field_number] = self._read_varint()
            else:
                byte_count = _FIXED_WIRE_TYPE_BYTES.get(wire_type) or self._read_varint()
                self._spans[field_number].append((self._offset, self._offset + byte_count))
                self._offset += byte_count
        if self._offset != end:
            raise ValueError(f"the message is truncated, or has more than {_MAX_FIELD_COUNT} fields")

    def has_field(self, field_number: int) -> bool:
        """Return whether a field that is not a varint is present."""
        return bool(self._spans[field_number])

    def get_integer(self, field_number: int) -> int:
        """Return a varint field as a signed 64-bit integer."""
        value = self._integers.get(field_number, 0)
        return value - (1 << 64) if value >> 63 else value

    def get_string(self, field_number: int) -> str:
        """Return a string field, with invalid UTF-8 replaced."""
        return self._data[slice(*self._get_last_span(field_number))].decode(errors="replace")

    def parse_child(self, field_number: int) -> "Message":
        """Parse a singular message field."""
        return Message(self._data, *self._get_last_span(field_number))

    def parse_children(self, field_number: int) -> list["Message"]:
        """Parse a repeated message field."""
        return [Message(self._data, *span) for span in self._spans[field_number]]

    def _get_last_span(self, field_number: int) -> tuple[int, int]:
        return self._spans[field_number][-1] if self.has_field(field_number) else (0, 0)

    def _read_varint(self) -> int:
        value = 0
        end = min(self._offset + _MAX_VARINT_BYTES, self._end)
        for index, byte in enumerate(self._data[self._offset : end]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                self._offset += index + 1
                return value
        raise ValueError(f"unterminated varint at offset {self._offset}")
