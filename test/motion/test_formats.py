"""Reading motion files in the formats of third-party tools."""

import zipfile

import numpy as np
import pytest
from evaluation.cli_runner import get_error_message
from motion.clips import (
    assert_clip_matches,
    build_npz_arrays,
    compute_mujoco_body_poses,
    create_walk_qpos,
    format_csv,
    reorder_columns,
    write_clip_directory,
    write_csv,
)
from scipy.spatial.transform import Rotation

from sonic_ros.errors import InputError
from sonic_ros.motion.containers import csv_reader
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.limits import MAX_CLIP_COUNT
from sonic_ros.motion.load import load_clips
from sonic_ros.robot import joints
from sonic_ros.robot.kinematics import compute_body_poses, get_link_names
from support.paths import get_data_path

parametrize_orders = pytest.mark.parametrize(
    "layout",
    [
        {"joint_order": joint_order, "quat_order": quat_order}
        for joint_order in ("hardware", "isaaclab")
        for quat_order in ("wxyz", "xyzw")
    ],
    ids=lambda layout: "-".join(layout.values()),
)


def load_single_clip(*arguments):
    (clip,) = load_clips(*arguments)
    return clip


def create_standing_qpos(frame_count):
    return np.tile([0, 0, 0.757, 1, 0, 0, 0, *joints.DEFAULT_POSE], (frame_count, 1))


@pytest.fixture
def clip_directory(tmp_path):
    """The walk as a SONIC clip directory that stores only the pelvis body."""
    return write_clip_directory(tmp_path / "walk", create_walk_qpos(), joint_order="isaaclab", body_count=1)


def test_batched_forward_kinematics_matches_mujoco():
    rng = np.random.default_rng(0)
    qpos = rng.uniform(-2, 2, (4200, joints.QPOS_SIZE))  # more than one batch
    qpos[:, 3:7] = Rotation.random(len(qpos), rng).as_quat()
    actual_poses = compute_body_poses(qpos, range(30))
    expected_poses = compute_mujoco_body_poses(qpos[::99])
    for actual, expected in zip(actual_poses, expected_poses, strict=True):
        np.testing.assert_allclose(actual[::99], expected, atol=1e-12)


def test_link_names_are_indexed_by_body_id():
    assert [get_link_names()[body_id] for body_id in (9, 18, 29)] == [
        "torso_link",
        "left_ankle_roll_link",
        "right_wrist_yaw_link",
    ]


@pytest.mark.parametrize(
    ("filename", "fps", "sonic_clip_name"),
    [
        ("unitree/G1_Take_102.bvh_60hz.csv", 60, "dance_102"),
        ("unitree/G1_Take_102.bvh_60hz.npz", None, "dance_102"),
        ("mjlab/walk_wave.npz", None, "walk_wave"),
    ],
)
def test_third_party_file_matches_equivalent_sonic_clip(filename, fps, sonic_clip_name):
    expected_clip = load_single_clip(get_data_path("motions/sonic", sonic_clip_name))
    clip = load_single_clip(get_data_path("motions", filename), fps)
    assert clip.body_ids == expected_clip.body_ids
    tolerances = {"joint_pos": 1e-3, "joint_vel": 2e-3, "body_pos": 3e-3, "root_axes": 3e-3}
    for array_name, tolerance in tolerances.items():
        np.testing.assert_allclose(
            getattr(clip, array_name), getattr(expected_clip, array_name), atol=tolerance
        )


@pytest.mark.parametrize(
    ("filename", "expected_error"),
    [
        ("lfs_pointers/macarena_001__A545", "Git LFS pointer"),
        ("kimodo/walk_wave.npz", "lacks the G1's joint angles"),
        ("unitree/G1_Take_102.bvh_60hz.csv", "--fps"),
        ("sonic/walk_turn/joint_pos.csv", "specify the directory"),
    ],
)
def test_unusable_third_party_file_is_rejected_with_cause(filename, expected_error):
    message = get_error_message("eval", "--motion", get_data_path("motions", filename))
    assert filename in message
    assert expected_error in message


@parametrize_orders
@pytest.mark.parametrize("heading", [0.7, 0.0, np.pi])  # at 0 and π, both quaternion orders are upright
def test_csv_orders_are_detected_from_joint_limits_and_foot_contact(tmp_path, layout, heading):
    qpos = create_walk_qpos(heading)
    path = write_csv(tmp_path / "a.csv", reorder_columns(qpos, **layout))
    assert_clip_matches(load_single_clip(path, 50), qpos)


