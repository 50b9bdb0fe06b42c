"""Each producer's format, the verification against stored bodies, and directories of mixed files."""

import json
import pickle

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from motion.clips import (
    assert_clip_matches,
    build_npz_arrays,
    create_walk_qpos,
    reorder_columns,
    write_clip_directory,
    write_csv,
)

from benchmarks.clip_files import CLIP_FORMATS, NO_WRISTS, UNITREE_23, ClipWriter
from sonic_ros.errors import InputError
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.load import load_clips
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.kinematics import get_link_names

STORED_JOINTS = {"asap.pkl": NO_WRISTS, "unitree_23.csv": UNITREE_23}


def keep_joints(qpos, joint_indices):
    return qpos * np.isin(range(36), [*range(7), *np.add(7, joint_indices)])


@pytest.mark.parametrize("description", CLIP_FORMATS)
def test_format_round_trips(tmp_path, description):
    file_name, _, write_file = CLIP_FORMATS[description]
    qpos = create_walk_qpos()
    qpos[:, 7:] += np.linspace(0.01, 0.05, 29)  # so that no two joints are equal
    write_file(ClipWriter(qpos, 2), tmp_path / file_name, 50)
    (clip,) = load_clips(tmp_path / file_name, 50)
    actual_qpos = compute_motion_qpos(clip)
    expected_qpos = keep_joints(qpos, STORED_JOINTS.get(file_name, range(29)))
    if file_name == "lerobot.parquet":  # the position is estimated, from the origin
        expected_qpos[:, :2] -= qpos[0, :2]
        assert np.linalg.norm(expected_qpos[-1, :2]) > 0.5
        np.testing.assert_allclose(actual_qpos[:, :3], expected_qpos[:, :3], atol=0.08)
        expected_qpos[:, :3] = actual_qpos[:, :3]
    np.testing.assert_allclose(actual_qpos, expected_qpos, atol=1e-5)


def test_lerobot_data_set_gives_one_clip_per_episode(tmp_path):
    qpos = create_walk_qpos()
    for name in ("data/chunk-000", "meta", "videos"):
        (tmp_path / name).mkdir(parents=True)
    info = {"fps": 25, "features": {"observation.state": {"names": NAMES[::-1]}}}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    columns = {
        "observation.state": qpos[:, :6:-1].tolist(),
        "observation.root_orientation": qpos[:, 3:7].tolist(),
        "episode_index": [4] * 60 + [5] * 40,
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "data/chunk-000/file-000.parquet")
    clips = load_clips(tmp_path)
    assert [clip.name for clip in clips] == ["file-000_4", "file-000_5"]
    np.testing.assert_allclose(compute_motion_qpos(clips[1])[::2, 3:], qpos[60:, 3:], atol=1e-6)


@pytest.mark.parametrize("joint_indices", [NO_WRISTS, UNITREE_23], ids=["no-wrists", "unitree-23"])
@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_23_joint_layout_is_detected(tmp_path, joint_indices, suffix):
    qpos = keep_joints(create_walk_qpos(), joint_indices)
    joint_pos = qpos[:, 7 + joint_indices]
    write_csv(tmp_path / "a.csv", np.hstack([qpos[:, :7], joint_pos]))
    arrays = build_npz_arrays(qpos) | {"joint_pos": joint_pos, "joint_vel": joint_pos}
    np.savez(tmp_path / "a.npz", fps=50, **arrays)
    assert_clip_matches(load_clips(tmp_path / f"a{suffix}", 50)[0], qpos)


