"""Finds the faults of a recording, and its corrupt and missing parts, in one pass that decodes little."""

import dataclasses
import re
from typing import Any, NamedTuple

from sonic_ros.recording import layout
from sonic_ros.recording.channel_table import Channel
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.losses import LossReport
from sonic_ros.recording.records import DECODE_ERRORS
from sonic_ros.recording.scanner import CorruptRange

_FAULT_FIELD_PATTERN = re.compile(rb"^string fault\b.*\n", re.MULTILINE)
_END_CAUSE = "the recording ends here, before the controller reported a cause"


class Fault(NamedTuple):
    """The start of a fault.

    Attributes:
        frame_index: The first frame with the fault, or the last frame if the ticks stopped before it.
        name: The guard that latched damping, or `operator`, `crash`, `controller_lost`, ...
        cause: Its description.
    """

    frame_index: int
    name: str
    cause: str


def _create_prefix_channel(channel: Channel) -> Channel:
    """Return a channel that decodes a tick only up to its `fault`, which is far faster."""
    match = _FAULT_FIELD_PATTERN.search(channel.schema.data)
    definition = channel.schema.data[: match.end()] if match else channel.schema.data
    return Channel(channel.topic, dataclasses.replace(channel.schema, data=definition))


class FaultSearch:
    """`find_faults` may run in one thread while another reads the results so far.

    Attributes:
        reader: The recording.
        faults: In the order of the file. The list is replaced, never modified.
        progress: The fraction of the file that has been searched; 1 once the results are complete.
        losses: The parts that could not be read; valid once the results are complete.
    """

    def __init__(self, reader: FrameReader) -> None:
        self.faults: list[Fault] = []
        self.progress = 0.0
        self.losses = LossReport(
            has_metadata=bool(reader.log.metadata), is_truncated=reader.index.is_truncated
        )
        self.reader = reader
        channel_table = reader.index.channel_table
        self._channels = channel_table.channels
        self._prefix_channels = {
            channel_id: _create_prefix_channel(self._channels[channel_id])
            for channel_id in reader.index.tick_channel_ids
        }
        self._status_channel_ids = channel_table.get_channel_ids(layout.STATUS_TYPE)
        self._tick_fault = ""
        self._status_fault = ""
        self._status_cause = ""

    def _handle_tick(self, frame_index: int, channel_id: int, data: bytes) -> None:
        tick = self._prefix_channels[channel_id].decode(data)
        self.losses.add_tick(int(tick.tick))
        name = str(tick.fault)
        if name not in ("", layout.SHUTDOWN_FAULT, self._tick_fault):
            # A status and its tick can arrive in either order. Only the status has every fault's cause.
            cause = "; ".join(self._channels[channel_id].decode(data).causes)
            fault = Fault(frame_index, name, self._status_cause if name == self._status_fault else cause)
            self.faults = [*self.faults, fault]
        self._tick_fault = name

    def _handle_status(self, status: Any) -> None:
        if status.fault == layout.SHUTDOWN_FAULT:
            return
        self._status_fault = str(status.fault)
        self._status_cause = str(status.cause)
        if self.faults and self.faults[-1].name == self._status_fault == self._tick_fault:
            self.faults = [*self.faults[:-1], self.faults[-1]._replace(cause=self._status_cause)]

    def _search_block(self, block_index: int) -> None:
        index = self.reader.index
        messages = index.read_block(block_index)
        if messages is None:
            start, end, _ = index.blocks[block_index]
            self.losses.add_range(CorruptRange(start, end, may_contain_messages=True))
        frame_index = index.start_indices[block_index] - 1
        for channel_id, data in messages or ():
            try:
                if channel_id in self._prefix_channels:
                    frame_index = min(frame_index + 1, self.reader.frame_count - 1)
                    self._handle_tick(frame_index, channel_id, data)
                elif channel_id in self._status_channel_ids:
                    self._handle_status(self._channels[channel_id].decode(data))
            except DECODE_ERRORS:
                self.losses.undecodable_count += 1

    def _add_final_fault(self) -> None:
        """Add a fault that no tick has, such as a crash or a stall, because the ticks stopped."""
        last_index = self.reader.frame_count - 1
        last_name = self.faults[-1].name if self.faults else ""
        label = self.reader.log.metadata.get(layout.FAULT_KEY, "")
        if self._status_fault not in ("", last_name):
            self.faults = [*self.faults, Fault(last_index, self._status_fault, self._status_cause)]
        elif label and label != last_name and self._tick_fault in ("", layout.SHUTDOWN_FAULT):
            self.faults = [*self.faults, Fault(last_index, label, _END_CAUSE)]

    def find_faults(self) -> None:
        """Search the whole file."""
        block_count = len(self.reader.index.blocks)
        for block_index in range(block_count):
            self.progress = block_index / block_count
            self._search_block(block_index)
        self._add_final_fault()
        self.progress = 1.0

    def describe_fault(self, frame_index: int, tick_fault: str) -> str:
        """Return the fault at a frame and its cause, or "". `tick_fault` is the frame's own `fault`."""
        for fault in reversed(self.faults):
            if fault.frame_index == frame_index or (
                fault.frame_index < frame_index and fault.name == tick_fault
            ):
                return f"Fault ({fault.name}): {fault.cause}".removesuffix(": ")
        return "" if tick_fault in ("", layout.SHUTDOWN_FAULT) else f"Fault ({tick_fault})"

    def describe_losses(self) -> list[str]:
        """Return one sentence for each corrupt or missing part; none until the results are complete."""
        return (
            self.losses.describe_corruption() + self.losses.describe_omissions() if self.progress == 1 else []
        )
