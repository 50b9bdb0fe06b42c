"""Detects another program's messages on `lowcmd`. No I/O; times are arguments."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache

from sonic_ros.robot.serialization import LowCmd, read_crc_field
from sonic_ros.safety.guards import Guards
from sonic_ros.safety.heartbeat_monitor import WATCHDOG_DAMPING
from sonic_ros.safety.state_machine import Severity, State, StateMachine

CONFLICT_GUARD = "lowcmd_conflict"
CONFLICT_DURATION = 3.0  # s for which one message keeps the violation; covers a 1 Hz publisher
_MODE_MACHINE_OFFSET = 5  # in a serialized LowCmd


@cache
def _get_watchdog_crc(mode_machine: int) -> int:
    return read_crc_field(LowCmd().encode_command(WATCHDOG_DAMPING, mode_machine))


class ConflictDetector:
    """Reports `lowcmd` messages that neither this controller nor a watchdog sent.

    rclpy does not expose a message's publisher, so messages are identified by their CRC. The reaction is a
    halt: damping would not stop the other publisher, and would drop a robot that may still be balancing.

    Attributes:
        last_message_time: When the latest message of another program was received, in s.
    """

    def __init__(
        self,
        machine: StateMachine,
        guards: Guards,
        sent_crcs: deque[int | None],
        may_be_unitree: Callable[[], bool],
    ) -> None:
        """Create a detector.

        Args:
            machine: The controller's state machine.
            guards: Receives the violation.
            sent_crcs: The CRCs of this controller's latest commands, which its repeater keeps up to date.
            may_be_unitree: Returns whether Unitree's controller could be the publisher. It is called only
                while this controller does not own the motors, and at most once a second.
        """
        self.last_message_time = -math.inf
        self._machine = machine
        self._guards = guards
        self._sent_crcs = sent_crcs
        self._may_be_unitree = may_be_unitree
        self._had_motors = machine.has_motors
        self._conflict_time = -math.inf
        self._query_time = -math.inf
        self._is_traffic_expected = False

    def _is_own_message(self, message: bytes) -> bool:
        crc = read_crc_field(message)
        return crc in self._sent_crcs or (
            len(message) > _MODE_MACHINE_OFFSET and crc == _get_watchdog_crc(message[_MODE_MACHINE_OFFSET])
        )

    def update(self, now: float, messages: Iterable[bytes]) -> None:
        """Check the serialized messages that arrived since the previous call, and set or clear the violation."""
        machine = self._machine
        if machine.has_motors != self._had_motors:
            self._had_motors = machine.has_motors
            self._conflict_time = -math.inf
        other_controller_message_count = sum(not self._is_own_message(message) for message in messages)
        if other_controller_message_count:
            self.last_message_time = now
            if not machine.has_motors and now - self._query_time > 1.0:
                self._query_time = now
                self._is_traffic_expected = self._may_be_unitree()
            if machine.has_motors or not self._is_traffic_expected:
                self._conflict_time = now
        if now - self._conflict_time > CONFLICT_DURATION:
            self._guards.clear_violation(CONFLICT_GUARD)
            return
        level = Severity.WARN if machine.state in (State.WAITING, State.DAMPING) else Severity.HALT
        self._guards.report_violation(
            CONFLICT_GUARD,
            level,
            "another program is sending on lowcmd; stop it (`ros2 topic info -v` lists the publishers)",
        )
