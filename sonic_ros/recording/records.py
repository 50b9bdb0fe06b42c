"""Strict parsing of single MCAP records (https://mcap.dev/spec), with bounded memory.

The `mcap` library's readers trust length fields and stop at the first error, so only its record classes
are used here. Each function raises one of `PARSE_ERRORS` on corrupt data.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap_ros2._vendor.rosidl_adapter.parser import InvalidSpecification

# lz4 raises RuntimeError and EOFError.
PARSE_ERRORS = (McapError, zstandard.ZstdError, struct.error, ValueError, RuntimeError, EOFError)
# A message can also have a definition that is invalid, or that lacks an expected field.
DECODE_ERRORS = (*PARSE_ERRORS, InvalidSpecification, AttributeError, TypeError, LookupError)
RECORD_PREFIX = struct.Struct("<BQ")  # opcode, body length
MAX_RECORD_BYTES = 32 * 2**20  # sonic_ros chunks hold 256 KiB, and those of the `mcap` tool 4 MiB
_MESSAGE_PREFIX = struct.Struct("<H20x")  # channel ID, then the sequence number and two times
_MESSAGE_OPCODE = int(Opcode.MESSAGE)

_RECORD_CLASSES: dict[int, Any] = {
    Opcode.HEADER: records.Header,
    Opcode.FOOTER: records.Footer,
    Opcode.SCHEMA: records.Schema,
    Opcode.CHANNEL: records.Channel,
    Opcode.MESSAGE: records.Message,
    Opcode.CHUNK: records.Chunk,
    Opcode.MESSAGE_INDEX: records.MessageIndex,
    Opcode.CHUNK_INDEX: records.ChunkIndex,
    Opcode.ATTACHMENT: records.Attachment,
    Opcode.ATTACHMENT_INDEX: records.AttachmentIndex,
    Opcode.STATISTICS: records.Statistics,
    Opcode.METADATA: records.Metadata,
    Opcode.METADATA_INDEX: records.MetadataIndex,
    Opcode.SUMMARY_OFFSET: records.SummaryOffset,
    Opcode.DATA_END: records.DataEnd,
}


def parse_record(opcode: int, body: bytes) -> Any:
    """Return the record, provided that it serializes to exactly `body` again."""
    if opcode not in _RECORD_CLASSES:
        raise ValueError(f"unknown opcode {opcode}")
    stream = ReadDataStream(io.BytesIO(body))
    if opcode == Opcode.MESSAGE:
        return records.Message.read(stream, len(body))
    try:
        record = _RECORD_CLASSES[opcode].read(stream)
    except OverflowError:
        raise ValueError("a length field is out of range") from None
    builder = RecordBuilder()
    record.write(builder)
    if builder.end()[RECORD_PREFIX.size :] != body:
        raise ValueError("the length fields are inconsistent")
    return record


def _split_records(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield the offset, the opcode and the body of each of the consecutive records in `data`."""
    offset = 0
    while offset < len(data):
        opcode, length = RECORD_PREFIX.unpack_from(data, offset)
        end = offset + RECORD_PREFIX.size + length
        if end > len(data):
            raise ValueError("a record exceeds its section")
        yield offset, opcode, data[end - length : end]
        offset = end


def parse_records(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the offset and the record of each of the consecutive records in `data`."""
    for offset, opcode, body in _split_records(data):
        yield offset, parse_record(opcode, body)


def _decompress_chunk(chunk: records.Chunk) -> bytes:
    """Decompress as a stream, because the one-shot functions allocate the size that the frame header declares."""
    if chunk.uncompressed_size > MAX_RECORD_BYTES:
        raise ValueError(f"uncompressed_size is {chunk.uncompressed_size}; the limit is {MAX_RECORD_BYTES}")
    stream: Any = io.BytesIO(chunk.data)
    if chunk.compression == "zstd":
        stream = zstandard.ZstdDecompressor().stream_reader(stream)
    elif chunk.compression == "lz4":
        stream = lz4.frame.open(stream)
    elif chunk.compression:
        raise ValueError(f"unknown compression {chunk.compression!r}")
    data: bytes = stream.read(chunk.uncompressed_size + 1)
    if len(data) != chunk.uncompressed_size or chunk.uncompressed_crc not in (0, zlib.crc32(data)):
        raise ValueError("the chunk's size or CRC does not match")
    return data


def unpack_chunk(chunk: records.Chunk) -> list[tuple[int, Any]]:
    """Return the chunk's records with their offsets, after checking its size, CRC and time range."""
    contents = list(parse_records(_decompress_chunk(chunk)))
    log_times = [record.log_time for _, record in contents if isinstance(record, records.Message)] or [0]
    if (chunk.message_start_time, chunk.message_end_time) != (min(log_times), max(log_times)):
        raise ValueError("the chunk's time range does not match")
    return contents


def extract_messages(data: bytes) -> list[tuple[int, bytes]]:
    """Return the channel ID and the payload of each message in `data`: one chunk, or consecutive other records."""
    if data and data[0] == Opcode.CHUNK:
        data = _decompress_chunk(parse_record(Opcode.CHUNK, data[RECORD_PREFIX.size :]))
    return [
        (_MESSAGE_PREFIX.unpack_from(body)[0], body[_MESSAGE_PREFIX.size :])
        for _, opcode, body in _split_records(data)
        if opcode == _MESSAGE_OPCODE
    ]


def is_record_start(data: bytes) -> bool:
    """Return whether `data`, which ends before its record does, can be the start of a valid record.

    Chunks and message indexes store their length twice. That distinguishes a truncated file from one with a
    corrupt length field.
    """
    if data and data[0] not in _RECORD_CLASSES:
        return False
    try:
        opcode, length = RECORD_PREFIX.unpack_from(data)
        if opcode == Opcode.CHUNK:
            (name_length,) = struct.unpack_from("<I", data, 37)
            (data_length,) = struct.unpack_from("<Q", data, 41 + name_length)
            return bool(length == 40 + name_length + data_length)
        if opcode == Opcode.MESSAGE_INDEX:
            return bool(length == 6 + struct.unpack_from("<I", data, 11)[0])
    except struct.error:
        return True
    return bool(length <= MAX_RECORD_BYTES and (opcode != Opcode.DATA_END or length == 4))
