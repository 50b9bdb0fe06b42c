"""Reads an MCAP file sequentially, verifies every verifiable byte, and resumes after corruption."""

import json
import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from mcap import records
from mcap.opcode import Opcode

from sonic_ros.recording import layout
from sonic_ros.recording.records import (
    MAX_RECORD_BYTES,
    PARSE_ERRORS,
    RECORD_PREFIX,
    is_record_start,
    parse_record,
    parse_records,
    unpack_chunk,
)

MAGIC = b"\x89MCAP0\r\n"
_FOOTER_PREFIX = RECORD_PREFIX.pack(Opcode.FOOTER, 20)
_TRAILER = struct.Struct("<9sQQI8s")  # footer prefix, summary_start, summary_offset_start, summary_crc, magic
_DATA_END_BYTES = 13
_BLOCK_BYTES = 2**20
_SIGNATURE_BYTES = 64  # no signature below is longer
# The start of a compressed chunk, or of a sonic_ros metadata record.
_SIGNATURE = re.compile(rb"\x06.{36}(?:\x04\0\0\0zstd|\x03\0\0\0lz4)|\x0c.{12}sonic_ros", re.DOTALL)


class CorruptRange(NamedTuple):
    """Bytes that failed verification. `end` is exclusive."""

    start: int
    end: int
    may_contain_messages: bool


class RecordExtent(NamedTuple):
    """The location of a record whose content has not been verified. `end` is exclusive."""

    opcode: int
    start: int
    end: int
    leading_bytes: bytes


class _TruncatedError(Exception):
    """The file ends inside a record that is otherwise consistent."""


def _verify_header(header: records.Header) -> None:
    # A tool that rewrites the file puts its own name in `library`; a corrupt byte keeps the length.
    is_altered = (
        len(header.library) == len(layout.MCAP_LIBRARY_NAME) and header.library != layout.MCAP_LIBRARY_NAME
    )
    if header.profile != layout.PROFILE or is_altered:
        raise ValueError("unexpected profile or library")


def _verify_metadata(record: records.Metadata) -> None:
    values = record.metadata
    if record.name == layout.CHANNEL_METADATA or values.get("format_version") == "2" or "checksum" in values:
        if values.get(layout.CHECKSUM_KEY) != layout.compute_checksum(record.name, values):
            raise ValueError("the metadata checksum does not match")
    elif record.name == layout.RUN_METADATA and values.get("format_version", "1") == "1":
        # Format 1 has no checksum, so only its structure can be verified.
        if values.keys() != {"format_version", "options", "parameters"}:
            raise ValueError("unexpected metadata keys")
        json.loads(values["options"])
        json.loads(values["parameters"])


