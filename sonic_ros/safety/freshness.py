"""Distinguishes a state that the robot has just sent from one that was delayed in a queue."""

from collections import deque

_MAX_QUEUE_DELAY = 0.01  # s; half a tick
_BASELINE_TICKS = 64  # about 0.4 s of the 6 ms loop iterations that wait for a state after a pause


class FreshnessCheck:
    """Compares a message's delay with the smallest recent delay, so the two clocks need not agree.

    After a pause, the socket still holds the states from its beginning, and DDS delivers them as new.
    """

    def __init__(self) -> None:
        self._recent_delays: deque[float] = deque(maxlen=_BASELINE_TICKS)

    def is_fresh(self, delay: float) -> bool:
        """Return whether `delay`, the receive time minus the sender's timestamp in s, is near the minimum."""
        return delay <= min(self._recent_delays, default=delay) + _MAX_QUEUE_DELAY

    def record_delay(self, delay: float) -> None:
        """Add the delay of a tick's state, in s. Call it once per tick; a clock step then expires."""
        self._recent_delays.append(delay)
