"""The channels of a recording that is being read, and their decoders."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcap import records
from mcap_ros2.decoder import DecoderFactory

from sonic_ros.recording import layout


@dataclass
class Channel:
    """A topic, and the definition of its messages."""

    topic: str
    schema: records.Schema
    decoder: Callable[[bytes], Any] | None = None

    def decode(self, data: bytes) -> Any:
        """Return the message, with `?` for each non-ASCII byte of a string that is not UTF-8."""
        self.decoder = self.decoder or DecoderFactory().decoder_for("cdr", self.schema)
        if self.decoder is None:
            raise ValueError(f"unknown schema encoding {self.schema.encoding!r}")
        while True:
            try:
                return self.decoder(data)
            except UnicodeDecodeError as error:
                length_prefix = struct.pack("<I", len(error.object) + 1)
                if length_prefix + error.object not in data:
                    raise
                replacement = bytes(byte if byte < 128 else ord("?") for byte in error.object)
                data = data.replace(length_prefix + error.object, length_prefix + replacement)


class ChannelTable:
    """The channel definitions, from any intact copy."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self._schemas: dict[int, records.Schema] = {}

    def add_record(self, record: Any) -> None:
        """Add the definitions that `record` holds, if any."""
        if isinstance(record, records.Schema):
            self._schemas[record.id] = record
        elif isinstance(record, records.Channel) and record.schema_id in self._schemas:
            self.channels[record.id] = Channel(record.topic, self._schemas[record.schema_id])
        elif isinstance(record, records.Metadata) and record.name == layout.CHANNEL_METADATA:
            for channel_id in filter(str.isdecimal, record.metadata):
                topic, type_name, definition = json.loads(record.metadata[channel_id])
                schema = records.Schema(id=1, data=definition.encode(), encoding="ros2msg", name=type_name)
                self.channels[int(channel_id)] = Channel(topic, schema)

    def get_channel_ids(self, type_name: str) -> list[int]:
        """Return the channels whose message type is `type_name`."""
        return [
            channel_id for channel_id, channel in self.channels.items() if channel.schema.name == type_name
        ]
