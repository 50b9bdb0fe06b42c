"""The loop that advances the physics: by the wall clock, in lockstep, or by requested steps during a pause."""

import math
import time
from collections.abc import Callable

from rclpy.node import Node

from sonic_ros.msg import Status
from sonic_ros.nodes.simulator.clock_limits import ClockLimits, warn_of_clock_limits
from sonic_ros.nodes.simulator.robot_topics import RobotTopics
from sonic_ros.nodes.simulator.step_exchange import StepExchange
from sonic_ros.nodes.simulator.world_topics import WorldTopics, get_time_ns
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.bridge import Bridge
from sonic_ros.sim.config import SIMULATOR_TIMESTEP
from sonic_ros.sim.session import Session
from sonic_ros.sim.time_control import RunState, TimeControl

_PHYSICS_STEPS_PER_TICK = round(CONTROL_PERIOD / SIMULATOR_TIMESTEP)
_CONTROL_PERIOD_NS = round(CONTROL_PERIOD * 1e9)
_MAX_BACKLOG = 0.02  # s of physics that is caught up after a scheduling delay; the rest is skipped
_SHUTDOWN_DELAY = 0.7  # s after a stop request, in which the controller's last commands are still applied
_IDLE_POLL_PERIOD = 0.005  # s
_RESPONSE_DELAY = 0.2  # s before the exit, in which a cancelled step request gets its response


class PhysicsLoop:
    """Advances the simulation until its session ends or a stop is requested.

    A paused simulation in real time behaves as one in lockstep: the controller ticks once for each step.

    Attributes:
        call_queue: Runs other threads' calls between two control periods.
        time_control: Pauses and steps the loop.
        on_tick: Called after each control period, before the controller sees its last state in lockstep.
    """

    def __init__(
        self, runtime: Runtime, node: Node, bridge: Bridge, session: Session, world_topics: WorldTopics
    ) -> None:
        options = runtime.options
        self.call_queue = CallQueue()
        self.time_control = TimeControl()
        self.on_tick: Callable[[], None] = lambda: None
        self._stop_event = runtime.stop_event
        self._is_lockstep = options.lockstep
        self._bridge = bridge
        self._robot = bridge.robot
        self._session = session
        self._world_topics = world_topics
        self._robot_topics = RobotTopics(node, options, bridge)
        self._step_exchange = StepExchange(node, self._robot_topics)
        self._status_subscription = PolledSubscription(node, Status, "sonic/status", LATCHED_QOS)
        self._clock_limits = ClockLimits(node, options) if options.lockstep else None
        if not options.lockstep:
            warn_of_clock_limits(node)
        self._has_ended = False
        self._next_step_time = -math.inf  # s, monotonic

    def _serve_requests(self) -> None:
        self.call_queue.run_pending_calls()
        self._step_exchange.publish_pause(self.time_control.state is not RunState.PLAYING)
        status = self._status_subscription.take_message()
        if status:
            clip_name = status.motion if status.playing else ""
            self._session.record_status(status.state, status.fault, status.cause, clip_name, status.warnings)

    def _run_tick_tasks(self) -> None:
        """Serve the services and topics that need only the control rate of 50 Hz."""
        self._serve_requests()
        self._world_topics.publish_messages(self.time_control.state)
        self._robot_topics.exchange_tick_messages()
        self.on_tick()

    def _advance_physics(self, physics_step_count: int) -> None:
        if self._world_topics.has_state_subscriber:
            for _ in range(physics_step_count):
                self._robot.advance_time(SIMULATOR_TIMESTEP)
                self._world_topics.record_imu_sample()
        else:
            self._robot.advance_time(physics_step_count * SIMULATOR_TIMESTEP)

    def _run_in_real_time(self) -> None:
        """Advance by the wall clock, until the run ends or the simulation is paused."""
        self._session.clock_status = ""
        deadline = time.monotonic()
        end_time = math.inf
        serialized_states: list[bytes] = []
        while self.time_control.state is RunState.PLAYING and not self._has_ended:
            self._world_topics.update_subscribers()
            for _ in range(_PHYSICS_STEPS_PER_TICK):
                time.sleep(max(0.0, deadline - time.monotonic()))
                self._robot_topics.apply_pending_command()
                self._advance_physics(1)
                serialized_states = self._bridge.emit_states()
                self._robot_topics.publish_states(serialized_states)
                deadline = max(deadline + SIMULATOR_TIMESTEP, time.monotonic() - _MAX_BACKLOG)
            self._run_tick_tasks()
            if self._stop_event.is_set():
                end_time = min(end_time, deadline + _SHUTDOWN_DELAY)
                self._has_ended = deadline >= end_time
            else:
                self._has_ended = self._session.update(self._session.state == "active")
        self._step_exchange.set_step(get_time_ns(self._robot), serialized_states)

    def _begin_step(self) -> None:
        """Advance by one control period, and make its state pending."""
        if not self._is_lockstep:
            # The controller does not wait for its planner here, so steps must not be faster than real time.
            time.sleep(max(0.0, self._next_step_time - time.monotonic()))
            self._next_step_time = time.monotonic() + CONTROL_PERIOD
        self._session.clock_status = "stepping" if self.time_control.remaining_step_count else ""
        self.time_control.begin_step()
        self._world_topics.update_subscribers()
        self._advance_physics(_PHYSICS_STEPS_PER_TICK)
        self._run_tick_tasks()
        self._step_exchange.set_step(get_time_ns(self._robot), self._bridge.emit_states())

    def _complete_step(self) -> None:
        """Exchange the pending step with the controller. After a timeout, only serve the requests."""
        response = self._step_exchange.send_step()
        if response is None:
            self._serve_requests()
            return
        if not (response.sent or self._is_lockstep):
            self._robot_topics.apply_pending_command()  # that of a third-party controller
        self.time_control.complete_step()
        self._has_ended = self._session.update(response.active)

    def _describe_wait(self) -> str:
        """Return why the physics must not advance by another control period, or ""."""
        holders = []
        if self._clock_limits:
            holders = self._clock_limits.find_blocking_holders(get_time_ns(self._robot) + _CONTROL_PERIOD_NS)
        if not self.time_control.may_advance:
            return self.time_control.state.name.lower()
        return f"clock held by {', '.join(holders)}" if holders else ""

    def _wait_while_idle(self) -> None:
        if self._clock_limits:
            self._clock_limits.wait_for_message(_IDLE_POLL_PERIOD)
        else:
            time.sleep(_IDLE_POLL_PERIOD)
        self._serve_requests()
        self._world_topics.publish_idle_messages(self.time_control.state)

    def _run_iteration(self) -> None:
        state = self.time_control.state
        if state is RunState.PLAYING and not self._is_lockstep:
            self._run_in_real_time()
        elif state is RunState.QUITTING or self._stop_event.is_set():
            self._has_ended = True
        elif self._step_exchange.is_pending:
            self._complete_step()
        else:
            wait_description = self._describe_wait()
            if wait_description:
                self._session.clock_status = wait_description
                self._wait_while_idle()
            else:
                self._begin_step()

    def run(self) -> None:
        """Run in the calling thread until the end of the simulation."""
        while not self._has_ended:
            self._run_iteration()
        if self.time_control.state is not RunState.PLAYING:
            self.time_control.cancel_steps("the run has ended")
            time.sleep(_RESPONSE_DELAY)