class Scanner:
    """One pass over an open file.

    Attributes:
        summary: The records of the summary section; empty if it is absent or corrupt.
        is_truncated: The file ends prematurely, as after SIGKILL or on a full disk. Set by a scan.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._file_size = os.fstat(file.fileno()).st_size
        self._has_trailer = False
        self._summary_start: int | None = None
        self._expected_indexes: dict[int, list[tuple[int, int]]] = {}  # of the last chunk, by channel id
        self._unchunked_channel_ids: set[int] = set()
        self.summary: list[Any] = []
        self.is_truncated = False
        self._read_summary()

    def _read_bytes(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)

    def _read_summary(self) -> None:
        footer_start = self._file_size - _TRAILER.size
        if footer_start < len(MAGIC):
            return
        trailer = self._read_bytes(footer_start, _TRAILER.size)
        prefix, start, _, expected_crc, magic = _TRAILER.unpack(trailer)
        self._has_trailer = prefix == _FOOTER_PREFIX or magic == MAGIC
        start = start or footer_start
        if prefix != _FOOTER_PREFIX or magic != MAGIC or not 0 <= footer_start - start <= MAX_RECORD_BYTES:
            return
        data = self._read_bytes(start, footer_start - start)
        if expected_crc in (0, zlib.crc32(data + trailer[:25])):
            try:
                self.summary = [record for _, record in parse_records(data)]
            except PARSE_ERRORS:
                return
            self._summary_start = start

    def _read_record(self, offset: int) -> tuple[list[Any], int]:
        """Return the verified record at `offset`, or the contents of a chunk, and the next offset."""
        leading_bytes = self._read_bytes(offset, _SIGNATURE_BYTES)
        opcode, length = RECORD_PREFIX.unpack_from(leading_bytes.ljust(RECORD_PREFIX.size, b"\0"))
        end = offset + RECORD_PREFIX.size + length
        if end > self._file_size and not self._has_trailer and is_record_start(leading_bytes):
            raise _TruncatedError
        if end > self._file_size or length > MAX_RECORD_BYTES:
            raise ValueError(f"the record length is {length}")
        record = parse_record(opcode, self._read_bytes(end - length, length))
        if isinstance(record, records.Chunk):
            contents = unpack_chunk(record)
            self._expected_indexes = {}
            for chunk_offset, inner_record in contents:
                if isinstance(inner_record, records.Message):
                    index_entries = self._expected_indexes.setdefault(inner_record.channel_id, [])
                    index_entries.append((inner_record.log_time, chunk_offset))
            return [inner_record for _, inner_record in contents], end
        self._verify_record(record)
        return [record], end

    def _verify_record(self, record: Any) -> None:
        if isinstance(record, records.Header):
            _verify_header(record)
        elif isinstance(record, records.Metadata):
            _verify_metadata(record)
        elif isinstance(record, records.MessageIndex):
            if sorted(record.records) != sorted(self._expected_indexes.pop(record.channel_id, [])):
                raise ValueError("the message index does not match its chunk")
        elif isinstance(record, records.Channel):
            self._unchunked_channel_ids.add(record.id)
        elif isinstance(record, records.Message):
            if record.channel_id not in self._unchunked_channel_ids:
                raise ValueError("a message is outside a chunk")
        elif not isinstance(record, records.Schema | records.Attachment | records.DataEnd):
            raise ValueError("a summary record is in the data section")

    def _find_record(self, start: int, limit: int) -> int | None:
        """Return the offset of the first valid record with a signature in [start, limit)."""
        for block_start in range(start, min(limit, self._file_size), _BLOCK_BYTES):
            block = self._read_bytes(block_start, _BLOCK_BYTES + _SIGNATURE_BYTES)
            match = _SIGNATURE.search(block)
            while match:
                offset = block_start + match.start()
                try:
                    self._read_record(offset)
                except _TruncatedError:
                    return offset
                except PARSE_ERRORS:
                    match = _SIGNATURE.search(block, match.start() + 1)
                else:
                    return offset
        return None

    def _compute_crc(self, end: int) -> int:
        crc = 0
        for start in range(0, end, _BLOCK_BYTES):
            crc = zlib.crc32(self._read_bytes(start, min(_BLOCK_BYTES, end - start)), crc)
        return crc

    def _verify_summary(self, start: int) -> Iterator[CorruptRange]:
        """Check all that follows the data end record."""
        if start == self._summary_start:
            return
        remainder = self._read_bytes(start, MAX_RECORD_BYTES)
        has_trailing_data = MAGIC in remainder  # the trailer is followed by more bytes
        if self._has_trailer or has_trailing_data:
            yield CorruptRange(start, self._file_size, may_contain_messages=remainder.count(MAGIC) > 1)
        else:
            self.is_truncated = True

    def scan_extents(self) -> Iterator[RecordExtent]:
        """Locate the data section's records without reading their content, and skip what is not a record."""
        self.is_truncated = not self._has_trailer
        offset: int | None = len(MAGIC)
        search_start = len(MAGIC)  # after the start of the last record, whose length may have been corrupt
        while offset is not None and offset != self._summary_start:
            leading_bytes = self._read_bytes(offset, _SIGNATURE_BYTES)
            opcode, length = RECORD_PREFIX.unpack_from(leading_bytes.ljust(RECORD_PREFIX.size, b"\0"))
            end = offset + RECORD_PREFIX.size + length
            if end > self._file_size or length > MAX_RECORD_BYTES or not is_record_start(leading_bytes):
                offset = self._find_record(search_start, self._file_size)
                search_start = (offset or 0) + 1
            elif opcode == Opcode.DATA_END:
                return
            else:
                yield RecordExtent(opcode, offset, end, leading_bytes)
                search_start = offset + 1
                offset = end

    def scan_records(self) -> Iterator[Any]:
        """Yield the data section's records, with chunks unpacked, and a `CorruptRange` for each failure."""
        offset = len(MAGIC)
        is_intact = self._read_bytes(0, len(MAGIC)) == MAGIC
        if not is_intact:
            if self._find_record(0, _BLOCK_BYTES) is None:  # another type of file, of any size
                return
            yield CorruptRange(0, offset, may_contain_messages=False)
        while offset != self._summary_start:
            try:
                contents, end = self._read_record(offset)
            except (_TruncatedError, *PARSE_ERRORS) as error:
                next_offset = self._find_record(offset + 1, self._file_size)
                if isinstance(error, _TruncatedError) and next_offset is None:
                    self.is_truncated = True
                    return
                is_intact = False
                end = next_offset or self._summary_start or self._file_size
                is_data_end = offset + _DATA_END_BYTES == self._summary_start
                yield CorruptRange(offset, end, may_contain_messages=not is_data_end)
                if not offset < end < self._file_size:
                    return
            else:
                if contents and isinstance(contents[0], records.DataEnd):
                    expected_crc = contents[0].data_section_crc  # 0 in format 1
                    if is_intact and expected_crc and expected_crc != self._compute_crc(offset):
                        yield CorruptRange(0, end, may_contain_messages=False)
                    yield from self._verify_summary(end)
                    return
                yield from contents
            offset = end
