"""One run of `sonic sim`: harness release, termination, status line and exit status."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterable

from sonic_ros.safety.drift import HALT_WARNING_PREFIX
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.text import escape_text

_START_TIMEOUT = 15.0  # s from the controller's first status, in a run of fixed duration
_EXPECTED_FAULTS = ("", "operator", "shutdown")  # requested damping does not fail the run


class Session:
    """Tracks the controller's status to decide when a simulation ends and whether it failed.

    Args:
        robot: The simulated robot.
        duration: Simulated time from the policy's start to the end of the run, s; 0 is unlimited.
        expects_start: Fail a run of fixed duration in which the policy never starts.

    Attributes:
        state: The controller's last reported state.
        clock_status: Why the simulated time does not advance freely, for the status line; or "".
    """

    def __init__(self, robot: SimulatedG1, duration: float, *, expects_start: bool) -> None:
        self.state = "loading"
        self.clock_status = ""
        self._robot = robot
        self._duration = duration or math.inf
        self._expects_start = expects_start
        self._status_detail = ""
        self._failure_reason = ""
        self._first_status_time = math.inf
        self._policy_start_time = math.inf

    def record_status(
        self, state: str, fault: str, cause: str, clip_name: str, warnings: Iterable[str] = ()
    ) -> None:
        """Record a `sonic/status` message. A fault, or a halt by the `drift` guard, fails the run.

        `clip_name` is the clip that is playing, or "". The other arguments are the message's fields.
        """
        drift_halt = next((warning for warning in warnings if warning.startswith(HALT_WARNING_PREFIX)), "")
        self.state = escape_text(state)
        self._status_detail = escape_text(cause or drift_halt or clip_name)
        self._first_status_time = min(self._first_status_time, self._robot.data.time)
        if not self._failure_reason:
            self._failure_reason = escape_text(drift_halt if fault in _EXPECTED_FAULTS else cause)

    def update(self, is_policy_active: bool) -> bool:
        """Release the harness once the policy is active, and return whether the run has ended."""
        if self._robot.has_diverged:
            self._failure_reason = (
                "the physics diverged; reduce the scene's stiffnesses or the commanded gains, and do not move a "
                "body into another"
            )
            return True
        now = self._robot.data.time
        if is_policy_active:
            self._policy_start_time = min(self._policy_start_time, now)
            if self._robot.is_supported:
                self._robot.release_harness()
        if self._policy_start_time > now and now > self._first_status_time + _START_TIMEOUT + self._duration:
            if self._expects_start and not self._failure_reason:
                self._failure_reason = "the policy never started"
            return True
        return bool(now >= self._policy_start_time + self._duration)

    def _format_status_line(self, realtime_factor: float) -> str:
        robot = self._robot
        x, y, z = robot.position
        vx, vy, wz = robot.compute_velocity()
        support_state = "held" if robot.is_supported else "down" if robot.is_on_floor else "free"
        clock_status = self.clock_status
        clock_label = f"  [{clock_status}]" if clock_status else ""
        return (
            f"{robot.data.time:7.1f} s {realtime_factor:4.1f}x  {self.state:8} {support_state}{clock_label}"
            f"  at {x:+.2f} {y:+.2f} {z:.2f} m"
            f"  moving {vx:+.2f} {vy:+.2f} m/s {wz:+.2f} rad/s  {self._status_detail}"
        ).rstrip()

    def print_status(self, stop_event: threading.Event) -> None:
        """Print the status until `stop_event` is set: in place on a terminal, otherwise one line per second."""
        is_terminal = sys.stdout.isatty()
        sim_time = self._robot.data.time
        wall_time = time.monotonic()
        with contextlib.suppress(OSError):  # the terminal was closed
            while not stop_event.wait(0.25 if is_terminal else 1.0):
                realtime_factor = (self._robot.data.time - sim_time) / (time.monotonic() - wall_time)
                sim_time = self._robot.data.time
                wall_time = time.monotonic()
                line = self._format_status_line(realtime_factor)
                if is_terminal:
                    # The escape sequences disable line wrapping for this line, and erase the previous one.
                    print(f"\033[?7l{line}\033[K\033[?7h", end="\r")
                else:
                    print(line)

    def report_result(self) -> int:
        """Print the result of the run, and return the exit status."""
        policy_duration = max(0.0, self._robot.data.time - self._policy_start_time)
        with contextlib.suppress(OSError):
            if self._failure_reason:
                print(f"\nThe run failed: {self._failure_reason}.")
            else:
                print(f"\nRan for {policy_duration:.1f} s with no fault.")
        return int(bool(self._failure_reason))
