"""Starts each tick: on the first state after a deadline or, in lockstep or a pause, on the simulator's step."""

import time
from typing import Any

from rclpy.node import Node
from unitree_hg.msg import LowState

from sonic_ros.launching.options import Options
from sonic_ros.msg import Step
from sonic_ros.nodes.support.polled_subscription import PolledSubscription, SubscriptionWaitSet
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, QUEUED_QOS, make_best_effort_qos
from sonic_ros.nodes.support.simulation_pause import PauseSubscription
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.serialization import StateReceiver, read_crc_field
from sonic_ros.safety.freshness import FreshnessCheck
from sonic_ros.safety.repeater import Repeater

STEP_TIMEOUT = 0.5  # s of wall time, after which a step or its message counts as lost in discovery
_STATE_TIMEOUT = 0.006  # s; enough for a robot that reports at 200 Hz. Then the tick runs on the last state.
_DEADLINE_MARGIN = 0.001  # s between the latest usable response and the next tick


class RealTimeTickScheduler:
    """Schedules ticks by the monotonic clock.

    Attributes:
        receiver: Holds the latest valid LowState.
        now: The controller's clock at the start of the tick, in s.
        state_arrival_time: `time.perf_counter()` when the tick's state arrived.
        has_fresh_state: The tick's state is neither a previous tick's nor delayed in transit.
    """

    def __init__(self, node: Node, options: Options) -> None:
        self.receiver = StateReceiver()
        self.now = 0.0
        self.state_arrival_time = 0.0
        self.has_fresh_state = False
        self._state_subscription = PolledSubscription(
            node, LowState, options.get_robot_topic("lowstate"), make_best_effort_qos(16), raw=True
        )
        self._freshness_check = FreshnessCheck()
        self._deadline = time.monotonic()
        self._last_serialized_state = b""  # valid or not

    def _read_clock(self) -> float:
        return time.monotonic()

    def sleep_until_next_tick(self) -> None:
        """Advance the deadline by one control period, and sleep until then. Missed ticks are skipped."""
        self._deadline = max(self._deadline + CONTROL_PERIOD, time.monotonic() - CONTROL_PERIOD / 2)
        time.sleep(max(0.0, self._deadline - time.monotonic()))

    def reset_deadline(self) -> None:
        """Start a new sequence of deadlines now, after a pause."""
        self._deadline = time.monotonic()

    def _take_queued_states(self) -> None:
        now = self._read_clock()
        for serialized in self._state_subscription.take_messages():
            self._last_serialized_state = serialized
            self.receiver.receive_message(serialized, now)

    def _take_state(self) -> float | None:
        """Take one state. Returns its receive time less its timestamp, in s; None if there is no valid one."""
        message_and_info = self._state_subscription.handle.take_message(LowState, True)
        if not message_and_info:
            return None
        now = time.monotonic()
        self._last_serialized_state = message_and_info[0]
        if not self.receiver.receive_message(message_and_info[0], self._read_clock()):
            return None
        timestamp = message_and_info[1]["source_timestamp"]  # ns on the sender's clock; 0 if the RMW has none
        return now - timestamp / 1e9 if timestamp else 0.0

    def wait_for_tick(self) -> bool:
        """Wait for a fresh state, or for its timeout. Returns True, since the tick runs in both cases."""
        self._take_queued_states()  # those since the last tick, so that each invalid one is counted
        state_deadline = time.monotonic() + _STATE_TIMEOUT
        latest_delay = None
        self.has_fresh_state = False
        while not self.has_fresh_state:
            remaining_time = state_deadline - time.monotonic()
            if remaining_time <= 0:
                break
            self._state_subscription.wait_for_message(remaining_time)
            self.state_arrival_time = time.perf_counter()
            delay = self._take_state()
            if delay is not None:
                latest_delay = delay
                self.has_fresh_state = self._freshness_check.is_fresh(delay)
        if latest_delay is not None:
            self._freshness_check.record_delay(latest_delay)
        self.now = self._read_clock()
        return True

    def get_remaining_time(self) -> float:
        """Return the seconds for which another process's response can still be used in this tick."""
        return self._deadline + CONTROL_PERIOD - _DEADLINE_MARGIN - time.monotonic()

    def acknowledge_tick(self, repeater: Repeater, is_active: bool) -> None:
        """Do nothing: a robot that runs in real time expects no acknowledgement."""


