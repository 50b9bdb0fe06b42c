"""The `fall` guard under external tokens: falls are damped, and commanded low postures are not."""

import math

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY, load_clips
from sonic_ros.pipeline.settings import Settings
from sonic_ros.sim.sensors.noise import SensorNoise
from support.descents import synthesize_descent
from support.paths import get_data_path
from support.rig import create_stub_controller
from support.robots import create_standing_state


@pytest.fixture(scope="module", params=["starter", "pair_general"])
def loaded_controller(request):
    model = request.param if request.param == "starter" else get_data_path("policies", request.param)
    return Controller.load(model, backend="onnxruntime", planner="none")


def create_episode(loaded_controller):
    return Episode(
        Controller(loaded_controller.model_spec, loaded_controller.engine, Settings(), active=True),
        noise=SensorNoise(),
    )


def record_tokens(loaded_controller, clip, tick_count):
    episode = create_episode(loaded_controller)
    if clip:
        episode.controller.play(clip)
    tokens = []
    for _ in range(tick_count):
        episode.step()
        tokens.append(loaded_controller.engine.token.copy())
    return tokens


def replay_kinematics(rows, **guard_settings):
    """Feed rows of a quaternion and joint angles to a controller under tokens, and return its fault."""
    controller = create_stub_controller()
    # The stub networks output zeros, so the `following` guard is disabled.
    vars(controller.settings.guards).update(follow_error=100.0, **guard_settings)
    noise = SensorNoise()
    for row in rows:
        controller.feed_token(np.zeros(64))
        controller.step(noise.add_noise(create_standing_state(quat=row[:4], q=row[4:]), 0.0))
        if controller.machine.fault:
            break
    return controller.machine.fault


@pytest.mark.parametrize("clip", [None, "walk"])
@pytest.mark.parametrize("push_angle", [0.0, 0.4, -0.4])
def test_forward_fall_is_damped_within_300_ms_of_impact(loaded_controller, clip, push_angle):
    tokens = record_tokens(loaded_controller, clip, 300)
    episode = create_episode(loaded_controller)
    controller = episode.controller
    controller.settings.guards.joint_speed = 1000.0  # so that no other guard acts first
    floor_tick_count = 0
    for tick, token in enumerate(tokens):
        if tick == 120:
            episode.robot.apply_push(4 * math.cos(push_angle), 4 * math.sin(push_angle))
        controller.feed_token(token)
        episode.step()
        floor_tick_count += episode.robot.is_on_floor
        if controller.machine.fault:
            break
    assert controller.machine.fault.guard == "fall"
    assert floor_tick_count <= 15


def test_squat_under_tokens_is_not_fall(loaded_controller):
    is_starter = loaded_controller.model_spec.is_simulation_only
    clip = "squat" if is_starter else get_data_path("motions/sonic/squat_001__A359")
    tokens = record_tokens(loaded_controller, clip, 350)
    episode = create_episode(loaded_controller)
    for token in tokens:
        episode.controller.feed_token(token)
        episode.step()
    assert episode.build_trace().qpos[:, 2].min() < 0.6
    assert "fall" not in episode.compute_result().guards


@pytest.mark.parametrize("clip_set", ["bundled", "third_party"])
def test_clip_kinematics_are_not_fall(clip_set):
    for clip in load_clips(
        BUNDLED_CLIPS_DIRECTORY if clip_set == "bundled" else get_data_path("motions/sonic")
    ):
        assert replay_kinematics(compute_motion_qpos(clip)[:, 3:]) is None, clip.name


@pytest.mark.parametrize(
    ("keyframes", "segment_time"),
    [
        ("stand squat kneel crawl elbow_crawl prone crawl kneel stand", 0.6),
        ("stand squat crawl", 0.5),
        ("stand crawl", 0.8),
        ("stand bow", 0.5),
        ("stand prone", 1.5),
    ],
)
def test_controlled_descent_is_not_fall(keyframes, segment_time):
    assert replay_kinematics(synthesize_descent(keyframes.split(), segment_time)) is None


@pytest.mark.parametrize(
    ("keyframes", "segment_time", "guard_settings"),
    [
        ("stand crawl", 0.4, {}),  # a drop onto hands and knees
        ("stand crawl crawl prone", 0.8, {}),  # too slow for fall_speed, but it ends on the floor
        ("stand crawl", 2.0, {"token_pitch": 0.3}),
    ],
)
def test_descent_beyond_limits_is_fall(keyframes, segment_time, guard_settings):
    assert (
        replay_kinematics(synthesize_descent(keyframes.split(), segment_time), **guard_settings).guard
        == "fall"
    )


def test_lying_down_long_after_fast_descent_is_not_fall():
    rows = [synthesize_descent(keyframes, 0.8) for keyframes in (["stand", "crawl"], ["crawl", "prone"])]
    assert replay_kinematics(np.vstack(rows)) is None
