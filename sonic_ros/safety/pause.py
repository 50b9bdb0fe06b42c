"""Recovery from a short pause of the control loop. No I/O; the clock is injected.

Each iteration of a control loop follows this order:

    recovery.detect_pause()
    ...process commands, wait for a state, read `now`...
    if not recovery.detect_pause() and recovery.accept_state(is_fresh):
        repeater.send_command(controller.step(state, now - recovery.paused_time), mode_machine)
"""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.repeater import Repeater
from sonic_ros.safety.state_machine import Severity, State, StateMachine

if TYPE_CHECKING:  # the watchdog imports this module, and does not need the guards' dependency on MuJoCo
    from sonic_ros.safety.guards import Guards

STALL_GUARD = "stall"
WARNING_DURATION = 5.0  # s
# A pause is measured between two iterations of the loop. That adds up to one period, and the wake-up latency.
_MEASUREMENT_MARGIN = 2 * CONTROL_PERIOD  # s
_DRIVING_STATES = (State.RAMPING, State.READY, State.STARTING, State.ACTIVE)


class PausableController(Protocol):
    """The part of `LowCmdWriterStage` that `PauseRecovery` uses."""

    machine: StateMachine
    guards: "Guards"

    @property
    def is_active(self) -> bool:
        """The policy runs, or is starting."""

    def halt(self) -> None:
        """Stop moving, and keep balancing."""

    def damp(self, cause: str, guard: str) -> None:
        """Latch damping, with a fault that names `guard` and `cause`."""


def get_latch_timeout(settings: GuardSettings) -> float:
    """Return the longest interval between two iterations of the loop that does not latch damping, in s."""
    return max(settings.pause_timeout + _MEASUREMENT_MARGIN, settings.stall_timeout)


class PauseRecovery:
    """Decides between resuming and latching damping when the control loop returns from a pause.

    Attributes:
        is_awaiting_state: A pause has ended, and the repeater sends damping until a fresh state arrives.
        paused_time: Total duration of the recovered pauses, in s. Subtract it from the controller's clock,
            so that a pause does not count towards the timeout of another guard.
    """

    def __init__(
        self, controller: PausableController, repeater: Repeater, clock: Callable[[], float]
    ) -> None:
        self.is_awaiting_state = False
        self.paused_time = 0.0
        self._controller = controller
        self._settings = controller.guards.settings
        self._repeater = repeater
        self._clock = clock
        self._pause_start_times: deque[float] = deque()
        self._warning_end_time = math.inf

    def detect_pause(self) -> bool:
        """Record a heartbeat in the repeater, and react if the previous one is older than `stall_timeout`.

        Returns:
            True if the loop was paused since the previous call. A state read before this call is then stale.
        """
        interval = self._repeater.record_heartbeat()
        now = self._clock()
        was_paused = interval > self._repeater.stall_timeout
        if self._controller.machine.state not in _DRIVING_STATES:
            self.is_awaiting_state = False
            self._pause_start_times.clear()
            self._clear_warning()
        elif was_paused:
            self._handle_pause(now, interval)
        elif self.is_awaiting_state:
            self._check_state_timeout(now)
        elif now > self._warning_end_time:
            self._clear_warning()
        return was_paused

    def accept_state(self, is_fresh: bool) -> bool:
        """Return whether a tick may run on the latest state. If so, the repeater sends targets again.

        Args:
            is_fresh: The robot has just sent the state; it was not queued during the pause.
        """
        if self.is_awaiting_state and is_fresh:
            self.is_awaiting_state = False
            self._repeater.resume_targets()
        return not self.is_awaiting_state

    def _handle_pause(self, now: float, interval: float) -> None:
        settings = self._settings
        start_times = self._pause_start_times
        if not self.is_awaiting_state:  # otherwise no target was sent in between, so it is the same pause
            start_times.append(now - interval)
        while len(start_times) > 1 and start_times[-1] - start_times[0] > settings.pause_window:
            start_times.popleft()
        duration = now - start_times[-1]
        description = f"the control loop paused for {duration * 1000:.0f} ms"
        if duration > get_latch_timeout(settings):
            self._latch_damping(f"{description}; guards.pause_timeout is {settings.pause_timeout:g} s")
        elif len(start_times) >= settings.pause_count:
            self._latch_damping(
                f"the control loop paused {len(start_times)} times within {settings.pause_window:g} s "
                "(guards.pause_count, guards.pause_window)"
            )
        else:
            self.is_awaiting_state = True
            self.paused_time += interval - CONTROL_PERIOD
            self._warning_end_time = now + WARNING_DURATION
            if self._controller.is_active:
                self._controller.halt()
                description += ", so the robot was halted"
            self._controller.guards.report_violation(STALL_GUARD, Severity.WARN, description)

    def _check_state_timeout(self, now: float) -> None:
        duration = now - self._pause_start_times[-1]
        if duration > get_latch_timeout(self._settings) + self._settings.stall_timeout:
            self._latch_damping(
                f"the control loop paused, and had no fresh robot state {duration * 1000:.0f} ms later"
            )

    def _latch_damping(self, cause: str) -> None:
        self.is_awaiting_state = False
        self._controller.damp(cause, STALL_GUARD)

    def _clear_warning(self) -> None:
        self._warning_end_time = math.inf
        self._controller.guards.clear_violation(STALL_GUARD)
