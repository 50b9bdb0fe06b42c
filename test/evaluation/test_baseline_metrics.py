"""`sonic eval` against independently measured metrics of third-party policies."""

import numpy as np
import pytest
from evaluation.cli_runner import run_eval

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.motion.motion import create_standing_motion
from support.paths import get_data_path

VELOCITY_COMMANDS = ("0,0,0", "0.5,0,0", "1,0,0", "0,0.4,0", "0.5,0,0.5")
EXPECTED_VELOCITIES = {
    "unitree": [(0, 0, 0), (0.51, -0.01, 0.02), (1.05, 0.02, 0.01), (0.01, 0.30, 0.03), (0.50, -0.02, 0.47)],
    "stock": [(0, 0.01, -0.01), (0.50, 0.01, 0), (0.98, 0, 0.02), (0, 0.39, 0.01), (0.49, -0.02, 0.46)],
}


def run_clip(model_name, clip_name, *options, expected_status=0):
    model_path = get_data_path(f"policies/pair_{model_name}")
    clip_path = get_data_path("motions/sonic", clip_name)
    return run_eval("--model", model_path, "--motion", clip_path, *options, expected_status=expected_status)


@pytest.mark.parametrize(
    ("model_name", "clip_name", "expected_rms"),
    [
        *((f"dance_102{suffix}", "dance_102", 0.08) for suffix in ("", "_low_latency", "_v1_1", "_example")),
        ("general", "dance_102", 0.131),
        ("general", "squat_001__A359", 0.096),
        ("general", "walk_turn", 0.101),
        ("general", "walk_wave", 0.149),
        ("general", "walk_pick_up", 0.120),
        ("general", "reach_root_only", 0.097),
    ],
)
def test_joint_rms_matches_baseline(model_name, clip_name, expected_rms):
    result = run_clip(model_name, clip_name)
    assert (result["fell"], result["guards"]) == (False, {})
    assert result["joint_rms"] == pytest.approx(expected_rms, abs=0.02)


def test_general_model_stands_for_60_seconds():
    episode = Episode(Controller.load(get_data_path("policies/pair_general")))
    episode.run(60)
    result = episode.compute_result()
    trace = episode.build_trace()
    assert (result.fell, result.guards) == (False, {})
    standing_angles = create_standing_motion().joint_pos[0]
    np.testing.assert_array_equal(np.sort(trace.reference_qpos[-1, 7:]), np.sort(standing_angles))
    joint_errors = (trace.qpos - trace.reference_qpos)[:, 7:]
    assert np.sqrt(np.mean(joint_errors**2)) == pytest.approx(0.066, abs=0.02)


@pytest.mark.parametrize("policy_name", EXPECTED_VELOCITIES)
def test_mjlab_velocity_policy_follows_commands(policy_name):
    model_path = get_data_path(f"policies/mjlab_velocity_{policy_name}/policy.onnx")
    runs = run_eval("--model", model_path, *(f"--velocity={command}" for command in VELOCITY_COMMANDS))[
        "runs"
    ]
    assert [run["guards"] for run in runs] == [{}] * 5
    np.testing.assert_allclose([run["velocity"] for run in runs], EXPECTED_VELOCITIES[policy_name], atol=0.05)


@pytest.mark.parametrize(("options", "expected_seconds"), [((), 8.62), (("--start", "clip"), 4.64)])
def test_mjlab_tracking_policy_tracks_embedded_motion(options, expected_seconds):
    result = run_eval("--model", get_data_path("policies/mjlab_tracking_spinkick/policy.onnx"), *options)
    assert (result["fell"], result["guards"], result["seconds"]) == (False, {}, expected_seconds)
    assert result["joint_rms"] == pytest.approx(0.177, abs=0.02)


def test_joint_rms_with_20_ms_delay_matches_baseline():
    # Without the delay it is 0.101. At 40 ms the policy is marginally stable, so its RMS is not reproducible.
    assert run_clip("general", "walk_turn", "--delay", 20)["joint_rms"] == pytest.approx(0.115, abs=0.01)


def test_delay_of_60_ms_causes_fall():
    assert run_clip("general", "walk_turn", "--delay", 60, expected_status=1)["fell"]
