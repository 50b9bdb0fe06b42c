"""The stage that owns the reference, the arbitration between command sources and the observation history."""

from sonic_ros.pipeline import loans
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.pipeline.loans import Request
from sonic_ros.pipeline.reference_record import ReferenceRecorder
from sonic_ros.pipeline.stage import Stage, StageOptions
from sonic_ros.pipeline.stages.planner import read_plan, write_plan_request
from sonic_ros.pipeline.writer_client import WriterClient
from sonic_ros.planning.plan_scheduler import PlanScheduler
from sonic_ros.planning.planner import PlanRequest
from sonic_ros.reference.hand_controller import HandController
from sonic_ros.reference.reference_manager import ReferenceManager
from sonic_ros.robot.joints import TO_HARDWARE, TO_POLICY
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.state_machine import State

_ACTIVE = State.ACTIVE.value


class ObservationBuilderStage(Stage):
    """Turns each control state into an observation, and advances the reference after the command.

    Attributes:
        commands: Executes the commands of every input.
        writer: The state machine, as last published.
        runs_policy: An observation was published on this tick.
        runs_encoder: That observation requests the encoder.
    """

    is_builtin = True

    def __init_subclass__(cls) -> None:
        cls.is_builtin = True  # disabling its hooks would freeze the reference and the command timeouts
        super().__init_subclass__()

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        resources = self.resources
        model_spec = resources.model_spec
        settings = resources.settings
        manager = ReferenceManager(
            model_spec, resources.clips, settings.reference, settings.cmd_vel, settings.stream
        )
        self.reference_manager = manager
        self.hand_controller = HandController(settings.hands)
        self.runs_policy = False
        self.runs_encoder = False
        self._tracker = manager.tracker
        self._locomotion = manager.locomotion
        self._streams = manager.streams
        self._recorder = ReferenceRecorder(model_spec, settings.reference, manager, self.hand_controller)
        self._control_state = loans.ControlState()
        self._robot_state: RobotState | None = None

        self._observation_publisher = self.create_loan_publisher(loans.Observation, loans.OBSERVATION_TOPIC)
        self._reference_publisher = self.create_loan_publisher(
            loans.ReferenceState, loans.REFERENCE_STATE_TOPIC
        )
        self._record_publisher = self.create_loan_publisher(loans.Record, loans.REFERENCE_RECORD_TOPIC)
        self._reference_state: loans.ReferenceState = self._reference_publisher.borrow_loan()
        observation = self._observation_publisher.borrow_loan()
        observation.model = resources.model_fingerprint
        self._token = observation.decoder_input[model_spec.config.token_slice]
        self.observation_writer = model_spec.create_observation_writer(
            self._tracker.reference, observation.encoder_input, observation.decoder_input
        )
        self.writer = WriterClient(self, self._prepare_start, self._apply_request)
        self.commands = CommandHandler(model_spec, settings, manager, self.hand_controller, self.writer)
        self.create_loan_subscription(loans.ControlState, loans.CONTROL_STATE_TOPIC, self._build_observation)
        self.create_loan_subscription(
            loans.ControlState, loans.CONTROL_STATE_TOPIC, self._report_reference, after_command=True
        )
        if resources.planner_spec:
            scheduler = PlanScheduler(
                self._tracker.reference, resources.planner_spec, self._publish_plan_request, settings.planning
            )
            if resources.is_planner_remote:
                scheduler.resend_request = self._publish_plan_request
            manager.locomotion.attach_scheduler(scheduler)
            self._plan_publisher = self.create_loan_publisher(loans.PlanRequest, loans.PLAN_REQUEST_TOPIC)
            self.create_loan_subscription(
                loans.Plan, loans.PLAN_TOPIC, lambda plan: scheduler.receive_plan(read_plan(plan))
            )

    @property
    def command_state(self) -> State:
        """The state in which this tick's command was computed."""
        state = self.writer.state
        is_pose_held = state is State.ACTIVE and not (self.runs_policy or self._control_state.holds_command)
        return State.READY if is_pose_held or state is State.STARTING else state

    def get_warnings(self) -> list[str]:
        """Return each deviation from the commands, and each blocked stream, as `name: description`."""
        return self.reference_manager.get_warnings()

    def build_status_fields(self) -> dict[str, object]:
        """Return the fields of `sonic/status` that describe the reference."""
        return self._recorder.build_status_fields()

    def _publish_plan_request(self, request: PlanRequest) -> None:
        loan = self._plan_publisher.borrow_loan()
        write_plan_request(loan, request)
        self._plan_publisher.publish(loan)

    # State requests

    def _discard_expired_token(self) -> None:
        if self.writer.state is State.READY:
            self.reference_manager.discard_expired_token()

    def _prepare_start(self) -> None:
        self._discard_expired_token()
        self._publish_reference_state()

    def _apply_request(self, request: str) -> None:
        """Update the reference for a request that the writer has accepted, from any stage."""
        manager = self.reference_manager
        if request == Request.START:
            manager.block_streams_at_start()
        elif request == Request.HALT and self.writer.state.is_policy_enabled:
            manager.halt()
        elif request == Request.HALT and self.writer.state is not State.WAITING:
            manager.reset("halt")
        elif request == Request.RESET:
            manager.reset("reset")
            self.hand_controller.reset()
            self._streams.discard_last_token()

    # Before the command

    def _read_robot_state(self, control_state: loans.ControlState) -> RobotState:
        state = self._robot_state
        if state is None or state.q is not control_state.q:
            state = RobotState(control_state.q, control_state.dq, control_state.quat, control_state.gyro)
            self._robot_state = state
        if control_state.raw_state is not None:
            state.copy_optional_fields(control_state.raw_state)
        return state

    def _build_observation(self, control_state: loans.ControlState) -> None:
        manager = self.reference_manager
        if control_state is not self._control_state:  # the first tick; later ones reuse the view
            self._control_state = control_state
            manager.arbiter.stream_gate.start_clock(control_state.now)
        manager.arbiter.set_time(control_state.now)
        if control_state.is_valid:
            self._tracker.set_robot_state(self._read_robot_state(control_state))
        can_run_policy = not self._streams.is_token_missing
        if can_run_policy != self._reference_state.can_run_policy:
            self._publish_reference_state()  # the writer must know on this tick whether to expect an action
        self.runs_policy = (
            can_run_policy and control_state.state == _ACTIVE and not control_state.holds_command
        )
        self.runs_encoder = (
            self.runs_policy
            and self._tracker.external_token is None
            and self.resources.model_spec.has_encoder
        )
        if not self.runs_policy:
            return
        robot_state = self._tracker.robot_state
        assert robot_state is not None
        encoder_mode = self._tracker.reference.motion.encoder_mode if self.runs_encoder else None
        self.observation_writer.context.velocity = self._locomotion.get_velocity()
        self.observation_writer.write_observation(robot_state, control_state.last_action, encoder_mode)
        self._streams.write_token(self._token, encoder_mode)
        loan = self._observation_publisher.borrow_loan()
        loan.run_encoder = self.runs_encoder
        loan.blend_weight = self._streams.token_blend.weight
        self._observation_publisher.publish(loan)

    # After the command

    def _publish_reference_state(self) -> None:
        manager = self.reference_manager
        reference = self._tracker.reference
        motion = reference.motion
        summary = manager.summarize_reference()
        loan = self._reference_publisher.borrow_loan()
        loan.can_run_policy = not self._streams.is_token_missing
        loan.is_token_external = self.resources.model_spec.accepts_tokens and not self.runs_encoder
        loan.root_quat[:] = reference.compute_root_quat()
        loan.tracks_joints = self._tracker.tracks_joints
        if loan.tracks_joints:
            loan.q[:] = reference.joint_pos(1, 1).take(TO_HARDWARE)
        loan.frame_quat[:] = motion.body_quat[reference.cursor, 0]
        loan.has_frame_joint_pos = motion.joint_pos is not None
        if motion.joint_pos is not None:
            loan.frame_joint_pos[:] = motion.joint_pos[reference.cursor]
        loan.is_motion_commanded = summary.is_motion_commanded
        loan.do_joints_show_steps = summary.joint_pos is not None
        self._reference_publisher.publish(loan)

    def _report_reference(self, control_state: loans.ControlState) -> None:
        self._locomotion.update_velocity_limits()
        self._publish_reference_state()
        if self._record_publisher.has_subscriptions:
            loan = self._record_publisher.borrow_loan()
            loan.fields = self._recorder.build_tick_fields(self.command_state, runs_encoder=self.runs_encoder)
            self._record_publisher.publish(loan)

    def _advance_reference(self, robot_state: RobotState) -> None:
        manager = self.reference_manager
        tick = self._control_state.tick
        self._locomotion.request_plan(tick, robot_state)
        if self._control_state.state == _ACTIVE:
            lookahead_frames = self.observation_writer.lookahead_frames
            manager.advance_reference(tick, robot_state, lookahead_frames)
            if self.runs_policy:
                self._streams.finish_tick(self.writer.latest.token, lookahead_frames)
        elif self.writer.state is State.ACTIVE:  # the policy starts on the next tick
            self.observation_writer.reset()
            self._tracker.reference.restart_from_pose(
                robot_state.q[TO_POLICY], tuple(robot_state.quat.tolist())
            )
        manager.check_timeouts()
        self._discard_expired_token()  # another stage may request the start

    def on_tick_end(self) -> None:
        """Apply a guard's halt, request a plan, and advance the reference by one frame."""
        manager = self.reference_manager
        robot_state = self._tracker.robot_state
        if self._control_state.holds_command:
            self._streams.record_skipped_tick()  # the reference is held, since the robot has not followed it
        elif robot_state is not None and self._control_state.is_valid:
            manager.apply_guard_halt(self.writer.latest.halt_reason, is_policy_running=self.runs_policy)
            if self.writer.state is not State.DAMPING:
                self._advance_reference(robot_state)
        manager.set_policy_active(self.writer.state is State.ACTIVE)