@pytest.mark.parametrize(
    "arm_angles",
    [{15: 0.2}, {18: 0.5, 25: 1.2}],
    ids=["as symmetric in either layout", "more symmetric in the wrong layout"],
)
def test_ambiguous_23_joint_layout_requires_joint_order(tmp_path, arm_angles):
    qpos = create_walk_qpos()
    qpos[:, 7 + 13 :] = 0
    for joint_index, angle in arm_angles.items():
        qpos[:, 7 + joint_index] = angle
    path = write_csv(tmp_path / "a.csv", np.hstack([qpos[:, :7], qpos[:, 7 + NO_WRISTS]]))
    with pytest.raises(InputError, match="ASAP, PBHC and GMT use no-wrists"):
        load_clips(path, 50)
    with pytest.raises(InputError, match="Specify no-wrists or unitree-23"):
        load_clips(path, 50, ColumnOrders(joint="hardware"))
    assert_clip_matches(load_clips(path, 50, ColumnOrders(joint="no-wrists"))[0], qpos)


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("fault", ["swapped arms", "centimetres", "unit offset"])
def test_file_that_contradicts_its_bodies_is_rejected(tmp_path, has_names, fault):
    qpos = create_walk_qpos()
    arrays = build_npz_arrays(qpos) | (
        {"joint_names": NAMES, "body_names": get_link_names()} if has_names else {}
    )
    if fault == "swapped arms":
        arrays["joint_pos"] = arrays["joint_pos"][:, np.r_[0:15, 22:29, 15:22]]
    elif fault == "centimetres":
        arrays["body_pos_w"] *= 100
    else:
        arrays["joint_pos"][:, 3] += 1
    np.savez(tmp_path / "a.npz", fps=50, **arrays)
    with pytest.raises(InputError, match="no joint and quaternion order fits"):
        load_clips(tmp_path / "a.npz")


def test_requested_order_that_contradicts_bodies_is_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", fps=50, **build_npz_arrays(create_walk_qpos()))
    with pytest.raises(InputError, match="Omit --joint-order"):
        load_clips(tmp_path / "a.npz", None, ColumnOrders(joint="isaaclab"))


def test_placeholder_bodies_are_not_verified(tmp_path):
    qpos = create_walk_qpos()
    arrays = build_npz_arrays(qpos)
    arrays["body_pos_w"][:, 1:] = 0
    np.savez(tmp_path / "a.npz", fps=50, **arrays)
    assert_clip_matches(load_clips(tmp_path / "a.npz")[0], qpos)


def test_clip_directory_that_contradicts_its_bodies_loads_with_warning(tmp_path, caplog):
    qpos = create_walk_qpos()
    directory = write_clip_directory(tmp_path / "a", qpos, joint_order="isaaclab")
    qpos[:, 7 + 3] += 1
    write_csv(directory / "joint_pos.csv", reorder_columns(qpos, "isaaclab")[:, 7:])
    assert_clip_matches(load_clips(directory)[0], qpos)
    assert "from the forward kinematics" in caplog.text


def test_skipped_files_are_listed_with_reason(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.zeros(10))
    (tmp_path / "b.bvh").touch()
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(print))
    write_csv(tmp_path / "d.csv", create_walk_qpos())
    (tmp_path / "e").mkdir()
    assert [clip.name for clip in load_clips(tmp_path, 50)] == ["d"]
    for text in (
        "a.npy: it contains a",
        "b.bvh (unsupported",
        "c.pkl: it is not a pickle of plain",
        "e (a directory",
    ):
        assert text in caplog.text
    assert ClipLibrary.open(tmp_path, 50, lambda clip: None).selected_name == "d"


def test_subdirectories_of_clips_are_searched(tmp_path):
    for date in ("210531", "210707"):
        (tmp_path / date).mkdir()
        write_csv(tmp_path / date / "walk.csv", create_walk_qpos())
    assert [clip.name for clip in load_clips(tmp_path, 50)] == ["210531_walk.csv", "210707_walk.csv"]


def test_library_steps_through_clips_of_one_pickle(tmp_path):
    clip = {"fps": 50, "qpos": create_walk_qpos()}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(clip))
    (tmp_path / "b.pkl").write_bytes(pickle.dumps({"/home/user/first.npz": clip, "second": clip}))
    library = ClipLibrary.open(tmp_path, None, lambda clip: None, lockstep=True)
    for expected_selection in [("second", 2), ("first", 1), ("a", 0)]:
        library.move_selection(-1)
        assert (library.selected_name, library.selected_index) == expected_selection
