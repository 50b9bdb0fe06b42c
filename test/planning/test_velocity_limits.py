"""The `cmd_vel` limits and timeouts hold, and a command that the model cannot follow is reported."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonic_ros import Controller
from sonic_ros.errors import InputError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.motion.reference import UpperBody
from sonic_ros.planning.modes import MODE_NUMBERS, Locomotion
from sonic_ros.planning.planner import PlannerSpec
from sonic_ros.planning.velocity import Velocity, VelocitySettings
from sonic_ros.planning.velocity_limits import limit_velocity, read_velocity_range
from support.paths import get_data_path
from support.rig import Rig, attach_planner, create_pose_fields, create_stub_controller


def create_episode(model="starter", **limits):
    controller = Controller.load(model, lockstep=True)
    vars(controller.settings.cmd_vel).update(limits)
    return Episode(controller)


def measure_velocity(episode, duration, *command):
    """Return the mean velocity over the second half of `duration`. `command`, if given, is sent on each tick."""
    velocities = []
    for _ in range(round(duration * 50)):
        if command:
            episode.controller.walk(*command)
        episode.step()
        velocities.append(episode.robot.compute_velocity())
    assert not episode.compute_result().fell
    return np.mean(velocities[len(velocities) // 2 :], axis=0)


def get_warning(episode):
    (warning,) = episode.controller.get_warnings()
    assert warning.startswith("cmd_vel: ")
    return warning


@pytest.mark.parametrize(
    ("limit", "command", "expected_velocity"),
    [
        ("max_forward", (0.5, 0.0), (0.2, 0.0)),
        ("max_backward", (-0.1, 0.0), (-0.2, 0.0)),
        ("max_sideways", (0.0, 0.3), (0.0, 0.2)),
    ],
)
def test_min_speed_does_not_override_limit(limit, command, expected_velocity):
    episode = create_episode(min_speed=0.8, **{limit: 0.2})
    assert measure_velocity(episode, 4, *command)[:2] == pytest.approx(expected_velocity, abs=0.06)


@given(
    st.tuples(*[st.floats(-8, 8)] * 3),
    st.tuples(*[st.floats(0, 3).map(lambda value: round(value, 3))] * 4),
    st.floats(0, 0.8),
    st.frozensets(st.integers(0, 3)),
)
def test_limits_hold_and_standstill_is_explained(command, limits, min_speed, modes):
    names = ("max_forward", "max_backward", "max_sideways", "max_turn")
    settings = VelocitySettings(min_speed=min_speed, **dict(zip(names, limits, strict=True)))
    requested_velocity = Velocity(*command)
    velocity, warning = limit_velocity(requested_velocity, settings, has_mode=modes.__contains__)
    vx, vy, wz = velocity
    assert (np.array([vx, -vx, abs(vy), abs(wz)]) <= np.add(limits, 1e-9)).all()
    assert velocity.is_moving or warning or not requested_velocity.is_moving


def test_slow_command_is_raised_to_min_speed():
    velocity, _ = limit_velocity(Velocity(0.03, 0.04), VelocitySettings(), has_mode=PlannerSpec().has_mode)
    assert velocity == pytest.approx((0.06, 0.08, 0.0))


@pytest.mark.parametrize(
    ("limit", "expected_reason"), [(0.05, "below the slowest gait"), (0.0, "allow no motion")]
)
def test_limit_below_slowest_gait_stands_with_warning(limit, expected_reason):
    episode = create_episode(max_forward=limit)
    assert abs(measure_velocity(episode, 2, 0.5)[0]) < 0.02
    assert expected_reason in get_warning(episode)


def test_lowered_limit_applies_to_current_command():
    episode = create_episode(timeout=30.0)
    episode.controller.walk(0.7)
    assert measure_velocity(episode, 3)[0] > 0.6
    episode.controller.settings.cmd_vel.max_forward = 0.2
    assert measure_velocity(episode, 3)[0] == pytest.approx(0.2, abs=0.06)
    assert not episode.controller.get_warnings()


@pytest.mark.parametrize("model", ["starter", "mjlab_velocity_unitree"])
def test_speed_beyond_model_range_is_clamped_with_warning(model):
    episode = create_episode(
        model if model == "starter" else get_data_path("policies", model), max_forward=5.0
    )
    assert measure_velocity(episode, 4, 3.0)[0] == pytest.approx(1.0, abs=0.15)
    assert "limited to vx 1.00 m/s" in get_warning(episode)
    episode.controller.walk(0.5)
    assert not episode.controller.get_warnings()


@pytest.mark.parametrize("spec", [PlannerSpec(known_modes=frozenset({0, 1, 2})), PlannerSpec(mode_count=3)])
def test_missing_gait_is_replaced_by_slower_gait(spec):
    settings = VelocitySettings(max_forward=5.0)
    velocity, warning = limit_velocity(Velocity(5.0, 0.0, 0.4), settings, has_mode=spec.has_mode)
    assert velocity == pytest.approx((2.5, 0.0, 0.2))
    assert "limited to 2.5 m/s" in warning


def test_mode_beyond_mode_count_is_reported():
    controller = create_stub_controller()
    attach_planner(controller, PlannerSpec(mode_count=4), lambda request: None)
    controller.move(Locomotion(MODE_NUMBERS["stealth_walk"], (1.0, 0.0, 0.0)))
    assert "no mode stealth_walk" in controller.get_warnings()[0]


@pytest.mark.parametrize("text", ["", "1,2,3", "1,2,3,fast", "1,2,3,-1", f"1,2,3,{math.nan}"])
def test_invalid_velocity_range_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match="4 non-negative numbers"):
        read_velocity_range({"velocity_range": text}, tmp_path)


@pytest.mark.parametrize(
    ("group", "name", "send_command"),
    [
        ("cmd_vel", "timeout", lambda rig: rig.controller.walk(0.4)),
        ("reference", "locomotion_timeout", lambda rig: rig.controller.move(Locomotion())),
        (
            "reference",
            "overlay_timeout",
            lambda rig: rig.reference_manager.command_upper_body(UpperBody(np.zeros(17), np.zeros(17))),
        ),
        ("stream", "timeout", lambda rig: rig.send_message("pose", create_pose_fields(0, 5))),
        ("stream", "token_timeout", lambda rig: rig.controller.feed_token(np.zeros(64))),
    ],
)
def test_lowered_timeout_applies_to_current_command(group, name, send_command):
    rig = Rig(create_stub_controller(), "zmq")
    attach_planner(rig.controller, PlannerSpec(), lambda request: None)
    rig.controller.settings.planning.timeout = 30.0
    settings = getattr(rig.controller.settings, group)
    setattr(settings, name, 30.0)
    send_command(rig)
    rig.run(1.5)
    assert rig.effective_source != "none"
    setattr(settings, name, 0.5)
    rig.step()
    assert rig.effective_source == "none"
