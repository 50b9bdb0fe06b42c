"""The watchdog's logic, without I/O. All times are monotonic, in s."""

import math
import secrets

import numpy as np

from sonic_ros.robot.state import DAMPING
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.pause import get_latch_timeout

_TARGET_TIMEOUT = 0.02  # s without a joint target on `lowcmd`, after which no writer counts as active
# s for a controller that was only disconnected to receive the trip report; later targets are another writer's
_TRIP_GRACE_PERIOD = 0.2
_LATCH_MARGIN = 0.05  # s; a controller that returns in time must always be received before the latch
POLL_PERIOD = 0.025  # s; the longest wait between two calls of `should_damp`
_MAX_POLL_INTERVAL = 0.04  # s; a longer interval means that the watchdog itself was paused
LATCHED_DAMPING_DURATION = 1.0  # s of damping commands once latched; the robot keeps the last one
# Equal to DAMPING in value. The sign of zero changes the CRC, by which a controller recognizes a watchdog.
WATCHDOG_DAMPING = DAMPING._replace(q=np.full_like(DAMPING.q, -0.0))
_SIMULATION_BIT = 1 << 63  # of an instance ID


def create_instance_id(*, is_simulation: bool) -> int:
    """Return a controller's random, non-zero instance ID. `is_simulation` means that it drives no real robot."""
    return secrets.randbelow(_SIMULATION_BIT - 1) + 1 + _SIMULATION_BIT * is_simulation


class HeartbeatMonitor:
    """Damps `stall_timeout` after the last heartbeat, and latches once the controller can no longer resume.

    Until the latch, a heartbeat or a joint target ends the damping immediately.

    Args:
        settings: The timeouts.
        accepts_simulation: Also monitor a simulation's controller, whose stall must never damp a real robot.

    Attributes:
        monitored_instance: The instance ID of the controller that is driving the motors, or 0.
        tripped_instance: The instance ID for which damping is latched, until it acknowledges that; or 0.
        mode_machine: The robot's variant, from the latest heartbeat of a driving controller.
    """

    def __init__(self, settings: GuardSettings, *, accepts_simulation: bool = False) -> None:
        self._accepts_simulation = accepts_simulation
        self.monitored_instance = 0
        self.tripped_instance = 0
        self.mode_machine = 0
        self._stall_timeout = settings.stall_timeout
        self._latch_delay = get_latch_timeout(settings) - settings.stall_timeout + _LATCH_MARGIN
        self._heartbeat_time = -math.inf
        self._target_time = -math.inf
        self._trip_time = -math.inf
        self._damping_start_time = math.inf
        self._poll_time = math.inf
        self._paused_time = 0.0

    def _exclude_own_pauses(self, now: float) -> float:
        """Return `now` on a clock that skips the watchdog's own pauses, in which it could not receive."""
        interval = now - self._poll_time
        self._poll_time = now
        if interval > _MAX_POLL_INTERVAL:
            # A part of it counts, so that a watchdog that is always late still detects a dead controller.
            self._paused_time += max(0.0, interval - self._stall_timeout / 4)
        return now - self._paused_time

    def record_heartbeat(self, now: float, instance: int, is_driving: bool, mode_machine: int) -> None:
        """Record one heartbeat of a controller.

        Args:
            now: The receive time.
            instance: The controller's instance ID, which is not 0.
            is_driving: The controller is sending joint targets.
            mode_machine: The robot's variant, for the damping command.
        """
        if instance & _SIMULATION_BIT and not self._accepts_simulation:
            return
        now = self._exclude_own_pauses(now)
        # The latch ends when the tripped controller has stopped driving, or when another one drives.
        if self.tripped_instance and (instance == self.tripped_instance) != is_driving:
            self.tripped_instance = 0
        if is_driving and not self.tripped_instance:
            self.monitored_instance = instance
            self._heartbeat_time = now
            self.mode_machine = mode_machine
        elif instance == self.monitored_instance:
            self.monitored_instance = 0

    def record_target(self, now: float) -> None:
        """Record that a LowCmd with non-zero stiffness was received from any publisher."""
        self._target_time = self._exclude_own_pauses(now)

    def needs_fast_polling(self, now: float) -> bool:
        """Return whether a heartbeat is overdue or damping is in progress."""
        now = self._exclude_own_pauses(now)
        is_overdue = bool(self.monitored_instance) and now - self._heartbeat_time > self._stall_timeout / 2
        return is_overdue or self._is_latched_damping_active(now)

    def _is_latched_damping_active(self, now: float) -> bool:
        return (
            bool(self.tripped_instance)
            and now - self._trip_time < LATCHED_DAMPING_DURATION
            and self._target_time < self._trip_time + _TRIP_GRACE_PERIOD
        )

    def should_damp(self, now: float, *, shutting_down: bool = False) -> bool:
        """Return whether to send damping. Call it at least every `POLL_PERIOD`.

        Args:
            now: The current time.
            shutting_down: The launcher is stopping every process, so a stalled controller will not resume.
        """
        now = self._exclude_own_pauses(now)
        # A writer repeats targets only while its control loop runs, so targets take precedence over lost heartbeats.
        is_stalled = (
            self.monitored_instance
            and now - self._heartbeat_time > self._stall_timeout
            and now - self._target_time > _TARGET_TIMEOUT
        )
        if not is_stalled:
            self._damping_start_time = math.inf
            return self._is_latched_damping_active(now)
        self._damping_start_time = min(self._damping_start_time, now)
        if shutting_down or now - self._damping_start_time > self._latch_delay:
            self.tripped_instance = self.monitored_instance
            self.monitored_instance = 0
            self._trip_time = now
        return True
