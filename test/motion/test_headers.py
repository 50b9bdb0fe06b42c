"""The header of a CSV file determines its columns."""

import numpy as np
import pytest
from motion.clips import assert_clip_matches, create_walk_qpos, format_csv, write_clip_directory

from sonic_ros.errors import InputError
from sonic_ros.motion.load import load_clips
from sonic_ros.robot.joints import NAMES, TO_POLICY

POSE_NAMES = ["root_x", "root_y", "root_z", "root_qw", "root_qx", "root_qy", "root_qz"]


def write_table(path, header, rows):
    path.write_text(",".join(header) + "\n" + format_csv(rows))
    return path


@pytest.mark.parametrize(
    "format_name",
    [
        str.upper,
        lambda name: name.title().replace("_", ""),
        lambda name: name.replace("_", " ") + " (rad)" * name.endswith("joint"),
        lambda name: name.replace("_joint", "_q").replace("root", "base_pos" if "_q" not in name else "base"),
        lambda name: name.replace("left", "L").replace("right", "R").replace("root", "pelvis"),
        lambda name: f"g1/{name}_target" if name.endswith("joint") else name,
    ],
    ids=["upper case", "camel case", "spaces and units", "suffix", "abbreviations", "unknown affixes"],
)
def test_shuffled_columns_are_matched_by_name(tmp_path, caplog, format_name):
    qpos = create_walk_qpos()
    header = [*map(format_name, [*POSE_NAMES, *NAMES]), *(f"{name}_vel" for name in NAMES)]
    rows = np.hstack([qpos, np.ones((len(qpos), 29))])
    permutation = np.random.default_rng(0).permutation(len(header))
    path = write_table(tmp_path / "a.csv", np.take(header, permutation), rows[:, permutation])
    assert_clip_matches(load_clips(path, 50)[0], qpos)
    assert "these columns are ignored" in caplog.text


def test_units_row_is_applied(tmp_path):
    qpos = create_walk_qpos()
    units = ["cm"] * 3 + ["-"] * 4 + ["deg"] * 29
    text = format_csv(qpos * ([100] * 3 + [1] * 4 + [180 / np.pi] * 29))
    (tmp_path / "a.csv").write_text("\n".join([",".join([*POSE_NAMES, *NAMES]), ",".join(units), text]))
    assert_clip_matches(load_clips(tmp_path / "a.csv", 50)[0], qpos)


def test_text_column_is_ignored(tmp_path):
    qpos = create_walk_qpos()
    lines = [",".join(["label", *POSE_NAMES, *NAMES])] + [
        f'"a, b",{line}' for line in format_csv(qpos).split()
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert_clip_matches(load_clips(tmp_path / "a.csv", 50)[0], qpos)


@pytest.mark.parametrize("header", [[], ["", *map(str, range(36))]], ids=["no header", "pandas"])
def test_leading_index_column_is_skipped(tmp_path, header):
    qpos = create_walk_qpos()
    path = write_table(tmp_path / "a.csv", header, np.column_stack([range(len(qpos)), qpos]))
    assert_clip_matches(load_clips(path, 50)[0], qpos)


def test_unrecognised_names_are_reported(tmp_path, caplog):
    qpos = create_walk_qpos()
    path = write_table(tmp_path / "a.csv", [*POSE_NAMES, *("m" * count for count in range(1, 30))], qpos)
    assert_clip_matches(load_clips(path, 50)[0], qpos)
    assert "read by position" in caplog.text


def test_time_column_that_contradicts_fps_is_reported(tmp_path, caplog):
    qpos = create_walk_qpos()
    path = write_table(
        tmp_path / "a.csv", ["time", *POSE_NAMES, *NAMES], np.column_stack([np.arange(100) / 30, qpos])
    )
    assert len(load_clips(path, 50)[0]) == 100
    assert "its time column gives 30 Hz" in caplog.text


@pytest.mark.parametrize(
    ("replacements", "expected_error"),
    [
        ({"left_knee_joint": "left_shin"}, "lack left_knee_joint"),
        ({"waist_roll_joint": "waist_rol_joint"}, "Correct waist_rol_joint"),
        ({"left_wrist_yaw_joint": "gripper"}, "lack left_wrist_yaw_joint"),
        ({"left_knee_joint": "RIGHT_KNEE"}, "right_knee_joint has several columns"),
        ({"root_x": "time,root_x"}, "its header has 37 names"),
    ],
)
def test_invalid_header_is_rejected_with_cause(tmp_path, replacements, expected_error):
    header = [replacements.get(name, name) for name in (*POSE_NAMES, *NAMES)]
    with pytest.raises(InputError, match=expected_error):
        load_clips(write_table(tmp_path / "a.csv", header, create_walk_qpos()), 50)


def test_soma_header_over_metres_and_radians_is_rejected(tmp_path):
    pose_names = [f"root_{quantity}{axis}" for quantity in ("translate", "rotate") for axis in "XYZ"]
    path = write_table(tmp_path / "a.csv", [*pose_names, *NAMES], np.delete(create_walk_qpos(), 3, axis=1))
    with pytest.raises(InputError, match="cm and degrees"):
        load_clips(path)


def test_each_file_of_clip_directory_follows_its_own_header(tmp_path):
    qpos = create_walk_qpos()
    directory = write_clip_directory(tmp_path / "a", qpos, joint_order="isaaclab", body_count=1)
    joint_vel = np.tile(np.arange(29.0), (len(qpos), 1))
    write_table(directory / "joint_vel.csv", [f"{name}_vel" for name in NAMES[::-1]], joint_vel[:, ::-1])
    header = ["Frame", "Body_0_X", "Body_0_Y", "Body_0_Z", "Body_0_W"]
    write_table(directory / "body_quat.csv", header, np.column_stack([range(100), qpos[:, [4, 5, 6, 3]]]))
    (clip,) = load_clips(directory)
    assert_clip_matches(clip, qpos)
    np.testing.assert_array_equal(clip.joint_vel, joint_vel[:, TO_POLICY])
