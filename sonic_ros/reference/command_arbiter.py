"""Arbitration between command sources. One source is active at a time, until its commands time out.

Overlay sources command only the upper body. They run beside the active source, unless that is exclusive.
"""

import math
from collections.abc import Callable

from sonic_ros.errors import CommandRejectedError
from sonic_ros.reference.stream_gate import StreamGate

NO_SOURCE = "none"
# Returns seconds. It is called on every tick, so that a live parameter change applies to the current command.
Timeout = Callable[[], float]


class CommandArbiter:
    """Tracks which sources control the robot.

    Attributes:
        overlay_sources: The timeout of each overlay source.
        receive_times: The time of each source's latest command, in s.
        stream_gate: Blocks the streams that were sending at a revocation.
    """

    def __init__(self) -> None:
        self._active_source = NO_SOURCE
        self.overlay_sources: dict[str, Timeout] = {}
        self._now = 0.0
        self._lock_reason = ""
        self.receive_times: dict[str, float] = {}
        self._revocation_count = 0
        self.stream_gate = StreamGate()
        self._get_timeout: Timeout = lambda: math.inf
        self._is_exclusive = False

    @property
    def active_source(self) -> str:
        """The source that commands the body, or `NO_SOURCE`."""
        return self._active_source

    @property
    def now(self) -> float:
        """The time of the current tick, in s."""
        return self._now

    @property
    def lock_reason(self) -> str:
        """The cause of a guard's halt, during which every command is rejected; otherwise ""."""
        return self._lock_reason

    @property
    def revocation_count(self) -> int:
        """The number of calls of `revoke_control`."""
        return self._revocation_count

    @property
    def effective_source(self) -> str:
        """The active source or, if there is none, the first overlay source."""
        if self._active_source == NO_SOURCE:
            return next(iter(self.overlay_sources), NO_SOURCE)
        return self._active_source

    def set_time(self, now: float) -> None:
        """Store the time of the current tick, in s."""
        self._now = now

    def set_lock_reason(self, reason: str) -> None:
        """Reject every command with `reason`; "" accepts commands again."""
        self._lock_reason = reason

    def record_message_age(self, label: str, age: float) -> None:
        """Enter `label` in `receive_times`, for a message that was created `age` s ago."""
        self.receive_times[label] = self._now - age

    def require_unlocked(self) -> None:
        """Raise `CommandRejectedError` if a guard requires a halt."""
        if self._lock_reason:
            raise CommandRejectedError(self._lock_reason)

    def record_command(self, source: str) -> None:
        """Record a command from `source`, then raise `CommandRejectedError` if a guard requires a halt."""
        self.receive_times[source] = self._now
        self.require_unlocked()

    def _create_conflict_error(self) -> CommandRejectedError:
        return CommandRejectedError(
            f"{self._active_source} is the active source; stop it, or call sonic/halt"
        )

    def acquire_control(
        self,
        source: str,
        timeout: Timeout = lambda: math.inf,
        *,
        force: bool = False,
        exclusive: bool = False,
    ) -> None:
        """Make `source` the active source, or renew it.

        Args:
            source: The name shown in `sonic/status`.
            timeout: Returns the time without a command after which the source expires.
            force: Preempt another active source.
            exclusive: Remove the overlay sources, and reject new ones.

        Raises:
            CommandRejectedError: A guard requires a halt, or another source is active and `force` is False.
        """
        self.record_command(source)
        if not force and self._active_source not in (NO_SOURCE, source):
            raise self._create_conflict_error()
        self._active_source = source
        self._get_timeout = timeout
        self._is_exclusive = exclusive
        if exclusive:
            self.overlay_sources.clear()

    def add_overlay_source(self, source: str, timeout: Timeout) -> None:
        """Add `source` as an overlay source, or renew it.

        Raises:
            CommandRejectedError: A guard requires a halt, or the active source is exclusive.
        """
        self.record_command(source)
        if self._active_source != NO_SOURCE and self._is_exclusive:
            raise self._create_conflict_error()
        self.overlay_sources[source] = timeout

    def release_control(self) -> None:
        """Clear the active source. The overlay sources remain."""
        self._active_source = NO_SOURCE

    def revoke_control(self, event: str = "halt") -> None:
        """Clear the active source and the overlay sources, and block every stream that is sending.

        Args:
            event: Named as the reason in the rejection of a blocked stream.
        """
        self.stream_gate.block_streams(event, self._now)
        self._revocation_count += 1
        self.overlay_sources.clear()
        self.release_control()

    @property
    def has_timed_out(self) -> bool:
        """The active source has sent no command within its timeout."""
        source = self._active_source
        return source != NO_SOURCE and self._now - self.receive_times[source] > self._get_timeout()

    def remove_expired_overlay_sources(self) -> list[str]:
        """Remove the overlay sources that have timed out, and return their names."""
        expired_sources = [
            source
            for source, get_timeout in self.overlay_sources.items()
            if self._now - self.receive_times[source] > get_timeout()
        ]
        for source in expired_sources:
            del self.overlay_sources[source]
        return expired_sources
