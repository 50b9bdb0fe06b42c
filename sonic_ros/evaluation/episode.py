"""Closed-loop simulation without ROS and without real-time pacing."""

import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from sonic_ros.errors import CommandRejectedError
from sonic_ros.evaluation.episode_result import START_GUARD, EpisodeResult
from sonic_ros.evaluation.initial_state import place_on_ground, set_clip_state
from sonic_ros.evaluation.trace import Trace, TraceRecorder
from sonic_ros.motion.motion import Motion
from sonic_ros.pipeline.controller import Controller
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from sonic_ros.robot.state import MotorCommand
from sonic_ros.safety import drift
from sonic_ros.safety.state_machine import GuardViolation, Severity, State
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.sensors.noise import SensorNoise

PUSH_PERIOD = 3.0  # s
_START_HEADING = 1.0  # rad; not 0, so that an error in heading alignment is detected
_COLLAPSE_HEIGHT_ERROR = 0.3  # m below the reference pelvis
_DRIFT_CHECK_TIME = 30  # s, at most, for which a robot that still moves after its clip is observed
_DRIFT_CHECK_SPEED = 0.04  # m/s; a slower robot does not cover `guards.drift_halt` in that time


class Episode:
    """A controller and a simulated robot in closed loop.

    The robot of a waiting controller is in the harness, as in `sonic sim`, until `start_policy`. The robot of an
    active controller is on the floor, in the model's default pose.

    Args:
        controller: A controller in the waiting or the active state.
        robot: A robot to reset and reuse; by default a new one is built.
        delay_ticks: Latency from a state to its command; may be fractional.
        noise: Sensor noise to add to each state.
        push_speed: Velocity change applied every `PUSH_PERIOD` in a random direction, m/s.
        seed: Seed of the push directions.
        heading: The initial yaw, rad. By default it is the start pose's if the robot's world has a placement.
        clock: Returns the time in s that `realtime_factor` is based on.
    """

    def __init__(
        self,
        controller: Controller,
        robot: SimulatedG1 | None = None,
        *,
        delay_ticks: float = 0,
        noise: SensorNoise | None = None,
        push_speed: float = 0.0,
        seed: int = 0,
        heading: float | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._clock = clock
        self.controller = controller
        self.robot = robot or SimulatedG1()
        if heading is None and not self.robot.world.has_placement:
            heading = _START_HEADING
        self._awaits_start = controller.machine.state is State.WAITING
        if self._awaits_start:
            self.robot.reset(heading=heading, is_supported=True)
        else:
            self.robot.reset(heading=heading, pose=controller.model_spec.action_map.default_pose)
            place_on_ground(self.robot)
        self._noise = noise
        self._push_speed = push_speed
        self._rng = np.random.default_rng(seed)
        timestep = self.robot.model.opt.timestep
        steps_per_tick = round(CONTROL_PERIOD / timestep)
        self._delay_ticks, remainder_steps = divmod(round(delay_ticks * steps_per_tick), steps_per_tick)
        self._sub_tick_delay = remainder_steps * timestep
        self._pending_commands: deque[MotorCommand] = deque()
        self._recorder = TraceRecorder(self.robot, controller.reference)
        self._trace: Trace | None = None
        self._result = EpisodeResult()
        self._tick_count = 0
        self._support_height = self.robot.start_pose.z  # the last that was found
        self._is_start_rejected = False
        self._recent_positions = deque([self.robot.position[:2].tolist()], maxlen=round(CONTROL_RATE) + 1)
        self._start_time = self._clock()

    def _run_start_sequence(self) -> None:
        controller = self.controller
        machine = controller.machine
        self._simulate_tick(should_record=False)  # `prepare` needs a robot state
        controller.prepare()
        while machine.state is State.RAMPING:
            self._simulate_tick(should_record=False)
        controller.start(automatic=True)
        self._simulate_tick(should_record=False)  # the guards check the request
        if machine.state is not State.ACTIVE:
            raise CommandRejectedError(machine.get_rejection_reason(Severity.REFUSE))

    def start_policy(self) -> None:
        """Ramp to the default pose, start the policy and release the harness, as `sonic sim` does.

        These ticks are in neither the trace nor the metrics. If the controller rejects the start, the episode
        ends after one tick, with the reason in `halted`. If it is already active, nothing happens.
        """
        if not self._awaits_start:
            return
        try:
            self._run_start_sequence()
        except CommandRejectedError as error:
            self._is_start_rejected = True
            cause = f"the start was rejected: {error}"
            self._record_violation(GuardViolation(START_GUARD, Severity.HALT, cause))
        self._start_time = self._clock()
        if self._is_start_rejected:
            self.step()

    def reset_to_clip(self, clip: Motion) -> None:
        """Give the robot the pose and velocity of the clip's first frame. Call before the first tick.

        If that frame is displaced from the next ones, their median velocity is used, and `guards` reports it.
        """
        warning = set_clip_state(self.robot, clip)
        if warning:
            self._result.guards[START_GUARD] = warning

    def _detect_fall(self) -> str:
        """Return why the robot counts as fallen, or ""."""
        machine = self.controller.machine
        if machine.state is State.DAMPING and machine.fault:
            return machine.fault.cause
        robot = self.robot
        support_height = robot.find_support_height()
        if support_height is None:
            return "the robot has fallen off the scene" if robot.position[2] < self._support_height else ""
        self._support_height = support_height
        reference = self.controller.reference
        body_pos = reference.motion.body_pos
        reference_height = body_pos[reference.cursor, 0, 2] if body_pos is not None else 0.0
        is_too_low = robot.position[2] - support_height < reference_height - _COLLAPSE_HEIGHT_ERROR
        return "the robot has collapsed to the floor" if is_too_low and robot.is_on_floor else ""

    def _simulate_tick(self, *, should_record: bool) -> None:
        """Run the controller and the physics for one control period."""
        robot = self.robot
        commands = self._pending_commands
        now = self.controller.tick * CONTROL_PERIOD
        state = self._noise.add_noise(robot.state, now) if self._noise else robot.state
        if should_record:
            self._recorder.record_reference()
        command = self.controller.step(state)
        machine = self.controller.machine
        if machine.has_motors:
            commands.append(command)
        if should_record:
            applied_index = max(len(commands) - 1 - self._delay_ticks, 0)
            self._recorder.record_tick(commands[applied_index] if commands else command, self._support_height)
        if self._awaits_start and machine.state is State.ACTIVE:
            self._awaits_start = False
            robot.release_harness()
        if self._sub_tick_delay:
            robot.advance_time(self._sub_tick_delay)
        if len(commands) > self._delay_ticks:
            robot.apply_command(commands.popleft())
        robot.advance_time(CONTROL_PERIOD - self._sub_tick_delay)
        self._recent_positions.append(robot.position[:2].tolist())

    def _record_violation(self, violation: GuardViolation) -> None:
        self._result.guards[violation.guard] = violation.cause
        if violation.level is Severity.HALT:
            self._result.halted = self._result.halted or violation.cause

    def step(self) -> None:
        """Run and record one control period, with a push if one is due."""
        if self._push_speed and self._tick_count and self._tick_count % (PUSH_PERIOD * CONTROL_RATE) == 0:
            angle = self._rng.uniform(0, math.tau)
            self.robot.apply_push(self._push_speed * math.cos(angle), self._push_speed * math.sin(angle))
        self._simulate_tick(should_record=True)
        self._tick_count += 1
        for violation in self.controller.guards.violations.values():
            self._record_violation(violation)
        self._result.fault = self._result.fault or self._detect_fall()

    @property
    def is_interrupted(self) -> bool:
        """Whether the robot has fallen, or a guard has halted it or rejected its start."""
        return bool(self._result.fault or self._result.halted)

    def is_travelling(self) -> bool:
        """Return whether the pelvis has moved horizontally in the last second."""
        return math.dist(self._recent_positions[0], self._recent_positions[-1]) > _DRIFT_CHECK_SPEED

    def check_drift(self, min_seconds: int = 0) -> None:
        """After a clip, run until the robot stops or the `drift` guard halts it.

        This time has no pushes, and is in neither the trace nor the metrics. Only drift can fail the run here,
        since a clip need not end in a pose that can be held; a fall is listed under `guards`.

        Args:
            min_seconds: Time to run even if the robot is not moving.
        """
        result = self._result
        for tick_index in range(round(_DRIFT_CHECK_TIME * CONTROL_RATE)):
            has_stopped = tick_index >= min_seconds * CONTROL_RATE and not self.is_travelling()
            if has_stopped or self.is_interrupted:
                return
            fall_cause = self._detect_fall()
            if fall_cause:
                result.guards["fall"] = f"after the clip had ended, {fall_cause}"
                return
            self._simulate_tick(should_record=False)
            violation = self.controller.guards.violations.get(drift.GUARD_NAME)
            if violation:
                self._record_violation(violation)

    def run(self, seconds: float, before_tick: Callable[[], object] = lambda: None) -> None:
        """Run for `seconds` of simulated time, or until the robot falls. Call `before_tick` before each tick."""
        for _ in range(round(seconds * CONTROL_RATE)):
            if self._result.fault or self._is_start_rejected:
                return
            before_tick()
            self.step()

    def build_trace(self) -> Trace:
        """Return the trace of the ticks so far."""
        if self._trace is None or len(self._trace.qpos) != self._tick_count:
            self._trace = self._recorder.build_trace()
        return self._trace

    def compute_result(self) -> EpisodeResult:
        """Update the metrics for the ticks so far. Every call returns the same object."""
        result = self._result
        result.fell = bool(result.fault)
        result.seconds = self._tick_count / CONTROL_RATE
        result.update_metrics(self.build_trace())
        result.realtime_factor = result.seconds / (self._clock() - self._start_time)
        return result