@parametrize_orders
@pytest.mark.parametrize("body_count", [30, 1])
def test_npz_and_clip_directory_orders_are_detected(tmp_path, layout, body_count):
    qpos = create_walk_qpos()
    np.savez(tmp_path / "a.npz", fps=[50], **build_npz_arrays(qpos, body_count=body_count, **layout))
    write_clip_directory(tmp_path / "b", qpos, body_count=body_count, **layout)
    expected_joint_vel = np.gradient(qpos[:, 7:], 0.02, axis=0)[:, joints.TO_POLICY]
    clips = load_clips(tmp_path)
    assert [clip.name for clip in clips] == ["a", "b"]
    for clip in clips:
        assert_clip_matches(clip, qpos)
        np.testing.assert_allclose(clip.joint_vel, expected_joint_vel, atol=1e-5)


@pytest.fixture
def airborne_qpos():
    qpos = create_walk_qpos()
    qpos[:, 2] = 3
    qpos[:, 3:7] = (0.5, 0.5, 0.5, 0.5)
    return qpos


def test_airborne_clip_orders_are_detected_from_stored_bodies(tmp_path, airborne_qpos):
    path = tmp_path / "a.npz"
    np.savez(path, fps=50, **build_npz_arrays(airborne_qpos, "isaaclab"))
    assert_clip_matches(load_single_clip(path), airborne_qpos)


def test_airborne_clip_without_stored_bodies_requires_joint_order(tmp_path, airborne_qpos):
    path = tmp_path / "a.npz"
    np.savez(path, fps=50, **build_npz_arrays(airborne_qpos, "isaaclab", body_count=1))
    assert "joint order is hardware or isaaclab" in get_error_message("check", "--motion", path)
    assert_clip_matches(load_single_clip(path, None, ColumnOrders(joint="isaaclab")), airborne_qpos)


def test_lying_clip_directory_keeps_default_quaternion_order(tmp_path):
    """The robot lies on its side and faces backwards, which would be upright if read as x y z w."""
    qpos = np.tile([0, 0, 0.15, 0, 0, 0.5**0.5, 0.5**0.5, *joints.DEFAULT_POSE], (10, 1))
    directory = write_clip_directory(tmp_path / "a", qpos, joint_order="isaaclab", body_count=1)
    assert_clip_matches(load_single_clip(directory), qpos)


def test_stationary_csv_needs_no_quaternion_order(tmp_path):
    """Both quaternion orders give the same clip, except for its heading."""
    qpos = create_standing_qpos(20)
    path = write_csv(tmp_path / "a.csv", reorder_columns(qpos, quat_order="xyzw"))
    assert_clip_matches(load_single_clip(path, 50), qpos)


@pytest.fixture
def sliding_qpos():
    """A standing pose that translates forwards, or backwards if read in the other quaternion order."""
    qpos = create_standing_qpos(20)
    qpos[:, 0] = np.arange(20) / 100
    return qpos


def test_ambiguous_csv_requires_quaternion_order(tmp_path, sliding_qpos):
    path = write_csv(tmp_path / "a.csv", reorder_columns(sliding_qpos, quat_order="xyzw"))
    assert "--quat-order" in get_error_message("check", "--motion", path, "--fps", 50)
    assert_clip_matches(load_single_clip(path, 50, ColumnOrders(quat="xyzw")), sliding_qpos)


def test_csv_header_determines_orders(tmp_path, sliding_qpos):
    rows = reorder_columns(sliding_qpos, quat_order="xyzw")
    rows[:, 7:] = rows[:, :6:-1]
    header = ",".join(["x", "y", "z", "qx", "qy", "qz", "qw", *joints.NAMES[::-1]])
    path = tmp_path / "a.csv"
    path.write_text(f"{header}\n{format_csv(rows)}")
    assert_clip_matches(load_single_clip(path, 50), sliding_qpos)


def test_npz_joints_and_bodies_are_mapped_by_name(tmp_path):
    qpos = create_walk_qpos()
    reversed_arrays = {name: values[:, ::-1] for name, values in build_npz_arrays(qpos).items()}
    path = tmp_path / "a.npz"
    np.savez(
        path, fps=50, joint_names=joints.NAMES[::-1], body_names=get_link_names()[::-1], **reversed_arrays
    )
    assert_clip_matches(load_single_clip(path), qpos)


def sample_sinusoidal_qpos(times):
    qpos = create_standing_qpos(len(times))
    qpos[:, 3] = np.cos(times)
    qpos[:, 6] = np.sin(times)
    qpos[:, 7 + 15] = 0.5 * np.sin(3 * times)
    return qpos


