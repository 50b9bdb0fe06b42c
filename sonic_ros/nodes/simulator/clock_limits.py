"""The `sim/clock_limit` topic, by which other nodes hold the clock of a lockstep simulation."""

import time
from typing import Any

from rclpy.node import Node

from sonic_ros.errors import CommandRejectedError
from sonic_ros.launching.options import Options
from sonic_ros.msg import ClockLimit
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.sim.clock_holders import HOLDER_TIMEOUT, ClockHolders
from sonic_ros.text import escape_text

_TOPIC = "sim/clock_limit"
_SENSORS_HOLDER = "sensors"
_SENSORS_STARTUP_TIMEOUT = 60.0  # s for that process to create its publisher
_UNNAMED_HOLDER = f"a publisher of {_TOPIC} that has sent nothing"
_MAX_NAME_LENGTH = 255  # characters
_WARNING_PERIOD = 30.0  # s


def _get_holder_name(message: Any) -> str:
    return escape_text(message.holder[:_MAX_NAME_LENGTH]) or "(unnamed)"


def warn_of_clock_limits(node: Node) -> None:
    """Log a warning for the limits that a simulation in real time receives."""

    def handle_message(message: Any) -> None:
        if not message.release:
            node.get_logger().warning(
                f"{_get_holder_name(message)} sets {_TOPIC}, which has no effect in real time. Start the simulation "
                "with lockstep:=true (--lockstep).",
                throttle_duration_sec=_WARNING_PERIOD,
            )

    node.create_subscription(ClockLimit, _TOPIC, handle_message, QUEUED_QOS)


class ClockLimits:
    """Receives the limits in lockstep.

    The first step waits for the sensors process, and for one holder for each publisher that exists by then, so that
    they miss no state.
    """

    def __init__(self, node: Node, options: Options) -> None:
        self._node = node
        self._subscription = PolledSubscription(node, ClockLimit, _TOPIC, QUEUED_QOS)
        self._holders = ClockHolders(self._has_publisher, self._log_expiry)
        # The holders that have sent a message; None after the first step.
        self._startup_names: set[str] | None = set()
        self._holders.set_limit(_UNNAMED_HOLDER, 0)
        if options.sensors:
            self._holders.set_limit(_SENSORS_HOLDER, 0, _SENSORS_STARTUP_TIMEOUT)

    def _list_publishers(self) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(self._subscription.subscription.topic_name))

    def _has_publisher(self, node_name: str) -> bool:
        return any(
            node_name
            in (publisher.node_name, f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}")
            for publisher in self._list_publishers()
        )

    def _log_expiry(self, name: str) -> None:
        self._node.get_logger().warning(
            f"The clock is no longer held by {name}: its limit has timed out. A holder must publish at least every "
            f"{HOLDER_TIMEOUT:g} s, unless `holder` is the name of its node."
        )

    def _apply_message(self, message: Any) -> None:
        name = _get_holder_name(message)
        if self._startup_names is not None:
            self._startup_names.add(name)
        try:
            if message.release:
                self._holders.remove_holder(name)
            else:
                self._holders.set_limit(name, message.limit.sec * 10**9 + message.limit.nanosec)
        except CommandRejectedError as error:
            self._node.get_logger().warning(
                f"The limit of {name} is ignored: {error}.", throttle_duration_sec=_WARNING_PERIOD
            )

    def find_blocking_holders(self, time_ns: int) -> list[str]:
        """Apply the pending messages, and return the holders that do not let the simulated time reach `time_ns`."""
        for message in self._subscription.take_messages():
            self._apply_message(message)
        if self._startup_names is not None and len(self._startup_names) >= len(self._list_publishers()):
            self._holders.remove_holder(_UNNAMED_HOLDER)
        names = self._holders.find_blocking_holders(time_ns, time.monotonic())
        if not names:
            self._startup_names = None
        return names

    def wait_for_message(self, timeout: float) -> None:
        """Return as soon as a limit arrives, or after `timeout` seconds."""
        self._subscription.wait_for_message(timeout)
