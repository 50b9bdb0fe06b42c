"""The first and last stage of a tick: it owns the state machine and the guards, and computes the command."""

import copy
from collections.abc import Callable

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import CommandRejectedError
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.loans import Request
from sonic_ros.pipeline.stage import Stage, StageOptions
from sonic_ros.robot import joints
from sonic_ros.robot.remote import is_select_pressed
from sonic_ros.robot.rotations import compute_gravity
from sonic_ros.robot.state import DAMPING, MotorCommand, RobotState, create_read_only_tensor
from sonic_ros.safety.drift import DriftGuard, ReferenceSummary
from sonic_ros.safety.guards import GUARD_NAMES, UPRIGHT_GRAVITY, Guards
from sonic_ros.safety.state_machine import GuardViolation, Severity, State, StateMachine

RAMP_TICKS = 150
OPERATOR_GUARD = "operator"  # the fault's guard name when damping was requested
COMPONENT_GUARD = "component"  # the fault's guard name when a user's stage raised before the command
_STARTING = State.STARTING.value


class LowCmdWriterStage(Stage):
    """Validates the robot's state and the action, and turns the action into a motor command.

    Attributes:
        machine: The state machine. Change its state only through this stage, which publishes each change.
        guards: The current violations.
        robot_state: The latest valid reading, or None.
        command: The latest command, or None while this controller does not own the motors.
        runs_policy: An action is required on this tick.
        on_command: Called with each command as soon as it is known.
        get_compute_time: Returns the seconds from the state's arrival to the command, for the `overrun` guard.
        on_missing_action: Called if `needs_action` still holds before the command. It may wait for the action.
        describe_incomplete_path: Returns why a control state cannot lead to an action, or "". It rejects a start.
    """

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        settings = self.resources.settings
        self.machine = StateMachine()
        self.guards = Guards(settings.guards)
        self.robot_state: RobotState | None = None
        self.command: MotorCommand | None = None
        self.runs_policy = False
        self.on_command: Callable[[MotorCommand | None], None] = lambda command: None
        self.get_compute_time: Callable[[], float] = lambda: 0.0
        self.on_missing_action: Callable[[], None] = lambda: None
        self.describe_incomplete_path: Callable[[], str] = lambda: ""
        self._drift_guard = DriftGuard(self.guards)
        self._action_map = self.resources.model_spec.action_map
        kp_scales = [settings.gains.kp_scale[name] for name in joints.NAMES]
        kd_scales = [settings.gains.kd_scale[name] for name in joints.NAMES]
        self._kp = create_read_only_tensor(self._action_map.kp * kp_scales)
        self._kd = create_read_only_tensor(self._action_map.kd * kd_scales)
        self._previous_state_age = 0.0  # s
        self._ramp_tick = 0
        self._has_action = False
        self._is_publishing = False
        self._queued_requests: dict[tuple[str, str], loans.StateRequest] = {}  # by request and guard
        self._token: loans.Token | None = None
        self._reference = loans.ReferenceState()

        self._control_publisher = self.create_loan_publisher(loans.ControlState, loans.CONTROL_STATE_TOPIC)
        self._state_publisher = self.create_loan_publisher(loans.WriterState, loans.WRITER_STATE_TOPIC)
        self._control_state: loans.ControlState = self._control_publisher.borrow_loan()
        self._writer_state: loans.WriterState = self._state_publisher.borrow_loan()
        self.create_loan_subscription(loans.Action, loans.ACTION_TOPIC, self._store_action)
        self.create_loan_subscription(loans.Token, loans.TOKEN_TOPIC, self._store_token, optional=True)
        self.create_loan_subscription(
            loans.ReferenceState, loans.REFERENCE_STATE_TOPIC, self._store_reference
        )
        self.create_loan_subscription(loans.StateRequest, loans.STATE_REQUEST_TOPIC, self._handle_request)
        options.bus.on_inline_error = lambda description: self.damp(description, COMPONENT_GUARD)

    def on_connect(self) -> None:
        """Tell the other stages the current state."""
        self._publish_writer_state()

    def _publish_writer_state(self, request: str = "", rejection: str = "") -> None:
        """Publish the state, and then execute the requests that its subscribers sent in response.

        A nested publication would overwrite the loan before every subscriber has read it. Requests that respond
        to those responses wait for the next call, so that a subscriber cannot cause an endless loop.
        """
        if self._is_publishing:
            return  # every tick publishes the state again
        self._is_publishing = True
        try:
            self._publish_state_loan(request, rejection)
            queued_requests = list(self._queued_requests.values())
            self._queued_requests.clear()
            for message in queued_requests:
                self._publish_state_loan(message.request, self._try_request(message))
        finally:
            self._is_publishing = False

    def _publish_state_loan(self, request: str, rejection: str) -> None:
        machine = self.machine
        loan = self._state_publisher.borrow_loan()
        loan.state = machine.state._value_
        loan.ran_policy = self.runs_policy
        loan.halt_reason = machine.get_rejection_reason(Severity.HALT)
        loan.fault = machine.fault.guard if machine.fault else ""
        loan.cause = machine.fault.cause if machine.fault else ""
        loan.request = request
        loan.rejection = rejection
        loan.overrun_count = self.guards.overrun_count
        loan.violations = tuple(self.guards.violations.values())
        self._state_publisher.publish(loan)

    # State transitions

    @property
    def is_active(self) -> bool:
        """The policy runs, or is starting."""
        return self.machine.state.is_policy_enabled

    def activate(self) -> None:
        """Enter the active state without a ramp, for a robot that no other controller drives."""
        self.machine.force_active()
        self.guards.violations.clear()
        self._publish_writer_state()

    def prepare(self) -> None:
        """Take ownership of the motors, and ramp to the default pose.

        Raises:
            CommandRejectedError: No robot state has arrived, the state is not waiting, or a guard rejects it.
        """
        if self.robot_state is None:
            raise CommandRejectedError(
                "no robot state has arrived; `sonic check --interface IF` diagnoses the link"
            )
        self.machine.start_ramp()
        self._ramp_tick = 0
        self._publish_writer_state()

    def damp(self, cause: str, guard: str = OPERATOR_GUARD) -> None:
        """Latch damping until a reset. `cause` and `guard` become the fields of `machine.fault`."""
        self.machine.latch_damping(GuardViolation(guard, Severity.DAMP, cause))
        self._publish_writer_state()

    def halt(self) -> None:
        """Make the reference come to rest. The policy must be running."""
        self._publish_writer_state(Request.HALT.value)

    def _request_start(self) -> None:
        self.machine.require_state(State.READY)
        path_error = self.describe_incomplete_path()
        if path_error:
            raise CommandRejectedError(path_error)
        reference = self._reference
        if not reference.can_run_policy:
            raise CommandRejectedError(
                "this model has no encoder, and no tokens are arriving; start their sender first"
            )
        assert self.robot_state is not None
        reference_q = reference.frame_joint_pos[joints.TO_HARDWARE] if reference.has_frame_joint_pos else None
        rejection_reason = self.guards.get_posture_rejection_reason(
            self.robot_state, reference_q, compute_gravity(reference.frame_quat.tolist())
        )
        if rejection_reason:
            raise CommandRejectedError(rejection_reason)
        self.machine.request_start()

    def _request_halt(self) -> None:
        if self.machine.prepare_pending:
            self.machine.prepare_pending = False
        elif self.machine.state in (State.WAITING, State.DAMPING):
            self.machine.state.require_policy_enabled()

    def _execute_request(self, message: loans.StateRequest) -> None:
        request = message.request
        if request in (Request.START, Request.AUTOSTART):
            self._request_start()
        elif request == Request.HALT:
            self._request_halt()
        elif request == Request.DAMP:
            cause = message.cause or "damping was requested"
            self.machine.latch_damping(GuardViolation(message.guard or OPERATOR_GUARD, Severity.DAMP, cause))
        elif request == Request.RESET:
            self.machine.reset()
        elif request != Request.REPORT or not 0 <= message.level <= Severity.DAMP:
            raise CommandRejectedError(
                f"the state request is {request!r} with level {message.level}; expected one of "
                f"{', '.join(Request)}, and a level from 0 to {Severity.DAMP.value}"
            )
        elif not message.guard or message.guard in GUARD_NAMES:
            raise CommandRejectedError(
                f"the guard is named {message.guard!r}; use a name that no built-in guard has"
            )
        elif message.level:
            self.guards.report_violation(message.guard, Severity(message.level), message.cause)
        else:
            self.guards.clear_violation(message.guard)

    def _try_request(self, message: loans.StateRequest) -> str:
        """Execute `message`, and return why it was rejected, or ""."""
        try:
            self._execute_request(message)
        except CommandRejectedError as error:
            return str(error)
        return ""

    def _handle_request(self, message: loans.StateRequest) -> None:
        if self._is_publishing:
            self._queued_requests[message.request, message.guard] = copy.copy(message)
        else:
            self._publish_writer_state(message.request, self._try_request(message))

    # From the robot's state to the command

    def _detect_stale_state(self, state: RobotState) -> bool:
        """Return whether the previous tick had this same state. A constant `age` is only latency."""
        has_aged = state.age - self._previous_state_age > joints.CONTROL_PERIOD / 4
        self._previous_state_age = state.age
        return has_aged and state.age > joints.CONTROL_PERIOD / 2 and self.guards.settings.state_hold

    def publish_control_state(self, state: RobotState, now: float) -> None:
        """Validate `state`, and start the tick.

        Args:
            state: The robot's latest reading.
            now: Monotonic time, in s.
        """
        machine = self.machine
        loan = self._control_state
        loan.tick = self._bus.tick
        loan.is_valid = self.guards.begin_tick(now, state)
        if loan.is_valid:
            self.robot_state = state
            loan.raw_state = state
            loan.q[:] = state.q
            loan.dq[:] = state.dq
            loan.quat[:] = state.quat
            loan.gyro[:] = state.gyro
        if state.remote and is_select_pressed(state.remote):
            self.damp("Select was pressed on the remote")
        if self.guards.violations or machine.worst_violation:
            machine.evaluate_violations(self.guards.violations.values())
        is_active = machine.state is State.ACTIVE
        loan.now = now
        loan.state = machine.state._value_
        loan.holds_command = self._detect_stale_state(state) and is_active and self.command is not None
        self._has_action = False
        self._control_publisher.publish(loan)
        self.runs_policy = is_active and not loan.holds_command and self._reference.can_run_policy

    @property
    def needs_action(self) -> bool:
        """This tick's command depends on an action that has not arrived."""
        return self.runs_policy and not self._has_action and self.machine.state is not State.DAMPING

    def _store_reference(self, reference: loans.ReferenceState) -> None:
        self._reference = reference

    def _store_token(self, token: loans.Token) -> None:
        self._token = token

    def _store_action(self, action: loans.Action) -> None:
        # A late, early or repeated action is dropped. The bus has checked the size.
        if action.tick == self._bus.tick and self._bus.is_computing_command and not self._has_action:
            self._has_action = True
            self._writer_state.action[:] = action.values
            self._writer_state.token[:] = action.token

    def _advance_ramp(self, q: Floats) -> Floats:
        """Return the next target, interpolated from the measured `q` so that a blocked joint does not wind up."""
        self._ramp_tick += 1
        if self._ramp_tick == RAMP_TICKS:
            self.machine.finish_ramp()
        progress = self._ramp_tick / RAMP_TICKS
        measured_q = q.astype(float)
        target_q: Floats = (1 - progress) * measured_q + progress * self._action_map.default_pose
        return target_q

    def _compute_command(self) -> MotorCommand | None:
        machine = self.machine
        action = None
        if self.runs_policy:
            if not self._has_action:
                self.on_missing_action()
            self.guards.check_action_received(self._has_action)
            if self._has_action:
                action = self.guards.limit_action(self._writer_state.action, self._writer_state.token)
            if self.guards.violations:
                machine.evaluate_violations(self.guards.violations.values())
        if machine.state in (State.WAITING, State.DAMPING):
            return DAMPING if machine.has_motors else None
        if action is not None:
            return MotorCommand(self._action_map.compute_targets(action), self._kp, self._kd)
        if self.runs_policy or self._control_state.holds_command:
            return self.command
        assert self.robot_state is not None
        target_q = self._action_map.default_pose
        if machine.state is State.RAMPING:
            target_q = self._advance_ramp(self.robot_state.q)
        return MotorCommand(target_q.astype(np.float32), self._kp, self._kd)

    def send_command(self) -> None:
        """Compute this tick's command, and pass it to `on_command`. Without an action, the last one is held."""
        self.command = self._compute_command()
        self.on_command(self.command)

    # After the command

    def publish_command_state(self) -> None:
        """Store the action for the next observation, and publish the state in which the command was sent."""
        if self.runs_policy and self._has_action and self.command is not DAMPING:
            self._control_state.last_action[:] = self._writer_state.action  # unclipped, as upstream does
        if self._token is not None and self._token.tick == self._bus.tick:
            self._writer_state.token[:] = (
                self._token.values
            )  # a user's decoder may leave `Action.token` empty
        self._publish_writer_state()

    def _check_tracking(self, state: RobotState, command: MotorCommand) -> None:
        guards = self.guards
        reference = self._reference
        if reference.is_token_external:
            guards.check_token_fall(state)
        else:
            guards.check_fall(state.quat.tolist(), compute_gravity(reference.root_quat.tolist()))
        if self._drift_guard.advance_tick():
            joint_pos = reference.frame_joint_pos if reference.do_joints_show_steps else None
            self._drift_guard.update(state, ReferenceSummary(reference.is_motion_commanded, joint_pos))
        guards.check_following(state.q, command.q, reference.q if reference.tracks_joints else None)

    def _check_robot(self, state: RobotState) -> None:
        guards = self.guards
        guards.check_timing(self.get_compute_time())
        guards.check_health(state)
        if self.runs_policy and self.command:
            self._check_tracking(state, self.command)
        else:
            guards.check_fall(state.quat.tolist(), UPRIGHT_GRAVITY)
            guards.reset_policy_guards()
            self._drift_guard.reset()
        self.machine.evaluate_violations(guards.violations.values())

    def run_deferred_guards(self) -> None:
        """Run the guards that need not precede the command, and complete or cancel a requested start."""
        machine = self.machine
        control_state = self._control_state
        if self.robot_state is not None and control_state.is_valid and not control_state.holds_command:
            self._check_robot(self.robot_state)
        # A start that was requested during this tick waits for the checks of the next.
        if control_state.state == _STARTING and machine.complete_start():
            control_state.last_action[:] = 0
            self._writer_state.action[:] = 0
        if machine.state is State.DAMPING and machine.has_motors and self.command is not DAMPING:
            self.command = DAMPING
            self.on_command(DAMPING)
        self._publish_writer_state()
