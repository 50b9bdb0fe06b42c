"""Publishes `/diagnostics`."""

import math
import time
from typing import Any, Protocol

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.time import Time

from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import GraphSettings
from sonic_ros.monitoring.health import HealthTracker, describe_recorder
from sonic_ros.msg import Status
from sonic_ros.nodes.monitor.outputs.messages import StampedPublisher, build_diagnostic_status
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.serialization import LowState

_TICK_TIMEOUT = 1.0  # s without a tick, after which the items are stale


class RecorderHealth(Protocol):
    """What the `recorder` item reports."""

    def get_warnings(self) -> list[str]:
        """Return the conditions that could lose a recording."""

    def get_errors(self) -> list[str]:
        """Return the conditions that are losing a recording."""


class DiagnosticsOutput:
    """Publishes by the controller's clock while ticks arrive, and by the wall clock after they time out."""

    def __init__(
        self, node: Node, options: Options, settings: GraphSettings, recorder: RecorderHealth
    ) -> None:
        self._recorder = recorder
        self._node = node
        self._settings = settings.monitor
        self._health_tracker = HealthTracker(settings.guards)
        self._lowstate = LowState()
        self._publisher = StampedPublisher(node, "/diagnostics", DiagnosticArray())
        self._status_subscription = PolledSubscription(node, Status, "sonic/status", LATCHED_QOS)
        self._status = Status()
        self._options = options
        self._last_report_time = -math.inf  # s, by the controller's clock
        self._stale_deadline = time.monotonic() + _TICK_TIMEOUT

    def handle_tick(self, tick: Any) -> None:
        """Add `tick` to the statistics, and publish if `monitor.diagnostics_period` has elapsed."""
        self._stale_deadline = time.monotonic() + _TICK_TIMEOUT
        if self._lowstate.deserialize(tick.lowstate.tobytes()):
            self._health_tracker.add_tick(tick, self._lowstate.state)
        if tick.now - self._last_report_time > self._settings.diagnostics_period - CONTROL_PERIOD / 2:
            self._last_report_time = tick.now
            self._publish_report(Time(nanoseconds=tick.stamp), is_stale=False)

    def check_tick_timeout(self) -> None:
        """Publish a stale report once per period if the ticks have timed out."""
        if time.monotonic() > self._stale_deadline:
            self._stale_deadline = time.monotonic() + self._settings.diagnostics_period
            self._publish_report(self._node.get_clock().now(), is_stale=True)

    def _publish_report(self, stamp: Any, *, is_stale: bool) -> None:
        if not self._publisher.has_subscribers:
            self._health_tracker.clear_violations()
            return
        self._status = self._status_subscription.take_message() or self._status
        items = self._health_tracker.build_report(self._status, is_stale=is_stale)
        items.append(
            describe_recorder(self._recorder.get_warnings(), self._recorder.get_errors(), is_stale=is_stale)
        )
        self._publisher.message.status = [build_diagnostic_status(item, self._options) for item in items]
        self._publisher.publish_message(stamp.to_msg())
