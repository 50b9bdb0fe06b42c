"""`sonic convert`, and the clip section of `sonic check`."""

import pickle

import joblib
import numpy as np
import pytest
from evaluation.cli_runner import get_error_message, run_sonic
from motion.clips import (
    UnpickleDetector,
    assert_clip_matches,
    build_npz_arrays,
    create_walk_qpos,
    reorder_columns,
    write_clip_directory,
    write_csv,
)

from sonic_ros.motion.load import load_clips
from support.paths import GOLDEN, get_data_path


def run_convert(*arguments):
    result = run_sonic("convert", *arguments)
    assert result.status == 0, result.stderr


def read_csv_values(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def read_csv_header(path):
    return path.read_text().partition("\n")[0]


@pytest.fixture
def source_directory(tmp_path):
    directory = tmp_path / "in"
    directory.mkdir()
    return directory


def test_converted_unitree_csv_matches_upstream_files(tmp_path):
    output_directory = tmp_path / "out"
    run_convert(get_data_path("motions/unitree/G1_Take_102.bvh_60hz.csv"), output_directory, "--fps", 60)
    expected_directory = get_data_path("motions/sonic/dance_102")
    for expected_path in expected_directory.glob("*.csv"):
        output_path = output_directory / expected_path.name
        assert read_csv_header(output_path) == read_csv_header(expected_path)
        np.testing.assert_allclose(
            read_csv_values(output_path)[1:-1],
            read_csv_values(expected_path)[1:-1],
            atol=1e-3,
            err_msg=expected_path.name,
        )
    assert load_clips(output_directory)[0].body_ids == load_clips(expected_directory)[0].body_ids


def test_convert_preserves_smpl_arrays(tmp_path):
    clip_directory = GOLDEN / "zmq_pose_v2/motions/clip_a0"  # has SMPL poses and no joints
    run_convert(clip_directory, tmp_path / "smpl")
    for path in clip_directory.glob("*.csv"):
        np.testing.assert_allclose(
            read_csv_values(tmp_path / "smpl" / path.name), read_csv_values(path), atol=1e-9
        )


def test_convert_copies_other_files_into_empty_directory(tmp_path):
    clip_directory = write_clip_directory(tmp_path / "in", create_walk_qpos(), body_count=1)
    (clip_directory / "LICENSE").write_text("licence text")
    (tmp_path / "out").mkdir()
    run_convert(clip_directory, tmp_path / "out")
    assert (tmp_path / "out/LICENSE").read_text() == "licence text"
    assert_clip_matches(load_clips(tmp_path / "out")[0], create_walk_qpos())


def test_convert_keeps_clips_with_equal_names(tmp_path, source_directory):
    write_csv(source_directory / "walk.csv", create_walk_qpos(0.5))
    np.savez(source_directory / "walk.npz", fps=50, **build_npz_arrays(create_walk_qpos(1.5)))
    run_convert(source_directory, tmp_path / "out", "--fps", 50)
    for clip, heading in zip(load_clips(tmp_path / "out"), (0.5, 1.5), strict=True):
        assert_clip_matches(clip, create_walk_qpos(heading))


@pytest.mark.parametrize(
    ("output_path", "expected_error"),
    [
        ("in", "will not be overwritten"),
        ("in/a.csv", "will not be overwritten"),
        ("in/a.csv/out", "cannot be written"),
    ],
)
def test_convert_rejects_unusable_output_path(tmp_path, source_directory, output_path, expected_error):
    original_text = write_csv(source_directory / "a.csv", create_walk_qpos()).read_text()
    assert expected_error in get_error_message(
        "convert", source_directory, tmp_path / output_path, "--fps", 50
    )
    assert list(tmp_path.iterdir()) == [source_directory]
    assert (source_directory / "a.csv").read_text() == original_text


def test_failed_conversion_writes_no_output(tmp_path, source_directory):
    original_text = write_csv(source_directory / "a.csv", create_walk_qpos()).read_text()
    (source_directory / "b.csv").write_text("1,2,3")
    assert "b.csv" in get_error_message("convert", source_directory, tmp_path / "out", "--fps", 50)
    assert list(tmp_path.iterdir()) == [source_directory]
    assert (source_directory / "a.csv").read_text() == original_text


def test_convert_reads_mcap_file_as_recording(tmp_path):
    (tmp_path / "a.mcap").write_text("invalid content")
    message = get_error_message("convert", tmp_path / "a.mcap", tmp_path / "parent/out")
    assert "a.mcap" in message
    assert "recording" in message
    assert not (tmp_path / "parent").exists()


@pytest.fixture
def pickle_path(tmp_path):
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps(UnpickleDetector(tmp_path / "unpickled")))
    return path


