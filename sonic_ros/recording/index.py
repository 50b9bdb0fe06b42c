"""Random access to the messages of a recording. Opening reads only record headers, so that an hour opens quickly."""

import bisect
import contextlib
import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcap import records
from mcap.opcode import Opcode

from sonic_ros.recording.channel_table import ChannelTable
from sonic_ros.recording.layout import TICK_TYPE
from sonic_ros.recording.records import PARSE_ERRORS, extract_messages
from sonic_ros.recording.scanner import RecordExtent, Scanner

_MAX_UNCHUNKED_BYTES = 256 * 1024  # of a block of messages that are not in a chunk
_MESSAGE_INDEX_PREFIX = struct.Struct("<9xHI")  # channel ID, length of the entries
_INDEX_ENTRY_BYTES = 16


class Block(NamedTuple):
    """Bytes that are read together: a chunk, or consecutive messages. `end` is exclusive."""

    start: int
    end: int
    tick_count: int | None  # None until the messages have been counted


def _group_extents(extents: Iterable[RecordExtent], tick_channel_ids: list[int]) -> list[Block]:
    """Return the blocks. A chunk's tick count comes from the message index that follows it, if there is one."""
    blocks: list[Block] = []
    is_chunk = True  # whether the last block is one
    for opcode, start, end, leading_bytes in extents:
        if (
            opcode == Opcode.MESSAGE_INDEX
            and is_chunk
            and blocks
            and end - start >= _MESSAGE_INDEX_PREFIX.size
        ):
            channel_id, length = _MESSAGE_INDEX_PREFIX.unpack_from(leading_bytes)
            if channel_id in tick_channel_ids and blocks[-1].tick_count is None:
                blocks[-1] = blocks[-1]._replace(tick_count=length // _INDEX_ENTRY_BYTES)
        elif opcode == Opcode.MESSAGE and not is_chunk and end - blocks[-1].start <= _MAX_UNCHUNKED_BYTES:
            blocks[-1] = blocks[-1]._replace(end=end)
        elif opcode in (Opcode.CHUNK, Opcode.MESSAGE):
            blocks.append(Block(start, end, None))
            is_chunk = opcode == Opcode.CHUNK
    return blocks


class RecordingIndex:
    """Numbers the ticks of a file from 0, in the order of the file. Any thread can read blocks.

    Attributes:
        channel_table: The file's channels.
        tick_channel_ids: Those of them that hold ticks.
        blocks: In the order of the file.
        start_indices: The index of each block's first tick, followed by the number of ticks.
        is_truncated: The file ends prematurely.

    Raises:
        OSError: The file cannot be read.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.channel_table = ChannelTable()
        with path.open("rb") as file:
            scanner = Scanner(file)
            leading_records = itertools.takewhile(
                lambda record: not isinstance(record, records.Message), scanner.scan_records()
            )
            for record in itertools.chain(scanner.summary, leading_records):
                self.channel_table.add_record(record)
            self.tick_channel_ids = self.channel_table.get_channel_ids(TICK_TYPE)
            self.blocks = _group_extents(scanner.scan_extents(), self.tick_channel_ids)
            self.is_truncated = scanner.is_truncated
        self.start_indices = [0, *itertools.accumulate(self._count_ticks())]

    def _count_ticks(self) -> Iterator[int]:
        for block_index, block in enumerate(self.blocks):
            if block.tick_count is None:
                messages = self.read_block(block_index) or []
                yield sum(channel_id in self.tick_channel_ids for channel_id, _ in messages)
            else:
                yield block.tick_count

    def find_block(self, tick_index: int) -> int:
        """Return the index of the block that holds the tick with `tick_index`."""
        return bisect.bisect_right(self.start_indices, tick_index) - 1

    def read_block(self, block_index: int) -> list[tuple[int, bytes]] | None:
        """Return the channel ID and the CDR of each message of a block, or None if it is corrupt or unreadable."""
        start, end, _ = self.blocks[block_index]
        with contextlib.suppress(OSError, *PARSE_ERRORS), self._path.open("rb") as file:
            file.seek(start)
            return extract_messages(file.read(end - start))
        return None