@pytest.mark.parametrize("fps", [30, 120, 59.94])
def test_clip_is_resampled_to_50_hz_with_derived_velocities(tmp_path, fps):
    rows = sample_sinusoidal_qpos(np.arange(round(2 * fps) + 1) / fps)
    rows[::2, 3:7] *= -1  # the same orientations
    clip = load_single_clip(write_csv(tmp_path / "a.csv", rows), fps)
    times = np.arange(101) / 50
    expected_qpos = sample_sinusoidal_qpos(times)
    qpos = compute_motion_qpos(clip)
    qpos[:, 3:7] *= np.sign((qpos[:, 3:7] * expected_qpos[:, 3:7]).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(qpos, expected_qpos, atol=1e-3)
    np.testing.assert_allclose(
        clip.joint_vel[1:-1, joints.TO_HARDWARE[15]], 1.5 * np.cos(3 * times[1:-1]), atol=0.03
    )


@pytest.mark.parametrize(
    "column_names",
    [[f"joint_{index}" for index in range(29)], [joints.NAMES[index] for index in joints.TO_POLICY]],
    ids=["upstream_names", "joint_names"],
)
def test_clip_directory_header_restores_column_order(clip_directory, column_names):
    expected_joint_pos = create_walk_qpos()[:, 7:][:, joints.TO_POLICY]
    expected_joint_pos[:, 28] += 1
    permutation = [*range(27), 28, 27]  # too small a change to be detected from the data
    header = ",".join(column_names[index] for index in permutation)
    (clip_directory / "joint_pos.csv").write_text(
        f"{header}\n{format_csv(expected_joint_pos[:, permutation])}"
    )
    np.testing.assert_allclose(load_single_clip(clip_directory).joint_pos, expected_joint_pos, atol=1e-5)


def test_clip_directory_file_names_match_in_any_case(clip_directory):
    expected_clip = load_clips(clip_directory)[0]
    for path in list(clip_directory.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    clip = load_clips(clip_directory)[0]
    np.testing.assert_array_equal(clip.joint_pos, expected_clip.joint_pos)
    np.testing.assert_array_equal(clip.joint_vel, expected_clip.joint_vel)
    assert clip.body_ids == expected_clip.body_ids


def test_missing_joint_velocities_are_derived(clip_directory):
    stored_joint_vel = load_single_clip(clip_directory).joint_vel
    (clip_directory / "joint_vel.csv").unlink()
    np.testing.assert_allclose(load_single_clip(clip_directory).joint_vel, stored_joint_vel, atol=1e-4)


CSV_DIALECTS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n" + "," * 35 + "\n,,\n", 3),
    "no trailing newline": str.strip,
    "title and header": lambda text: (
        "My walk\n\n" + ",".join(f"c{index}" for index in range(joints.QPOS_SIZE)) + "\n" + text
    ),
    "pandas header": lambda text: ",".join(map(str, range(joints.QPOS_SIZE))) + "\n" + text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "CR": lambda text: text.replace("\n", "\r"),
    "aligned columns": lambda text: "  " + text.replace(",", "    "),
    "quoted decimal commas": lambda text: (
        '"' + text.strip().replace(",", '" "').replace(".", ",").replace(" ", ",").replace("\n", '"\n"') + '"'
    ),
    "comments and footer": lambda text: text.replace("\n", "\n# a comment\n", 2) + "Exported by a tool\n",
    "minus signs": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "trailing comma": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialect_does_not_affect_clip(tmp_path, dialect):
    qpos = create_walk_qpos()
    path = tmp_path / "a.csv"
    path.write_text(CSV_DIALECTS[dialect](format_csv(qpos)), encoding="utf-8", newline="")
    assert_clip_matches(load_single_clip(path, 50), qpos)


def test_csv_of_several_blocks_keeps_row_order(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader, "_BLOCK_SIZE", 1000)
    qpos = create_walk_qpos()
    assert_clip_matches(load_single_clip(write_csv(tmp_path / "a.csv", qpos), 50), qpos)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_csv_encoding_does_not_affect_clip(tmp_path, encoding):
    qpos = create_walk_qpos()
    (tmp_path / "a.csv").write_text("Défilé\n" + format_csv(qpos), encoding=encoding)
    assert_clip_matches(load_single_clip(tmp_path / "a.csv", 50), qpos)


@pytest.mark.parametrize(
    ("line_number", "modify_cells", "expected_error"),
    [
        (7, lambda cells: [*cells[:9], "nan", *cells[10:]], "line 7, column 10 is 'nan'"),
        (7, lambda cells: ["", *cells[1:]], "line 7, column 1 is ''"),
        (1, lambda cells: ["nan"] * len(cells), "line 1, column 1 is 'nan'"),
        (1, lambda cells: ["#REF!"] * 5 + cells[5:], "line 1, column 1 is '#REF!'"),
        (7, lambda cells: ["#REF!"] * len(cells), "line 7, column 1 is '#REF!'"),
        (7, lambda cells: ["frame lost"], "line 7 has 1 values"),
        (100, lambda cells: cells[:20], "line 100 has 20 values"),
        (7, lambda cells: [*cells, "1"], "line 7 has 30 values"),
        (7, lambda cells: [], "different frame counts"),
        (7, lambda cells: ["45", *cells[1:]], "degrees"),
    ],
)
def test_invalid_csv_row_is_rejected_with_location(clip_directory, line_number, modify_cells, expected_error):
    path = clip_directory / "joint_pos.csv"
    lines = path.read_text().splitlines()
    lines[line_number - 1] = ",".join(modify_cells(lines[line_number - 1].split(",")))
    path.write_text("\n".join(lines))
    message = get_error_message("eval", "--motion", clip_directory)
    assert str(clip_directory) in message
    assert expected_error in message


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({"fps": None}, "--fps"),
        ({"fps": 0}, "frame rate is 0"),
        ({"joint_pos": np.zeros((100, 21)), "joint_vel": None}, "shape (100, 21)"),
        ({"joint_pos": np.zeros((100, 23))}, "23 joint angles and 29 joint velocities"),
        ({"joint_pos": np.full((100, 29), np.nan)}, "`joint_pos` is not finite in frame 0"),
        ({"joint_vel": np.zeros((99, 29))}, "different frame counts"),
        ({"body_quat_w": np.zeros((100, 30, 4))}, "not a unit quaternion"),
        ({"joint_pos": np.array([{}])}, "`joint_pos` is not an array of numbers"),
        ({"joint_names": ["tail"] * 29}, "not the G1's 29"),
    ],
)
def test_invalid_npz_is_rejected_with_cause(tmp_path, overrides, expected_error):
    arrays = build_npz_arrays(create_walk_qpos()) | {"fps": 50} | overrides
    np.savez(tmp_path / "a.npz", **{name: values for name, values in arrays.items() if values is not None})
    assert expected_error in get_error_message("check", "--motion", tmp_path / "a.npz")


