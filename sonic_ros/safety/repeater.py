"""Republishes the latest motor command at 500 Hz, and replaces it with damping if the control loop stalls."""

import math
import threading
from collections import deque
from collections.abc import Callable

from sonic_ros.robot.serialization import LowCmd, read_crc_field
from sonic_ros.robot.state import DAMPING, MotorCommand

REPEAT_PERIOD = 0.002  # s
FINAL_DAMPING_DURATION = 0.5  # s of damping before the sending stops; the robot keeps the last command
# A new command is sent immediately, off the 2 ms schedule. The following intervals vary to keep the mean rate.
_MIN_INTERVAL = 0.85 * REPEAT_PERIOD
_MAX_INTERVAL = 1.125 * REPEAT_PERIOD
_MAX_SCHEDULE_OFFSET = 5 * REPEAT_PERIOD


class Repeater:
    """Serializes and publishes motor commands.

    `repeat_command` runs on a dedicated thread, `abort` on any thread, and the other methods on the control loop's.

    Args:
        publish: Publishes one serialized LowCmd.
        clock: Returns monotonic time, in s.
        stall_timeout: The time without `record_heartbeat` after which damping replaces the targets, in s.

    Attributes:
        serialized_command: The latest message, or empty while nothing is sent.
        lowcmd: The buffer in which the messages are encoded.
        sent_count: The number of published messages.
        is_stalled: Damping replaces the targets, until `resume_targets` or until the loop sends damping too.
        sent_crcs: The CRCs of the latest ticks' messages, newest first; None for a tick that sent nothing.
    """

    def __init__(
        self, publish: Callable[[bytes], None], clock: Callable[[], float], stall_timeout: float
    ) -> None:
        self.serialized_command = b""
        self.lowcmd = LowCmd()
        self.sent_count = 0
        self.is_stalled = False
        self.stall_timeout = stall_timeout
        self._configured_stall_timeout = stall_timeout
        self.sent_crcs: deque[int | None] = deque(maxlen=8)
        self._publish = publish
        self._clock = clock
        self._command: MotorCommand | None = None
        self._stale_command: MotorCommand | None = None  # computed before the latest pause
        self._damping_end_time = -math.inf
        self._lock = threading.Lock()
        self._is_driving = False  # the latest message holds targets
        self._is_aborted = False
        self._mode_machine = 0
        self._heartbeat_time = -math.inf
        self._nominal_send_time = -math.inf  # of the next message, at exactly 500 Hz
        self._next_send_time = -math.inf

    def _check_stall(self, now: float) -> None:
        self.is_stalled |= self._is_driving and now - self._heartbeat_time > self.stall_timeout

    def _encode_command(self, command: MotorCommand) -> None:
        self.serialized_command = self.lowcmd.encode_command(command, self._mode_machine)
        self.sent_crcs.appendleft(read_crc_field(self.serialized_command))

    def _publish_command(self) -> None:
        now = self._clock()
        self._check_stall(now)
        if self._is_driving and (self.is_stalled or self._is_aborted):
            self._encode_command(DAMPING)
            self._is_driving = False
        self._publish(self.serialized_command)
        self.sent_count += 1
        self._nominal_send_time = min(
            max(self._nominal_send_time + REPEAT_PERIOD, now - _MAX_SCHEDULE_OFFSET),
            now + _MAX_SCHEDULE_OFFSET,
        )
        self._next_send_time = min(max(self._nominal_send_time, now + _MIN_INTERVAL), now + _MAX_INTERVAL)
        if self._is_driving and self._clock() - self._heartbeat_time > self.stall_timeout:
            # The process was paused inside `publish`, so that target was stale. Send damping immediately.
            self._publish_command()

    def record_heartbeat(self) -> float:
        """Record that the control loop runs.

        Returns:
            The time since the previous call in s, or 0 on the first call.
        """
        with self._lock:
            now = self._clock()
            self._check_stall(now)
            interval = now - self._heartbeat_time if math.isfinite(self._heartbeat_time) else 0.0
            self._heartbeat_time = now
            if interval > self.stall_timeout:
                self._stale_command = self._command
            return interval

    def resume_targets(self) -> None:
        """Send targets again after a pause, except the one from before it, which the controller may hold."""
        with self._lock:
            self.is_stalled = False

    def set_simulation_paused(self, is_paused: bool) -> None:
        """Disable the stall detection while a simulated robot is paused, since no target can then become stale."""
        with self._lock:
            self.stall_timeout = math.inf if is_paused else self._configured_stall_timeout
            self._heartbeat_time = self._clock()
            self.is_stalled &= not is_paused

    def request_final_damping(self) -> None:
        """Make `send_command(None)` send damping for the next `FINAL_DAMPING_DURATION`."""
        self._damping_end_time = self._clock() + FINAL_DAMPING_DURATION

    def send_command(self, command: MotorCommand | None, mode_machine: int) -> None:
        """Publish `command` immediately, and repeat it until the next call.

        Args:
            command: None stops the sending, but never with a target as the last message.
            mode_machine: The robot's variant, as LowState reports it.
        """
        with self._lock:
            if command is None and self._command is not None and self._command is not DAMPING:
                self.request_final_damping()  # a damp and a reset came between two ticks
            self._command = command
            if command is None:
                command = DAMPING if self._clock() < self._damping_end_time else None
            elif command is DAMPING:
                self._stale_command = None
            elif command is self._stale_command:
                command = DAMPING
            self._is_driving = command is not None and command is not DAMPING
            self._mode_machine = mode_machine
            self.is_stalled &= self._is_driving
            if command is None:
                self.serialized_command = b""
                self.sent_crcs.appendleft(None)
            else:
                self._encode_command(command)
                self._publish_command()

    def repeat_command(self) -> float:
        """Publish the latest command again if it is due.

        Returns:
            The time until the next call is due, in s.
        """
        with self._lock:
            if not self.serialized_command:
                return REPEAT_PERIOD
            if self._clock() >= self._next_send_time:
                self._publish_command()
            return max(0.0, self._next_send_time - self._clock())

    def abort(self) -> None:
        """Replace every later target with damping. This is safe in a signal handler."""
        self._is_aborted = True
