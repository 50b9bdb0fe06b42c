"""Warns when a sensor skips most of its frames."""

from rclpy.node import Node

_WINDOW_DURATION = 5.0  # s of simulated time
_MIN_RATE_FRACTION = 0.5
_WARNING_PERIOD = 60.0  # s of simulated time


class RateMonitor:
    """Measures a sensor's frame rate in simulated time, while it has a subscriber.

    Args:
        node: Logs the warning.
        sensor_name: For the warning.
        expected_rate: In Hz.
    """

    def __init__(self, node: Node, sensor_name: str, expected_rate: float) -> None:
        self._node = node
        self._sensor_name = sensor_name
        self._expected_rate = expected_rate
        self._window_start_time: float | None = None
        self._frame_count = 0
        self._next_warning_time = 0.0

    def record_frame(self) -> None:
        """Count one published frame."""
        self._frame_count += 1

    def check_rate(self, simulated_time: float, *, has_subscribers: bool) -> None:
        """If a window ends at `simulated_time`, in s, warn if its rate was too low, and start the next."""
        if has_subscribers and self._window_start_time is not None:
            duration = simulated_time - self._window_start_time
            if duration < _WINDOW_DURATION:
                return
            rate = self._frame_count / duration
            if rate < _MIN_RATE_FRACTION * self._expected_rate and simulated_time >= self._next_warning_time:
                self._next_warning_time = simulated_time + _WARNING_PERIOD
                self._node.get_logger().warning(
                    f"The {self._sensor_name} rate is {rate:.1f} Hz instead of {self._expected_rate:g} Hz, because "
                    "the CPU is overloaded. Subscribe to fewer outputs, stop other programs, or use "
                    "lockstep:=true (--lockstep), which skips no frame."
                )
        self._window_start_time = simulated_time if has_subscribers else None
        self._frame_count = 0