@pytest.mark.parametrize("filename", ["a.csv", "a.npz", "a.bvh", "a.pkl"])
def test_missing_file_is_rejected(tmp_path, filename):
    assert "no such file" in get_error_message("check", "--motion", tmp_path / filename)


def test_empty_directory_is_rejected(tmp_path):
    assert "contains no clip" in get_error_message("check", "--motion", tmp_path)


@pytest.mark.parametrize(
    ("filename", "content", "expected_error"),
    [
        ("a.csv", b"", "no frames"),
        ("a.csv", bytes(range(256)), "no frames"),
        ("a.npy", b"NUMPY", "not a numpy array"),
        ("a.parquet", b"PAR1", "not a Parquet file"),
        ("a.npz", b"PK\x03\x04", "not an npz file"),
        ("a.bvh", b"HIERARCHY", "unsupported motion format"),
        ("a.pkl", b"", "--trust-pickle"),
    ],
)
def test_unreadable_file_is_rejected_with_cause(tmp_path, filename, content, expected_error):
    (tmp_path / filename).write_bytes(content)
    assert expected_error in get_error_message("check", "--motion", tmp_path / filename, "--fps", 30)


def test_csv_duration_limit_is_checked_before_parsing(tmp_path):
    (tmp_path / "long.csv").write_text("1,2\n" + "no number\n" * 7300)
    with pytest.raises(InputError, match="limit is 7200 s"):
        load_clips(tmp_path / "long.csv", 1)


def test_csv_size_limit_is_checked_before_parsing(tmp_path):
    with (tmp_path / "large.csv").open("wb") as sparse_file:
        sparse_file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="limit is 1 GiB"):
        load_clips(tmp_path / "large.csv", 50)


def test_npz_size_limit_is_checked_before_decompression(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("joint_pos.npy", b"")
        archive.infolist()[0].file_size = 2**30 + 1
    with pytest.raises(InputError, match="limit is 1 GiB"):
        load_clips(tmp_path / "large.npz")


def test_clip_count_limit_is_checked_before_parsing(tmp_path):
    for index in range(MAX_CLIP_COUNT + 1):
        (tmp_path / f"{index}.csv").touch()
    with pytest.raises(InputError, match=f"limit is {MAX_CLIP_COUNT}"):
        load_clips(tmp_path)
