"""The `drift` guard, in closed loop."""

import itertools
import math

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.errors import CommandRejectedError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.pipeline.settings import Settings
from sonic_ros.safety.state_machine import Severity, State
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.sensors.noise import SensorNoise
from support.drifting import ReplayingEngine, record_walking_tokens, write_drifting_export
from support.paths import get_data_path


@pytest.fixture(scope="module")
def starter():
    return Controller.load("starter", backend="onnxruntime", planner="none")


@pytest.fixture(scope="module")
def walking_tokens():
    return record_walking_tokens(0.4, 9)


def create_episode(loaded_controller, tokens=(), robot=None):
    controller = Controller(
        loaded_controller.model_spec,
        ReplayingEngine(loaded_controller.engine, tokens),
        Settings(),
        active=True,
    )
    return Episode(controller, robot, noise=SensorNoise())


def record_levels(episode, seconds, before_tick=lambda: None):
    """Run `episode`, and return the successive distinct levels of its drift violation."""
    levels = []
    for _ in range(round(seconds * 50)):
        before_tick()
        episode.step()
        violation = episode.controller.guards.violations.get("drift")
        levels.append(violation and violation.level)
    assert episode.controller.machine.state is State.ACTIVE
    return [level for level, _ in itertools.groupby(levels)]


def test_drift_warns_then_halts_once_and_clears_when_robot_stops(starter, walking_tokens):
    episode = create_episode(starter, walking_tokens)
    controller = episode.controller
    assert record_levels(episode, 5.4) == [None, Severity.WARN, Severity.HALT]
    assert "halted, because the robot has travelled" in controller.get_warnings()[0]
    with pytest.raises(CommandRejectedError, match="stationary"):
        controller.play("wave")
    assert record_levels(episode, 7) == [Severity.HALT, Severity.WARN, None]
    controller.play("wave")


def test_drift_ignores_walk_under_external_tokens(starter, walking_tokens):
    episode = create_episode(starter)
    tokens = iter(walking_tokens)
    assert record_levels(episode, 8, lambda: episode.controller.feed_token(next(tokens))) == [None]
    assert math.hypot(*episode.robot.position[:2]) > 2


def test_drift_ignores_walking_clip(starter):
    episode = create_episode(starter)
    episode.controller.play("walk")
    assert record_levels(episode, 13) == [None]
    assert math.hypot(*episode.robot.position[:2]) > 2


def test_drift_in_bursts_halts_at_drift_range(starter, walking_tokens):
    standing_episode = create_episode(starter)
    standing_episode.step()
    burst_tokens = walking_tokens[:100] + [starter.engine.token.copy()] * 100
    episode = create_episode(starter, burst_tokens * 5)
    episode.controller.settings.guards.drift_range = 1.6
    assert record_levels(episode, 8) == [None]
    assert Severity.HALT in record_levels(episode, 12)


def test_drift_ignores_repeated_pushes_from_one_side(starter):
    episode = create_episode(starter)
    for _ in range(5):
        episode.robot.apply_push(-1.0, 0.0)
        assert record_levels(episode, 3) == [None]
    assert math.hypot(*episode.robot.position[:2]) > 1.5


class HoistedG1(SimulatedG1):
    """Hangs in the harness with the floor out of reach."""

    def advance_time(self, seconds):
        self.is_supported = True
        self.model.geom("floor").conaffinity = 0
        super().advance_time(seconds)


def test_drift_ignores_legs_swinging_on_hoist():
    loaded_controller = Controller.load(get_data_path("policies/pair_general"), backend="onnxruntime")
    episode = create_episode(loaded_controller, robot=HoistedG1())
    leg_speeds = []

    def record_leg_speed():
        leg_speeds.append(np.abs(episode.robot.state.dq[:12]).max())

    assert record_levels(episode, 7, record_leg_speed) == [None]
    assert np.median(leg_speeds) > 2


def test_drift_ignores_travel_below_drift_speed():
    episode = create_episode(
        Controller.load(get_data_path("policies/mjlab_velocity_stock"), backend="onnxruntime")
    )
    guard_settings = episode.controller.settings.guards
    guard_settings.drift_warn = 0.06  # scaled down, instead of a run 25 times as long
    guard_settings.drift_halt = 0.06
    guard_settings.drift_range = 0.06
    episode.run(3)
    start_position = episode.robot.position[:2].copy()
    assert record_levels(episode, 30) == [None]
    assert math.dist(start_position, episode.robot.position[:2]) > guard_settings.drift_halt


def test_drift_under_zero_velocity_command_leaves_operator_in_control(tmp_path):
    controller = Controller.load(write_drifting_export(tmp_path / "policy.onnx", 0.4), backend="onnxruntime")
    episode = Episode(controller)

    def send_zero_velocity():
        controller.walk(0.0)

    assert record_levels(episode, 10, send_zero_velocity) == [
        None,
        Severity.WARN,
        Severity.HALT,
        Severity.WARN,
    ]
    assert record_levels(episode, 1, lambda: controller.walk(-0.3))[-1] is None
    assert controller.builder.reference_manager.arbiter.active_source == "cmd_vel"
