"""Writes a recording in the current format."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.writer import Writer

from sonic_ros.recording import layout

_CHUNK_BYTES = 256 * 1024  # under half a second of ticks, the most that SIGKILL can lose
# rosbag2's YAML for keep-last, reliable and transient-local. Every distribution reads the policies as integers.
_LATCHED_QOS_PROFILES = """\
- history: 1
  depth: 1
  reliability: 1
  durability: 1
  deadline: {sec: 0, nsec: 0}
  lifespan: {sec: 0, nsec: 0}
  liveliness: 0
  liveliness_lease_duration: {sec: 0, nsec: 0}
  avoid_ros_namespace_conventions: false
"""


class RecordedMessage(NamedTuple):
    """One message of a recording."""

    topic: str
    stamp: int  # ns
    data: bytes  # CDR


class StreamWriter:
    """Writes a recording to a binary stream. Declare every channel before the first message."""

    def __init__(self, stream: BinaryIO, metadata: Mapping[str, str]) -> None:
        """Write the header and `metadata`, which holds the run's `options` and `parameters` as JSON."""
        self._stream = stream
        self._writer = Writer(stream, chunk_size=_CHUNK_BYTES, enable_data_crcs=True)
        self._writer.start(profile=layout.PROFILE, library=layout.MCAP_LIBRARY_NAME)
        self._add_metadata(layout.RUN_METADATA, {**metadata, "format_version": str(layout.FORMAT_VERSION)})
        self._schema_ids: dict[str, int] = {}
        self._channel_ids: dict[str, int] = {}
        self._unwritten_definitions: dict[str, str] = {}

    def _add_metadata(self, name: str, values: dict[str, str]) -> None:
        self._writer.add_metadata(name, values | {layout.CHECKSUM_KEY: layout.compute_checksum(name, values)})

    def declare_channel(
        self, topic: str, type_name: str, definition: str, *, is_latched: bool = False
    ) -> None:
        """Add a channel.

        Args:
            topic: The channel's topic.
            type_name: The message type, such as `nav_msgs/msg/Odometry`.
            definition: The message definition in the ros2msg encoding.
            is_latched: A bag player must deliver the last message to subscribers that start later.
        """
        if type_name not in self._schema_ids:
            self._schema_ids[type_name] = self._writer.register_schema(
                type_name, "ros2msg", definition.encode()
            )
        metadata = {"offered_qos_profiles": _LATCHED_QOS_PROFILES if is_latched else ""}
        channel_id = self._writer.register_channel(topic, "cdr", self._schema_ids[type_name], metadata)
        self._channel_ids[topic] = channel_id
        self._unwritten_definitions[str(channel_id)] = json.dumps([topic, type_name, definition])

    def write_message(self, topic: str, stamp: int, data: bytes) -> None:
        """Append one message. `stamp` is in ns, and `data` is CDR."""
        if self._unwritten_definitions:
            self._add_metadata(layout.CHANNEL_METADATA, self._unwritten_definitions)
            self._unwritten_definitions = {}
        self._writer.add_message(self._channel_ids[topic], stamp, data, stamp)
        self._stream.flush()

    def write_messages(self, messages: Iterable[RecordedMessage]) -> None:
        """Append each of `messages`."""
        for message in messages:
            self.write_message(*message)

    def finish_recording(self) -> None:
        """Write the last chunk and the summary section."""
        self._writer.finish()  # type: ignore[no-untyped-call]


class LogWriter(StreamWriter):
    """Writes a recording to a new file, chunk by chunk."""

    def __init__(self, path: Path, metadata: Mapping[str, str]) -> None:
        """Create `path`. If its header cannot be written, raise `OSError` and leave no file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("xb")
        try:
            super().__init__(self._file, metadata)
            self._file.flush()
        except OSError:
            self.abort()
            path.unlink()
            raise

    def close(self) -> None:
        """Complete the file."""
        with self._file:
            self.finish_recording()

    def abort(self) -> None:
        """Close the file after a write error. It remains readable as a truncated recording."""
        with contextlib.suppress(OSError):
            self._file.close()
