"""Reads a recording. The file contains the message definitions, so no ROS installation is needed."""

import contextlib
import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcap import records

from sonic_ros.errors import InputError
from sonic_ros.files import require_file
from sonic_ros.recording import layout
from sonic_ros.recording.channel_table import ChannelTable
from sonic_ros.recording.layout import TICK_TYPE
from sonic_ros.recording.losses import LossReport
from sonic_ros.recording.records import PARSE_ERRORS
from sonic_ros.recording.scanner import CorruptRange, Scanner
from sonic_ros.text import escape_text

# By rcl_interfaces/ParameterType. No sonic_ros parameter has another type.
PARAMETER_VALUE_FIELDS = {1: "bool_value", 2: "integer_value", 3: "double_value", 4: "string_value"}


class ParameterChange(NamedTuple):
    """A parameter that was set while the controller ran."""

    name: str
    value: Any
    after_tick: int | None  # the last tick recorded before it; None if it precedes the recording


class LogReader:
    """Reads format 1 and format 2 sequentially, and recovers all intact data of a truncated or corrupt file.

    Attributes:
        display_name: The path, escaped for a terminal.
        metadata: The run's metadata record; empty if it is corrupt.
        options: The launch arguments; empty if the metadata is corrupt.
        parameters: The parameter values at the first tick; empty if the metadata is corrupt.
        parameter_changes: The live changes that `read_ticks` has read so far.
        losses: What `read_ticks` has found to be corrupt or missing.
        follows_loss: Ticks are missing immediately before the tick that `read_ticks` has just yielded.
    """

    def __init__(self, path: Path) -> None:
        """Read the metadata of `path`.

        Raises:
            InputError: The file is unreadable, is not a recording, or has an unsupported format version.
        """
        self.path = require_file(path, "a recording", "Specify an .mcap file that sonic_ros wrote.")
        self.display_name = escape_text(str(path))
        self.metadata = self._read_metadata()
        version = self.metadata.get("format_version", "1")
        if version not in layout.READABLE_VERSIONS:
            raise InputError(
                f"{self.display_name}: format_version is {escape_text(version[:20])}; expected "
                f"{' or '.join(layout.READABLE_VERSIONS)}. A newer sonic_ros wrote the file. Upgrade sonic_ros."
            )
        self.options = self._parse_json_object("options")
        self.parameters = self._parse_json_object("parameters")
        self.parameter_changes: list[ParameterChange] = []
        self.losses = LossReport(has_metadata=bool(self.metadata))
        self.follows_loss = False
        self._latest_messages: dict[str, bytes | None] = {}

    @property
    def is_truncated(self) -> bool:
        """Whether the file ends prematurely. Valid once `read_ticks` is exhausted."""
        return self.losses.is_truncated

    def _scan_records(self, channel_table: ChannelTable, losses: LossReport) -> Generator[Any, None, None]:
        try:
            with self.path.open("rb") as file:
                scanner = Scanner(file)
                for record in scanner.summary:
                    channel_table.add_record(record)
                for record in scanner.summary:
                    if isinstance(record, records.Statistics):
                        losses.expected_tick_count = sum(
                            record.channel_message_counts.get(channel_id, 0)
                            for channel_id in channel_table.get_channel_ids(TICK_TYPE)
                        )
                for record in scanner.scan_records():
                    channel_table.add_record(record)
                    yield record
                losses.is_truncated = scanner.is_truncated
        except OSError as error:
            raise InputError(
                f"{self.display_name}: cannot read the recording ({error.strerror}). Copy it to another disk."
            ) from None

    def _read_metadata(self) -> dict[str, str]:
        """Return the run's metadata, or an empty mapping if the metadata record is corrupt."""
        channel_table = ChannelTable()
        losses = LossReport(has_metadata=False)
        is_corrupt = False
        has_sonic_header = False
        with contextlib.closing(self._scan_records(channel_table, losses)) as scanned_records:
            for record in scanned_records:
                if isinstance(record, records.Metadata) and record.name == layout.RUN_METADATA:
                    return {
                        key: value for key, value in record.metadata.items() if key != layout.CHECKSUM_KEY
                    }
                if isinstance(record, records.Message):
                    break
                is_corrupt |= isinstance(record, CorruptRange)
                has_sonic_header |= (
                    isinstance(record, records.Header) and record.library == layout.MCAP_LIBRARY_NAME
                )
        if (has_sonic_header or is_corrupt) and channel_table.get_channel_ids(TICK_TYPE):
            return {}
        if has_sonic_header:
            cause = "corrupt" if is_corrupt else "truncated"
            raise InputError(
                f"{self.display_name}: the recording is {cause} in its metadata; no tick can be read."
            )
        raise InputError(
            f"{self.display_name}: the file is not a sonic_ros recording. Create one with record:=true."
        )

    def _parse_json_object(self, key: str) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            values = json.loads(self.metadata.get(key, "{}"))
            if isinstance(values, dict):
                return values
        raise InputError(
            f"{self.display_name}: the recording is corrupt; its `{key}` metadata is not a JSON object."
        )

    def _add_parameter_event(self, event: Any) -> None:
        for parameter in event.changed_parameters:
            value = getattr(parameter.value, PARAMETER_VALUE_FIELDS.get(parameter.value.type, ""), None)
            self.parameter_changes.append(ParameterChange(parameter.name, value, self.losses.last_tick))

    def read_ticks(self) -> Iterator[Any]:
        """Yield each `sonic_ros/msg/Tick` that is intact, with its fields as attributes."""
        channel_table = ChannelTable()
        self.losses = LossReport(has_metadata=bool(self.metadata))
        self.parameter_changes = []
        self._latest_messages = {}
        stale_topics: set[str] = set()  # not received since the last corrupt range
        for record in self._scan_records(channel_table, self.losses):
            if isinstance(record, CorruptRange):
                self.losses.add_range(record)
                stale_topics = set(self._latest_messages)
            if not isinstance(record, records.Message):
                continue
            channel = channel_table.channels.get(record.channel_id)
            if channel and channel.schema.name not in (TICK_TYPE, layout.PARAMETER_EVENT_TYPE):
                self._latest_messages[channel.topic] = record.data
                stale_topics.discard(channel.topic)
                continue
            message = None
            with contextlib.suppress(*PARSE_ERRORS):
                message = channel.decode(record.data) if channel else None
            if channel is None or message is None:
                self.losses.undecodable_count += 1
            elif channel.schema.name == TICK_TYPE:
                self.follows_loss = self.losses.add_tick(message.tick)
                if self.follows_loss:
                    self._latest_messages |= dict.fromkeys(stale_topics)
                stale_topics = set()
                yield message
            else:
                self._add_parameter_event(message)

    def get_warnings(self) -> list[str]:
        """Return the notes on omitted ticks and on the format version. Call after `read_ticks`."""
        warnings = self.losses.describe_omissions()
        if self.metadata.get("format_version") == "1":
            warnings.append(
                "This file has format 1, which stores motor commands under their live topic name: "
                "never run `ros2 bag play` on it on a robot's network."
            )
        return warnings

    def require_no_corruption(self, consequence_description: str) -> None:
        """Raise `InputError` if `read_ticks` found corruption.

        Args:
            outcome: The last sentence of the error message, which states what was done with the intact data.
        """
        if self.losses.is_corrupt:
            corruption_description = " ".join(self.losses.describe_corruption())
            raise InputError(
                f"{self.display_name}: the recording is corrupt. {corruption_description} {consequence_description}"
            )

    def get_latest_message(self, topic_name: str) -> bytes | None:
        """Return the last message before the current tick on a robot topic, such as `secondary_imu`.

        Returns:
            The serialized message; `b""` if the robot has sent none; None if it was in a corrupt chunk.
        """
        for topic, data in self._latest_messages.items():
            if layout.is_channel_topic(topic, topic_name):
                return data
        return b""
