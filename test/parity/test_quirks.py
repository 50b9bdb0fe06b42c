"""Recordings of upstream's defects, replayed with the default settings."""

from typing import NamedTuple

import numpy as np

from parity.replay import GOLDEN, replay_scenario
from sonic_ros.motion.reference import UpperBody
from sonic_ros.pipeline.settings import Settings


class ReferenceSample(NamedTuple):
    is_active: bool
    motion_name: str
    encoder_mode: int
    upper_body: UpperBody | None


def replay_with_defaults(scenario_name, take_sample):
    """Return `take_sample(controller)` for each tick, and the replay's arrays."""
    settings = Settings()
    # The recorded robot does not respond to its commands.
    settings.guards.fall_tilt = 6.0
    settings.guards.start_tilt = 6.0
    settings.guards.start_joint_error = 100.0
    settings.guards.follow_error = 100.0
    samples = []
    arrays = replay_scenario(
        GOLDEN / scenario_name, settings, lambda controller: samples.append(take_sample(controller))
    )
    return samples, arrays


def sample_reference(controller):
    reference = controller.reference
    motion = reference.motion
    return ReferenceSample(
        controller.commands.is_active, motion.name, motion.encoder_mode, reference.upper_body
    )


def test_negative_joint_overspeed_damps():
    faults, _ = replay_with_defaults("quirk_negative_speed", lambda controller: controller.machine.fault)
    dq = np.load(GOLDEN / "quirk_negative_speed" / "trace.npz")["state_dq"]
    onset_tick = np.flatnonzero(dq.min(axis=1) < -35)[0]
    assert faults[onset_tick - 1] is None
    assert faults[onset_tick].guard == "joint_speed"


def test_unsupported_stream_is_dropped_and_policy_continues():
    samples, arrays = replay_with_defaults("quirk_v2_released_config", sample_reference)
    assert arrays["decoder_called"][-1]
    assert "streamed" not in {sample.motion_name for sample in samples}


def test_zmq_manager_mode_switch_clears_previous_overlay():
    samples, _ = replay_with_defaults("quirk_manager_leftovers", sample_reference)
    assert samples[152].is_active, "start is accepted in streamed mode"
    assert samples[168][1:3] == ("planner", 1)
    assert samples[168].upper_body is not None
    assert samples[175][1:] == ("streamed", 0, None), "the upper body's override has ended"
    assert samples[189][1:] == ("planner", 1, None), "the VR targets apply again"


def test_slow_first_plan_causes_no_request_with_zero_height():
    is_tracking_plan, arrays = replay_with_defaults(
        "quirk_planner_slow_start",
        lambda controller: controller.builder.reference_manager.locomotion.is_tracking_plan,
    )
    assert is_tracking_plan[-2]
    assert (arrays["planner_in_height"] == -1).all()
    assert (arrays["planner_in_target_vel"] == -1).all()


def test_single_key_press_walks_for_under_one_second():
    modes, _ = replay_with_defaults(
        "planner_momentum",
        lambda controller: controller.builder.reference_manager.locomotion.get_planner_command().mode,
    )
    assert 25 < np.count_nonzero(modes) < 50
