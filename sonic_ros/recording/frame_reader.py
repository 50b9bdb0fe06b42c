"""Reads any tick of a recording as a `Frame`, with bounded memory."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.recording.frame import DECODED_CHANNEL_NAMES, Frame, FrameBuilder
from sonic_ros.recording.index import RecordingIndex
from sonic_ros.recording.layout import HAND_CHANNEL_NAMES, is_channel_topic
from sonic_ros.recording.log import LogReader
from sonic_ros.recording.records import DECODE_ERRORS

_CACHED_BLOCK_COUNT = 512  # about 2 min of ticks


class FrameReader:
    """The frames of a recording in any format, which may be truncated or corrupt. Use it from one thread.

    Attributes:
        log: For the file's name and metadata.
        index: For the file's messages.
        frame_count: The number of ticks, including those in corrupt chunks.

    Raises:
        InputError: The file is not a recording, or has no tick.
    """

    def __init__(self, path: Path) -> None:
        self.log = LogReader(path)
        self.index = RecordingIndex(path)
        self.frame_count = self.index.start_indices[-1]
        if not self.frame_count:
            cause = (
                "it is truncated before its first tick"
                if self.index.is_truncated
                else "it has no intact tick"
            )
            raise InputError(f"{self.log.display_name}: there is nothing to show, since {cause}.")
        self._channel_names = {
            channel_id: name
            for channel_id, channel in self.index.channel_table.channels.items()
            for name in (*DECODED_CHANNEL_NAMES, *HAND_CHANNEL_NAMES)
            if is_channel_topic(channel.topic, name)
        }
        self._frame_builder = FrameBuilder()
        self._read_block = functools.lru_cache(2)(self.index.read_block)
        self._get_block_frames = functools.lru_cache(_CACHED_BLOCK_COUNT)(self._decode_block)

    def _build_frame(self, channel_id: int, data: bytes, latest_payloads: dict[int, bytes]) -> Frame | None:
        channels = self.index.channel_table.channels
        latest_messages: dict[str, Any] = {}
        with contextlib.suppress(*DECODE_ERRORS):
            for other_id in self._channel_names.keys() & latest_payloads.keys():
                name = self._channel_names[other_id]
                payload = latest_payloads[other_id]
                latest_messages[name] = (
                    payload if name in HAND_CHANNEL_NAMES else channels[other_id].decode(payload)
                )
            return self._frame_builder.build_frame(channels[channel_id].decode(data), latest_messages)
        return None

    def _decode_block(self, block_index: int) -> list[Frame | None]:
        # A tick's other messages precede it, possibly in the previous block. Failing that, the next one is used.
        previous_messages = self._read_block(block_index - 1) if block_index else None
        messages = self._read_block(block_index) or []
        latest_payloads = dict(reversed(messages)) | dict(previous_messages or ())
        frames = []
        for channel_id, data in messages:
            latest_payloads[channel_id] = data
            if channel_id in self.index.tick_channel_ids:
                frames.append(self._build_frame(channel_id, data, latest_payloads))
        return frames

    def read_frame(self, frame_index: int) -> Frame | None:
        """Return a frame, or None if it is corrupt or `frame_index` is out of range."""
        if not 0 <= frame_index < self.frame_count:
            return None
        block_index = self.index.find_block(frame_index)
        frames = self._get_block_frames(block_index)
        offset = frame_index - self.index.start_indices[block_index]
        return frames[offset] if offset < len(frames) else None