def test_pickle_is_not_loaded_without_trust_option(tmp_path, pickle_path):
    for command in (
        ["eval", "--motion", pickle_path],
        ["convert", pickle_path, tmp_path / "out"],
        ["convert", tmp_path, tmp_path / "out"],
    ):
        assert "--trust-pickle" in get_error_message(*command)
    assert not (tmp_path / "unpickled").exists()


def test_convert_loads_trusted_pickle(tmp_path, pickle_path):
    assert "Save a dict" in get_error_message("convert", pickle_path, tmp_path / "out", "--trust-pickle")
    assert (tmp_path / "unpickled").exists()


def create_xyzw_walk_arrays():
    """Return the pelvis position, the pelvis quaternion as x y z w, and the joint angles."""
    return np.split(reorder_columns(create_walk_qpos(), quat_order="xyzw"), [3, 7], axis=1)


def test_convert_reads_gmr_pickle(tmp_path):
    root_pos, root_quat, joint_pos = create_xyzw_walk_arrays()
    arrays = {
        "fps": 50.0,
        "root_pos": root_pos,
        "root_rot": root_quat,
        "dof_pos": joint_pos,
        "link_body_list": None,
    }
    (tmp_path / "gmr.pkl").write_bytes(pickle.dumps(arrays))
    run_convert(tmp_path / "gmr.pkl", tmp_path / "out")
    (clip,) = load_clips(tmp_path / "out")
    assert clip.name == "out"
    assert_clip_matches(clip, create_walk_qpos())


def test_convert_reads_sonic_pickle_and_sanitises_clip_names(tmp_path):
    root_pos, root_quat, joint_pos = create_xyzw_walk_arrays()
    training_arrays = {"fps": 50, "root_trans_offset": root_pos, "root_rot": root_quat, "dof": joint_pos}
    deployment_arrays = build_npz_arrays(create_walk_qpos(), "isaaclab")
    joblib.dump({"../up": training_arrays, ".": deployment_arrays}, tmp_path / "sonic.pkl", compress=1)
    run_convert(tmp_path / "sonic.pkl", tmp_path / "out", "--trust-pickle")
    clips = load_clips(tmp_path / "out")
    assert [clip.name for clip in clips] == ["_", "_._up"]
    for clip in clips:
        assert_clip_matches(clip, create_walk_qpos())


@pytest.mark.parametrize(
    ("qpos_index", "offset", "metric_name", "expected_location"),
    [
        ((slice(None), 7 + 18), 2.5, "beyond a joint limit", "left_elbow_joint"),
        ((40, 7 + 15), 0.8, "joint speed", "at 0.8"),
        ((slice(40, None), 7 + 15), 0.6, "joint jump", "at 0.8"),
        ((slice(40, None), 0), 0.5, "pelvis jump", "at 0.8"),
    ],
)
def test_check_reports_infeasible_clip(tmp_path, qpos_index, offset, metric_name, expected_location):
    qpos = create_walk_qpos()
    qpos[qpos_index] += offset
    path = write_csv(tmp_path / "a.csv", qpos)
    result = run_sonic(
        "check", "--motion", path, "--fps", 50, "--planner", "none", "--backend", "onnxruntime"
    )
    (line,) = [line for line in result.stdout.splitlines() if f"FAIL  {metric_name}" in line]
    assert result.status == 1
    assert expected_location in line


def test_check_accepts_feasible_clip_and_lists_usable_encoder_modes():
    result = run_sonic("check", "--model", "starter", "--motion", "wave", "--planner", "none")
    assert result.status == 0
    assert "yes   encoder mode 0, g1" in result.stdout
    assert "no    encoder mode 2, smpl" in result.stdout