class _StepResponder:
    """Takes the simulator's requests from `sim/step`, and acknowledges them on `sim/step_done`.

    Attributes:
        subscription: To `sim/step`.
    """

    def __init__(self, node: Node) -> None:
        self.subscription = PolledSubscription(node, Step, "sim/step", QUEUED_QOS)
        self._repeater: Repeater | None = None
        self._publisher = node.create_publisher(Step, "sim/step_done", PUBLISHER_QOS)
        self._acknowledgement = Step(time=-1)

    def take_new_step(self) -> Any:
        """Return the latest request, or None if there is none or it has already been acknowledged."""
        step = self.subscription.take_latest_message()
        if step and self._repeater and step.time == self._acknowledgement.time:
            # The acknowledgement was lost.
            self._repeater.repeat_command()
            self.acknowledge_step(step.time, self._repeater, self._acknowledgement.active)
            return None
        return step

    def acknowledge_step(self, time_ns: int, repeater: Repeater, is_active: bool) -> None:
        """Let the simulator continue from the simulated time `time_ns`, with the command of `repeater`."""
        self._repeater = repeater
        command = repeater.serialized_command
        self._acknowledgement = Step(
            time=time_ns, sent=bool(command), crc=read_crc_field(command), active=is_active
        )
        self._publisher.publish(self._acknowledgement)


class PausableTickScheduler(RealTimeTickScheduler):
    """Schedules the ticks of the built-in simulator in real time and, while that is paused, by its steps.

    In a pause `now` advances only with the steps. The control loop keeps running, so its heartbeat satisfies the
    watchdog and its services respond.
    """

    def __init__(self, node: Node, options: Options) -> None:
        super().__init__(node, options)
        self._pause_subscription = PauseSubscription(node)
        self._responder = _StepResponder(node)
        self._wait_set = SubscriptionWaitSet(self._pause_subscription, self._responder.subscription)
        self._repeater: Repeater | None = None
        self._clock_offset = 0.0  # s by which the clock is behind the monotonic clock
        self._frozen_time: float | None = None  # the clock's value during a pause
        self._step_duration = 0.0  # s that the next step adds to it
        self._pending_step: Any = None

    def _read_clock(self) -> float:
        return time.monotonic() - self._clock_offset if self._frozen_time is None else self._frozen_time

    def _update_pause(self) -> bool:
        """Freeze or restart the clock if the simulation has paused or resumed. Return whether it has."""
        # `robot_prefix` can connect a simulation's controller to another robot, which does not pause.
        is_other_robot = bool(self.receiver.valid_count) and not self.receiver.last_valid.is_simulated
        is_paused = self._pause_subscription.poll_is_paused() and not is_other_robot
        if is_paused == (self._frozen_time is not None):
            return False
        now = self._read_clock()
        self._frozen_time = now if is_paused else None
        self._clock_offset = time.monotonic() - now
        self._step_duration = 0.0  # a pause's first request is for the state on which the simulator stopped
        self._pending_step = None
        self.reset_deadline()
        if self._repeater:
            self._repeater.set_simulation_paused(is_paused)
        return True

    def sleep_until_next_tick(self) -> None:
        """Sleep until the next deadline or, in a pause, until a step, for at most one control period."""
        if self._frozen_time is None:
            super().sleep_until_next_tick()
        else:
            self._wait_set.wait_for_message(CONTROL_PERIOD)

    def _has_step_state(self) -> bool:
        self._take_queued_states()
        step = self._pending_step
        return not step.sent or read_crc_field(self._last_serialized_state) == step.crc

    def _wait_for_step(self, frozen_time: float) -> bool:
        step = self._responder.take_new_step()
        if step and not (self._pending_step and self._pending_step.time == step.time):
            self._pending_step = step
            self._frozen_time = frozen_time + self._step_duration
            self._step_duration = CONTROL_PERIOD
        if not self._pending_step:
            return False
        if not self._has_step_state():
            self._state_subscription.wait_for_message(_STATE_TIMEOUT)
            if not self._has_step_state():
                return False
        self.now = self._read_clock()
        self.state_arrival_time = time.perf_counter()
        self.has_fresh_state = True
        self.reset_deadline()
        return True

    def wait_for_tick(self) -> bool:
        """Wait for the tick's state. Returns False in a pause with no new step, and at the end of a pause."""
        has_changed = self._update_pause()
        if self._frozen_time is not None:
            return self._wait_for_step(self._frozen_time)
        if has_changed:
            return False  # the next tick is due one control period after the last step
        super().wait_for_tick()
        return self.has_fresh_state or not self._update_pause()

    def acknowledge_tick(self, repeater: Repeater, is_active: bool) -> None:
        """In a pause, let the simulator continue, as `LockstepTickScheduler.acknowledge_tick` does."""
        if self._repeater is None:
            self._repeater = repeater
            repeater.set_simulation_paused(self._frozen_time is not None)
        if self._pending_step:
            self._responder.acknowledge_step(self._pending_step.time, repeater, is_active)
            self._pending_step = None


