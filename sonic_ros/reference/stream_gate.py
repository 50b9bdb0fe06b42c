"""Blocks the command streams that were sending at a halt or a start, so that they do not move the robot.

A stream is one sender on one source, such as one publisher of `cmd_vel`. It stays blocked until it sends a
neutral command or the operator resumes it. A new sender is a new request, and is not blocked.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from sonic_ros.errors import CommandRejectedError

BLOCKED_WARNING_PREFIX = "blocked: "
STREAM_TIMEOUT = 7.5  # s without a message after which a stream has ended: 0.2 Hz, with a margin of 50 %
_MAX_STREAM_COUNT = 256
_CALLER_TIMEOUT = 0.5  # s beyond its own period after which a Python caller's stream has ended
_NEUTRAL_COMMAND_HINTS = {
    "cmd_vel": "send a zero velocity, ",
    "locomotion": "send the mode idle with no direction or facing, ",
}


@dataclass(slots=True)
class _StreamRecord:
    receive_time: float  # s
    period: float = math.inf  # s between its last two messages
    is_neutral: bool = False  # its last message
    blocking_event: str = ""  # such as "halt"


def _describe_block(source: str, event: str) -> str:
    return (
        f"{source} is blocked, because it was already sending at the {event}; "
        f"{_NEUTRAL_COMMAND_HINTS.get(source, '')}restart its publisher, or call sonic/resume"
    )


class StreamGate:
    """Tracks every stream, accepted or rejected, in every controller state. Times are in seconds."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, Hashable], _StreamRecord] = {}  # least recently received first

    def check_message(self, source: str, sender: Hashable, now: float, *, is_neutral: bool = False) -> None:
        """Record one message, and reject it if its stream is blocked.

        Args:
            source: The name shown in `sonic/status`.
            sender: Identifies the publisher. None is a Python caller. It cannot be restarted, so a
                single call, or a call after a pause, counts as a new request.
            now: The controller's clock.
            is_neutral: The message requests no motion, and so unblocks its stream.

        Raises:
            CommandRejectedError: The stream is blocked.
        """
        stream = self._streams.pop((source, sender), None) or _StreamRecord(now)
        self._streams[source, sender] = stream
        if len(self._streams) > _MAX_STREAM_COUNT:
            del self._streams[next(iter(self._streams))]
        interval = now - stream.receive_time
        is_continuation = interval <= 1.5 * stream.period + _CALLER_TIMEOUT < math.inf
        if is_neutral or (sender is None and not is_continuation):
            stream.blocking_event = ""
        if interval > 0:
            stream.period = interval if interval <= STREAM_TIMEOUT else math.inf
        stream.receive_time = now
        stream.is_neutral = is_neutral
        if stream.blocking_event:
            raise CommandRejectedError(_describe_block(source, stream.blocking_event))

    def start_clock(self, now: float) -> None:
        """Date the messages from before the first tick, when there was no clock, to `now`."""
        for stream in self._streams.values():
            stream.receive_time = now

    def block_streams(self, event: str, now: float) -> None:
        """Block each stream that is sending, unless its last message was neutral."""
        for stream in self._streams.values():
            if now - stream.receive_time <= STREAM_TIMEOUT and not stream.is_neutral:
                stream.blocking_event = stream.blocking_event or event

    def unblock_streams(self, source: str | None = None) -> None:
        """Unblock the streams of `source`, or all of them."""
        for (stream_source, _), stream in self._streams.items():
            if source in (None, stream_source):
                stream.blocking_event = ""

    def describe_blocked_streams(self, now: float) -> list[str]:
        """Return one description, with the ways to resume, for each source that is blocked and sending."""
        blocking_events = {
            source: stream.blocking_event
            for (source, _), stream in self._streams.items()
            if stream.blocking_event and now - stream.receive_time <= STREAM_TIMEOUT
        }
        return [_describe_block(source, blocking_events[source]) for source in sorted(blocking_events)]
