"""The limits that other nodes set on the simulated time. No I/O; wall times are arguments, in s."""

from collections.abc import Callable
from dataclasses import dataclass

from sonic_ros.errors import CommandRejectedError

HOLDER_TIMEOUT = 10.0  # s for which a holder may block the clock without sending a message
MAX_HOLDER_COUNT = 64
_LIVENESS_CHECK_PERIOD = 1.0  # s, after the timeout


@dataclass(slots=True)
class _Holder:
    limit_ns: int
    timeout: float
    expiry_time: float | None = None  # set once the limit blocks the clock


class ClockHolders:
    """Stores the latest limit of each holder, and removes a holder that has exited.

    Args:
        is_alive: Returns whether a holder that has timed out is known to be running. If so, it is kept.
        on_expiry: Called with the name of each holder that is removed for its timeout.
    """

    def __init__(self, is_alive: Callable[[str], bool], on_expiry: Callable[[str], None]) -> None:
        self._is_alive = is_alive
        self._on_expiry = on_expiry
        self._holders: dict[str, _Holder] = {}

    def set_limit(self, name: str, limit_ns: int, timeout: float = HOLDER_TIMEOUT) -> None:
        """Replace the limit of the holder `name`, and restart its `timeout`.

        Raises:
            CommandRejectedError: The holder is new, and there are already `MAX_HOLDER_COUNT`.
        """
        if name not in self._holders and len(self._holders) >= MAX_HOLDER_COUNT:
            raise CommandRejectedError(
                f"the clock already has {MAX_HOLDER_COUNT} holders; use one holder name for all of a node's limits"
            )
        self._holders[name] = _Holder(limit_ns, timeout)

    def remove_holder(self, name: str) -> None:
        """Remove the limit of the holder `name`, if it has one."""
        self._holders.pop(name, None)

    def _update_expiry(self, name: str, holder: _Holder, now: float) -> None:
        if holder.expiry_time is None:
            holder.expiry_time = now + holder.timeout
        elif now > holder.expiry_time and self._is_alive(name):
            holder.expiry_time = now + _LIVENESS_CHECK_PERIOD
        elif now > holder.expiry_time:
            del self._holders[name]
            self._on_expiry(name)

    def find_blocking_holders(self, time_ns: int, now: float) -> list[str]:
        """Remove the expired holders, and return the names of those whose limit is before `time_ns`."""
        names = [name for name, holder in self._holders.items() if holder.limit_ns < time_ns]
        for name in names:
            self._update_expiry(name, self._holders[name], now)
        return [name for name in names if name in self._holders]