class LockstepTickScheduler:
    """Runs one tick for each `sim/step`, and acknowledges it on `sim/step_done`.

    Its attributes are those of `RealTimeTickScheduler`, with `now` in simulated time.
    """

    def __init__(self, node: Node, options: Options) -> None:
        self.receiver = StateReceiver()
        self.now = 0.0
        self.state_arrival_time = 0.0
        self.has_fresh_state = True  # the simulation waits for the controller
        self._state_subscription = PolledSubscription(
            node, LowState, options.get_robot_topic("lowstate"), QUEUED_QOS, raw=True
        )
        self._responder = _StepResponder(node)
        self._step_time_ns = 0

    def sleep_until_next_tick(self) -> None:
        """Wait for the next step message, for at most one control period."""
        self._responder.subscription.wait_for_message(CONTROL_PERIOD)

    def reset_deadline(self) -> None:
        """Do nothing: the simulator sets the time of each tick."""

    def wait_for_tick(self) -> bool:
        """Receive the states of the pending step. Returns False if there is no new step, or its states were lost."""
        step = self._responder.take_new_step()
        if step is None:
            return False
        self._step_time_ns = step.time
        self.now = step.time / 1e9
        is_state_pending = step.sent
        while is_state_pending:
            if not self._state_subscription.wait_for_message(STEP_TIMEOUT):
                return False
            for serialized in self._state_subscription.take_messages():
                self.receiver.receive_message(serialized, self.now)
                is_state_pending = read_crc_field(serialized) != step.crc
        self.state_arrival_time = time.perf_counter()
        return True

    def get_remaining_time(self) -> float:
        """Return the seconds of wall time until the simulator resends the step."""
        return self.state_arrival_time + STEP_TIMEOUT - time.perf_counter()

    def acknowledge_tick(self, repeater: Repeater, is_active: bool) -> None:
        """Let the simulator continue.

        Args:
            repeater: Holds the tick's command, which the simulator identifies by its CRC.
            is_active: The state machine is in the state `active`.
        """
        self._responder.acknowledge_step(self._step_time_ns, repeater, is_active)


def create_tick_scheduler(node: Node, options: Options) -> RealTimeTickScheduler | LockstepTickScheduler:
    """Return the scheduler of a launch. That of a real robot subscribes to nothing but the robot's state."""
    if options.lockstep:
        return LockstepTickScheduler(node, options)
    if options.has_builtin_simulator:
        return PausableTickScheduler(node, options)
    return RealTimeTickScheduler(node, options)
