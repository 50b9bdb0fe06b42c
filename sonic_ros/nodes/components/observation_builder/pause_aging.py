"""Lets a walking command time out while the simulation is paused, and the controller's clock with it."""

import time

from rclpy.node import Node

from sonic_ros.nodes.support.simulation_pause import PauseSubscription
from sonic_ros.reference.reference_manager import ReferenceManager


class PauseAging:
    """Counts a pause's wall time towards the active source's timeout, so that a stopped command does not resume."""

    def __init__(self, node: Node, reference_manager: ReferenceManager) -> None:
        self._subscription = PauseSubscription(node)
        self._manager = reference_manager
        self._previous_clock_lag: float | None = None  # s; None outside a pause

    def age_command(self) -> None:
        """Add the wall time since the previous call, less the time by which steps advanced the controller's clock."""
        if not self._subscription.poll_is_paused():
            self._previous_clock_lag = None
            return
        clock_lag = time.monotonic() - self._manager.arbiter.now
        if self._previous_clock_lag is not None:
            self._manager.age_live_command(max(0.0, clock_lag - self._previous_clock_lag))
        self._previous_clock_lag = clock_lag
