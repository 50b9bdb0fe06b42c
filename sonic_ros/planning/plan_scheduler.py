"""Supplies the reference with plans: when to request one, how to splice it, and what to do on a failure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.reference import Reference
from sonic_ros.parameters.fields import setting
from sonic_ros.planning.frames import PlannedTrajectory, build_initial_context, resample_plan
from sonic_ros.planning.idle import IdleAdaptation
from sonic_ros.planning.modes import MODES, Locomotion, get_mode
from sonic_ros.planning.planner import Plan, PlannerSpec, PlanRequest
from sonic_ros.robot.joints import CONTROL_PERIOD, TO_HARDWARE
from sonic_ros.robot.posture import compute_leg_heights

TICKS_PER_STEP = 5  # the replan conditions are evaluated at 10 Hz
RESEND_TICK_COUNT = 2  # between repeats of a pending request, so 14 fit into the default timeout
_PLAN_START_OFFSET = 2  # frames from the cursor to the start of a new plan
_MAX_FOOTSTEP_FRAME_COUNT = 25
_MAX_JOINT_ANGLE = 4.0  # rad, beyond the range of every joint of the G1


@dataclass(kw_only=True)
class PlanningSettings:
    """The `planning.*` parameters."""

    mode_count: int = setting(
        0,
        "Modes that the planner has: 20 for a V1 file. 0 reads its metadata, else takes 27 (4 for V0).",
        high=27,
    )
    timeout: float = setting(
        0.6,
        "Seconds to wait for a plan before standing still; the released planner takes 0.07 on a CPU.",
        low=0.1,
    )


class _PendingRequest(NamedTuple):
    tick: int
    start_frame: int  # the frame of the current trajectory at which the plan begins
    is_moving: bool  # the current trajectory does not end at rest


class _Response(NamedTuple):
    tick: int
    frames: Floats
    error: str


def _find_plan_error(plan: Plan) -> str:
    """Return why `plan` is unusable, or an empty string."""
    if plan.error or len(plan.rows) < 2:
        return plan.error or "the plan is empty"
    if not np.isfinite(plan.rows).all():
        return "the plan is not finite"
    min_quat_norm = np.linalg.norm(plan.rows[:, 3:7], axis=1).min()
    if np.abs(plan.rows[:, 7:]).max() > _MAX_JOINT_ANGLE or min_quat_norm < 0.5:
        return "the plan contains impossible poses"
    return ""


class PlanScheduler:
    """Requests plans for the current command, and splices them into the reference.

    Attributes:
        spec: The planner's capabilities.
        send_request: Sends a request to the planner, whose plan must be passed to `receive_plan`.
        resend_request: Repeats a pending request. Set it if the link can lose messages.
        command: The command to plan for. A mode that the planner lacks reaches the network as idle,
            but, as upstream, the replan conditions use the mode as it is here.
        is_enabled: Plans are being requested.
        failure_reason: Why the last request failed. The current plan is then played to a standstill.
        trajectory: The current plan, or None until the first has been merged.
    """

    def __init__(
        self,
        reference: Reference,
        spec: PlannerSpec,
        send_request: Callable[[PlanRequest], None],
        settings: PlanningSettings,
    ) -> None:
        self.spec = spec
        self.send_request = send_request
        self.resend_request: Callable[[PlanRequest], None] | None = None
        self.command = Locomotion()
        self.is_enabled = False
        self.failure_reason = ""
        self.trajectory: PlannedTrajectory | None = None
        self._reference = reference
        self._settings = settings
        self._planned_command = Locomotion()
        self._has_only_initial_plan = False
        self._timer_step_count = 0  # since the replan timer last fired
        self._pending_request: _PendingRequest | None = None
        self._last_request: PlanRequest | None = None
        self._response: _Response | None = None
        self._idle_adaptation: IdleAdaptation | None = None
        self._stop_frame = 0

    def set_enabled(self, is_enabled: bool) -> None:
        """Enable or disable planning. Both discard the command, the trajectory and a pending request."""
        self.is_enabled = is_enabled
        self.command = Locomotion()
        self.failure_reason = ""
        self.trajectory = None
        self._pending_request = None

    def receive_plan(self, plan: Plan) -> None:
        """Store the response to the pending request, and drop any other plan. Callable from any thread."""
        pending_request = self._pending_request
        if pending_request and pending_request.tick == plan.tick and not self._has_response(plan.tick):
            error = _find_plan_error(plan)
            self._response = _Response(plan.tick, plan.rows if error else resample_plan(plan.rows), error)

    def _has_response(self, tick: int) -> bool:
        return self._response is not None and self._response.tick == tick

    def _submit_request(self, request: PlanRequest) -> None:
        self._last_request = request
        self.send_request(request)

    def _resend_request_if_due(self, tick: int) -> None:
        request = self._last_request
        is_due = request and (tick - request.tick) % RESEND_TICK_COUNT == 0
        if self.resend_request and request and is_due and not self._has_response(request.tick):
            self.resend_request(request)

    def _advance_replan_timer(self) -> bool:
        """Advance the timer by one planner step, and return whether it fired."""
        self._timer_step_count += 1
        if self._timer_step_count < get_mode(self.command.mode).replan_interval:
            return False
        self._timer_step_count = 0
        return True

    def _should_replan(self, has_timer_fired: bool) -> bool:
        command = self.command
        planned_command = self._planned_command
        if (
            command.mode != planned_command.mode
            or command.facing != planned_command.facing
            or command.height != planned_command.height
        ):
            return True
        # `planned_command` then dates from before the planner was last disabled.
        if self._has_only_initial_plan and command != Locomotion():
            return True
        if get_mode(command.mode).is_static:
            return False
        return command != planned_command or (has_timer_fired and command.speed != 0)

    def _get_network_command(self, command: Locomotion) -> Locomotion:
        """Return `command` with a mode that the planner lacks replaced by idle, as upstream does."""
        is_supported = command.mode < min(self.spec.mode_count, len(MODES))
        return command if is_supported else command._replace(mode=0)

    def request_plan(self, tick: int, q: Floats) -> None:
        """Request a plan if one is due. Call once per tick.

        Args:
            tick: The current tick, which identifies the request.
            q: The measured joint angles in hardware order, rad.
        """
        if self._pending_request:
            self._resend_request_if_due(tick)
        if not self.is_enabled or self.failure_reason or self._pending_request or tick % TICKS_PER_STEP:
            return
        if self.trajectory is None:
            self._pending_request = _PendingRequest(tick, 0, is_moving=False)
            self._has_only_initial_plan = True
            self._submit_request(PlanRequest(tick, build_initial_context(q), Locomotion()))
        elif self._should_replan(self._advance_replan_timer()):
            planned_mode = get_mode(self._get_network_command(self._planned_command).mode)
            is_moving = not (self._has_only_initial_plan or planned_mode.is_static)
            start_frame = self._reference.cursor + _PLAN_START_OFFSET
            self._pending_request = _PendingRequest(tick, start_frame, is_moving)
            self._planned_command = self.command
            self._has_only_initial_plan = False
            context = self.trajectory.sample_context(start_frame)
            self._submit_request(PlanRequest(tick, context, self._get_network_command(self.command)))

    def merge_plan(self, tick: int) -> None:
        """Splice in the requested plan if it has arrived. Call at the end of each tick of the policy."""
        request = self._pending_request
        response = self._response
        reference = self._reference
        if request is None:
            return
        if response is None or response.tick != request.tick:
            has_underrun = request.is_moving and reference.cursor >= len(reference.motion) - 1
            if has_underrun or (tick - request.tick) * CONTROL_PERIOD > self._settings.timeout:
                self._record_failure("the plan is late")
        elif response.error:
            self._record_failure(response.error)
        elif self.trajectory is None:
            self._pending_request = None
            self._idle_adaptation = None
            self.trajectory = PlannedTrajectory(response.frames)
        else:
            self._pending_request = None
            trajectory = self.trajectory.splice_plan(response.frames, request.start_frame, reference.cursor)
            if trajectory:
                trajectory.motion.encoder_mode = self.trajectory.motion.encoder_mode
                self.trajectory = trajectory
                self._idle_adaptation = None
                reference.motion = trajectory.motion
                reference.cursor = 0

    def _record_failure(self, reason: str) -> None:
        """Store `reason`, and select the next frame with both feet level as the one to stop on."""
        self.failure_reason = reason
        self._pending_request = None
        if self.trajectory is None or self.trajectory.motion.joint_pos is None:
            return
        joint_pos = self.trajectory.motion.joint_pos
        root_quats = self.trajectory.motion.body_quat[:, 0]

        def compute_foot_clearance(frame_index: int) -> float:
            left_height, right_height = compute_leg_heights(
                joint_pos[frame_index, TO_HARDWARE].tolist(), root_quats[frame_index].tolist()
            )
            return abs(left_height - right_height)

        cursor = self._reference.cursor
        end_frame = min(cursor + _MAX_FOOTSTEP_FRAME_COUNT, len(joint_pos))
        self._stop_frame = min(range(cursor, end_frame), key=compute_foot_clearance)

    @property
    def has_aborted(self) -> bool:
        """The planner has failed, and the footstep that was in progress is complete."""
        reference = self._reference
        return bool(self.failure_reason) and not (
            self.trajectory and reference.is_playing and reference.cursor < self._stop_frame
        )

    def advance_cursor(self, q: Floats) -> None:
        """Advance a playing plan by one frame, or hold its last frame.

        Args:
            q: The measured joint angles in hardware order, to which an idle plan's last frame adapts.
        """
        reference = self._reference
        if reference.cursor + 1 < len(reference.motion):
            reference.cursor += 1
        elif self.command.mode == 0 and reference.motion.joint_pos is not None:
            self._idle_adaptation = self._idle_adaptation or IdleAdaptation(reference.motion.joint_pos[-1])
            self._idle_adaptation.adapt_legs(q)
