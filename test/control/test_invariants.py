"""Seeded random sequences of operator commands, publishers and faults against the ROS-free control loop.

Two invariants hold on every tick: nothing moves the robot after a halt without a new request, and no
non-finite or stale target is sent.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
import pytest

from sonic_ros import Locomotion
from sonic_ros.errors import CommandRejectedError
from sonic_ros.planning.planner import Plan, PlannerSpec
from sonic_ros.reference.overlay import POINT_TARGET_SOURCES
from sonic_ros.robot.joints import ACTION_SCALE, DEFAULT_POSE
from sonic_ros.robot.rotations import IDENTITY
from sonic_ros.safety.state_machine import State
from support.control_loop import PHYSICS_TIMESTEP, ControlLoop
from support.rig import attach_planner, create_stub_controller
from support.robots import create_standing_state

EVENT_COUNT = 120
TIME_SCALE = 1000.0  # s of state time for one unit of action
STALL_TIMEOUT = 0.08  # s
MAX_STATE_AGE = 0.3 + STALL_TIMEOUT + PHYSICS_TIMESTEP  # s: the longest hold, and then a pause


@dataclass(eq=False)
class Publisher:
    source: str
    period: float  # s
    due_time: float = 0.0
    has_sent: bool = False


class Scenario:
    """Simulates the robot, the operator and the publishers, and checks the controller's output."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.controller = create_stub_controller(active=False)
        self.controller.engine.decode = self._write_action
        scheduler = attach_planner(
            self.controller,
            PlannerSpec(),
            lambda request: scheduler.receive_plan(Plan(request.tick, request.context.repeat(10, axis=0))),
        )
        self.state = create_standing_state()
        self.loop = ControlLoop(self.controller, self)
        self.publishers = []
        self.halted_publishers = set()  # those that were sending at a halt, and have made no new request
        self.must_rest = False
        self.action_error = 0.0
        self.state_time = 0.0
        self.tick_time = 0.0
        self.pause_end_time = 0.0
        self.blocked_message_count = 0
        self.moving_tick_count = 0
        self.policy_target_count = 0

    # The robot

    def _write_action(self):
        """Encode the time of the observed state in the action."""
        self.controller.engine.action[:] = self.state_time / TIME_SCALE + self.action_error

    def advance_time(self, seconds):
        """The robot stands still."""

    def apply_command(self, command):
        assert np.isfinite(command).all()
        if not command.kp.any():
            return
        assert self.loop.now - self.tick_time <= STALL_TIMEOUT + PHYSICS_TIMESTEP / 2
        observed_time = (command.q[0] - DEFAULT_POSE[0]) / ACTION_SCALE[0] * TIME_SCALE
        if observed_time > 1:  # the ramp and the default pose depend on no state
            self.policy_target_count += 1
            assert self.loop.now - observed_time <= MAX_STATE_AGE
            assert observed_time > self.pause_end_time - PHYSICS_TIMESTEP / 2

    # The publishers

    def _send_command(self, publisher, *, is_neutral=False):
        controller = self.controller
        if is_neutral:
            self.halted_publishers.discard(publisher)
        elif publisher in self.halted_publishers:
            self.blocked_message_count += 1
        else:
            self.must_rest = False
        publisher.has_sent = not is_neutral
        with contextlib.suppress(CommandRejectedError):
            if publisher.source == "cmd_vel":
                controller.walk(0.0 if is_neutral else 0.4, sender=publisher)
            elif publisher.source == "locomotion":
                controller.move(Locomotion(1, (1.0, 0.0, 0.0)), sender=publisher)
            elif publisher.source == "external_token":
                controller.feed_token(np.zeros(64), sender=publisher)
            else:
                controller.commands.check_stream(publisher.source, publisher)
                controller.builder.reference_manager.command_point_target(
                    publisher.source, np.full(3, 0.2), np.array(IDENTITY)
                )

    def _expect_rest(self):
        self.halted_publishers |= {publisher for publisher in self.publishers if publisher.has_sent}
        self.must_rest = True

    def _is_moving(self):
        manager = self.controller.builder.reference_manager
        reference = manager.tracker.reference
        return bool(
            manager.locomotion.get_planner_command().mode
            or manager.locomotion.get_velocity()
            or manager.tracker.external_token is not None
            or reference.targets
            or (reference.is_playing and not manager.locomotion.is_tracking_plan)
        )

    def run(self, seconds, *, is_fresh=True):
        for _ in range(round(seconds * 50)):
            for publisher in self.publishers:
                if self.loop.now >= publisher.due_time:
                    publisher.due_time = self.loop.now + publisher.period
                    self._send_command(publisher)
            self.tick_time = self.loop.now
            if is_fresh:
                self.state_time = self.loop.now
            self.loop.run_tick(is_fresh=is_fresh)
            if self.controller.machine.state is State.ACTIVE and self._is_moving():
                assert not self.must_rest
                self.moving_tick_count += 1

    # The events

    def request_halt(self):
        self.controller.halt()
        self._expect_rest()

    def request_damping(self):
        self.controller.damp()

    def resume_streams(self):
        self.controller.resume()
        self.halted_publishers.clear()

    def play_clip(self):
        self.controller.commands.require_active()
        self.controller.play("wave")
        self.must_rest = False

    def advance_startup(self):
        state = self.controller.machine.state
        if state is State.DAMPING:
            self.controller.reset()
        elif state is State.WAITING:
            self.controller.prepare()
        elif state is State.RAMPING:
            self.run(3)
        else:
            self.controller.start()
            self._expect_rest()

    def add_publisher(self):
        source = self.random.choice(
            ["cmd_vel", "cmd_vel", "locomotion", "external_token", POINT_TARGET_SOURCES[0]]
        )
        self.publishers = [
            *self.publishers[-2:],
            Publisher(source, self.random.choice([0.02, 0.1, 1.0, 5.0])),
        ]

    def send_neutral_commands(self):
        for publisher in self.publishers:
            if publisher.source == "cmd_vel" and self.random.random() < 0.5:
                self._send_command(publisher, is_neutral=True)

    def pause_loop(self):
        duration = self.random.choice([0.04, 0.15, 0.3, 0.6])
        self.loop.pause_loop(duration)
        if duration > STALL_TIMEOUT:
            self.pause_end_time = self.loop.now
            self.run(0.02, is_fresh=self.random.random() < 0.5)
            self._expect_rest()

    def drop_states(self):
        self.run(self.random.choice([0.04, 0.28, 0.28, 0.6]), is_fresh=False)

    def corrupt_state(self):
        self.state = create_standing_state(gyro=np.full(3, np.nan))
        self.run(0.02)
        self.state = create_standing_state()

    def corrupt_action(self):
        self.action_error = self.random.choice([np.nan, np.inf])
        self.run(0.02)
        self.action_error = 0.0


EVENT_WEIGHTS = {
    Scenario.advance_startup: 16,
    Scenario.request_halt: 5,
    Scenario.add_publisher: 5,
    Scenario.send_neutral_commands: 2,
    Scenario.resume_streams: 1,
    Scenario.play_clip: 1,
    Scenario.pause_loop: 2,
    Scenario.drop_states: 2,
    Scenario.request_damping: 0.5,
    Scenario.corrupt_state: 0.5,
    Scenario.corrupt_action: 0.5,
}


@pytest.mark.parametrize("seed", range(8))
def test_halt_persists_and_targets_are_finite_and_fresh_in_random_sequences(seed):
    scenario = Scenario(seed)
    scenario.run(2)
    for event in scenario.random.choices(list(EVENT_WEIGHTS), list(EVENT_WEIGHTS.values()), k=EVENT_COUNT):
        with contextlib.suppress(CommandRejectedError):
            event(scenario)
        scenario.run(scenario.random.choice([0.02, 0.02, 0.1, 0.6, 1.5]))
    assert min(scenario.blocked_message_count, scenario.moving_tick_count, scenario.policy_target_count) > 0
