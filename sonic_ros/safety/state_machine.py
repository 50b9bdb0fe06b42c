"""The safety state machine, which turns guard violations into state transitions. No I/O and no clock.

The sequence is waiting -> ramping -> ready -> starting -> active. Any state can enter damping, and only a reset
exits it.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from sonic_ros.errors import CommandRejectedError


class State(enum.Enum):
    """The controller's lifecycle state."""

    WAITING = "waiting"  # this controller does not own the motors, and sends nothing
    RAMPING = "ramping"  # moving to the default pose
    READY = "ready"  # holding the default pose
    STARTING = "starting"  # as READY, for the one tick on which the guards check a requested start
    ACTIVE = "active"  # the policy runs
    DAMPING = "damping"  # zero stiffness, latched

    @property
    def public_name(self) -> str:
        """The name in `sonic/status` and `sonic/tick`, which show STARTING as ready."""
        return State.READY.value if self is State.STARTING else self.value

    @property
    def is_policy_enabled(self) -> bool:
        """The policy runs or is starting, so motion commands are accepted."""
        return self is State.ACTIVE or self is State.STARTING

    def require_policy_enabled(self) -> None:
        """Raise `CommandRejectedError` unless the policy runs or is starting."""
        if not self.is_policy_enabled:
            raise CommandRejectedError(f"the controller is {self.value}, and the policy is not running")


class Severity(enum.IntEnum):
    """The reaction to a guard violation. Each level implies the lower ones."""

    WARN = 1
    REFUSE = 2  # reject prepare and start requests; /diagnostics publishes these names
    HALT = 3  # stop moving, and keep balancing
    DAMP = 4


class GuardViolation(NamedTuple):
    """A condition that a guard has detected.

    Attributes:
        guard: The guard's name.
        level: The required reaction.
        cause: A description for the operator.
    """

    guard: str
    level: Severity
    cause: str


class StateMachine:
    """Holds the lifecycle state, and validates its transitions.

    Attributes:
        state: The current state.
        fault: The violation that latched damping, or None outside damping.
        worst_violation: The most severe of the current violations, or None.
        has_motors: This controller owns the motors. False while Unitree's controller may be driving them.
        prepare_pending: A prepare request is waiting for Unitree's controller to stop.
        release_requested: That request has asked Unitree's controller to release the motors.
    """

    def __init__(self, state: State = State.WAITING) -> None:
        self.state = state
        self.fault: GuardViolation | None = None
        self.worst_violation: GuardViolation | None = None
        self.has_motors = state is not State.WAITING
        self.prepare_pending = False
        self.release_requested = False

    def evaluate_violations(self, violations: Iterable[GuardViolation]) -> None:
        """Store the most severe of all current `violations`, and latch damping if it requires that."""
        violation = max(violations, key=lambda violation: violation.level, default=None)
        self.worst_violation = violation
        # In the waiting state there is nothing to stop, so the violation only blocks `start_ramp`.
        if violation and violation.level is Severity.DAMP and self.state is not State.WAITING:
            self.latch_damping(violation)

    def latch_damping(self, violation: GuardViolation) -> None:
        """Enter damping, and cancel a pending prepare request. `fault` keeps the first violation."""
        self.prepare_pending = False
        self.has_motors |= self.release_requested
        if self.state is not State.DAMPING:
            self.state = State.DAMPING
            self.fault = violation

    def get_rejection_reason(self, min_level: Severity) -> str:
        """Return the cause of the worst violation if its level is at least `min_level`, otherwise ""."""
        violation = self.worst_violation
        return violation.cause if violation and violation.level >= min_level else ""

    def require_state(self, expected_state: State) -> None:
        """Check the precondition of a transition.

        Raises:
            CommandRejectedError: The state is not `expected_state`, or a violation is at least `REFUSE`.
        """
        if self.state.public_name != expected_state.value:
            hint = "; call sonic/reset first" if self.state is State.DAMPING else ""
            raise CommandRejectedError(
                f"the controller is {self.state.public_name}, and must be {expected_state.value}{hint}"
            )
        rejection_reason = self.get_rejection_reason(Severity.REFUSE)
        if rejection_reason:
            raise CommandRejectedError(rejection_reason)

    def start_ramp(self) -> None:
        """Go from waiting to ramping, and take ownership of the motors."""
        self.require_state(State.WAITING)
        self.state = State.RAMPING
        self.has_motors = True

    def finish_ramp(self) -> None:
        """Go from ramping to ready. In any other state, do nothing."""
        if self.state is State.RAMPING:
            self.state = State.READY

    def request_start(self) -> None:
        """Go from ready to starting."""
        self.require_state(State.READY)
        self.state = State.STARTING

    def complete_start(self) -> bool:
        """Go from starting to active, or back to ready if a violation rejects it. Return whether it started."""
        if self.state is not State.STARTING:
            return False
        self.state = State.READY if self.get_rejection_reason(Severity.REFUSE) else State.ACTIVE
        return self.state is State.ACTIVE

    def force_active(self) -> None:
        """Go from any state to active, and clear the fault."""
        self.state = State.ACTIVE
        self.fault = None
        self.worst_violation = None
        self.has_motors = True

    def reset(self) -> None:
        """Cancel a pending prepare request, or else go from damping to waiting.

        Raises:
            CommandRejectedError: No prepare request is pending, and the state is not damping.
        """
        if self.prepare_pending:
            self.prepare_pending = False
            return
        if self.state is not State.DAMPING:
            raise CommandRejectedError(
                f"the controller is {self.state.public_name}; only damping can be reset"
            )
        self.state = State.WAITING
        self.fault = None
        self.has_motors = False
