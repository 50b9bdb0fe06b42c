"""Small synthetic files in the layouts of other projects. Unless a test says otherwise, each holds one motion."""

from pathlib import Path

import numpy as np
import pytest
from evaluation.cli_runner import get_error_message, run_sonic

from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.robot.joints import NAMES
from support.paths import get_data_path

CASES_DIRECTORY = Path(__file__).parent / "cases"
BASELINE_QUAT = (0.9689, 0, 0, 0.2474)


def assert_is_baseline(clip, expected_quat=BASELINE_QUAT):
    qpos = compute_motion_qpos(clip)
    angles = dict(zip(NAMES, qpos[:, 7:].T, strict=True))
    assert len(qpos) == 51
    np.testing.assert_allclose(qpos[:, :7], np.tile([0.4, -0.2, 0.765, *expected_quat], (51, 1)), atol=1e-4)
    np.testing.assert_allclose(angles["left_knee_joint"], 0.6, atol=1e-5)
    np.testing.assert_allclose(angles["left_shoulder_pitch_joint"], 0.2, atol=1e-5)
    np.testing.assert_allclose(angles["right_shoulder_pitch_joint"][[0, -1]], (0.2, -0.8), atol=1e-5)
    baseline_rows = np.loadtxt(CASES_DIRECTORY / "baseline_qpos.csv", delimiter=",")
    np.testing.assert_allclose(qpos[::5, 7:], baseline_rows[::3, 7:], atol=1e-4)


def convert_case(tmp_path, file_name, *options):
    result = run_sonic("convert", CASES_DIRECTORY / file_name, tmp_path / "out", *options)
    assert result.status == 0, result.stderr
    return load_clips(tmp_path / "out")[0]


def check_clip(path):
    return run_sonic("check", "--motion", path, "--fps", 30, "--planner", "none", "--backend", "onnxruntime")


@pytest.mark.parametrize(
    "command",
    [
        "baseline_qpos.csv --fps 30",
        "world_body_first.npz",
        "header_capitalised.csv --fps 30",
        "header_suffix.csv --fps 30",
        "header_joints_first.csv --fps 30",
        "index_column.csv --fps 30",
        "index_column.csv",
        "qpos_in_joint_pos.npz",
        "qpos_key.npz",
        "qpos_key_quaternion_first.npz",
        "object_joint_names.npz",
        "amp_keys.npz",
        "pickled_dict.npy",
        "pickled_dict.npy --trust-pickle",
    ],
)
def test_file_converts_to_baseline_without_warning(tmp_path, caplog, command):
    assert_is_baseline(convert_case(tmp_path, *command.split()))
    assert not caplog.text


@pytest.mark.parametrize(
    ("command", "expected_note"),
    [
        ("joints_23_no_wrists.pkl", "stay at 0: left_wrist_roll_joint"),
        ("joints_23_no_wrists.pkl --trust-pickle", "stay at 0: left_wrist_roll_joint"),
        ("joints_23_no_waist.csv --fps 30", "stay at 0: waist_roll_joint"),
        ("sidecar_metadata", "ignored: door_joint"),
        ("sidecar_metadata/motion.npz", "ignored: door_joint"),
        ("qpos_key.npz --fps 60", "30 Hz; --fps is ignored"),
        ("header_suffix.csv --fps 30 --joint-order isaaclab", "--joint-order is ignored"),
        ("header_suffix.csv --fps 30 --quat-order xyzw", "--quat-order is ignored"),
    ],
)
def test_file_converts_to_baseline_with_note(tmp_path, caplog, command, expected_note):
    assert_is_baseline(convert_case(tmp_path, *command.split()))
    assert expected_note in caplog.text


@pytest.mark.parametrize("options", [(), ("--fps", 120)])
def test_soma_csv_converts_from_centimetres_and_degrees(tmp_path, options):
    clip = convert_case(tmp_path, "centimetres_degrees.csv", *options)
    assert_is_baseline(clip, (0.9683, 0.0234, -0.0210, 0.2477))


def test_supine_csv_is_rejected_with_producers_of_each_order(tmp_path):
    message = get_error_message("convert", CASES_DIRECTORY / "supine.csv", tmp_path / "out", "--fps", 30)
    assert "LAFAN1 and Unitree use xyzw" in message
    assert "Kimodo and MuJoCo use wxyz" in message
    clip = convert_case(tmp_path, "supine.csv", "--fps", 30, "--quat-order", "xyzw")
    np.testing.assert_allclose(clip.body_quat[0, 0], (0.6851, 0.1749, -0.6851, 0.1749), atol=1e-4)
    result = check_clip(tmp_path / "out")
    assert result.status == 0
    assert "note  the pelvis is tilted 1.57 rad" in result.stdout


def test_directory_of_csv_and_pickle_gives_both_clips():
    clips = load_clips(CASES_DIRECTORY / "mixed_directory", 30)
    assert [clip.name for clip in clips] == ["a", "b"]
    for clip in clips:
        assert_is_baseline(clip)


def test_eval_runs_csv_and_pickle_of_one_directory():
    model = get_data_path("policies/pair_general")
    source = CASES_DIRECTORY / "mixed_directory"
    result = run_sonic(
        "eval", "--model", model, "--motion", source, "--fps", 30, "--jobs", 1, "--seconds", 0.5
    )
    assert result.status == 0, result.stderr
    assert "2 of 2 succeeded" in result.stdout


def test_check_fails_y_up_clip():
    result = check_clip(CASES_DIRECTORY / "y_up.csv")
    assert result.status == 1
    assert (
        "FAIL  the pelvis is tilted 1.57 rad or more in every frame. The clip appears to have y up"
        in result.stdout
    )


@pytest.mark.parametrize(("file_name", "is_floating"), [("floating.csv", True), ("baseline_qpos.csv", False)])
def test_check_notes_feet_that_never_reach_floor(file_name, is_floating):
    result = check_clip(CASES_DIRECTORY / file_name)
    assert result.status == 0
    assert ("note  no foot reaches the floor: the lowest sole is 0.10 m" in result.stdout) == is_floating
