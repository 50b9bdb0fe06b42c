"""Writes the bundled walk clip in the formats of third-party tools."""

import functools

import mujoco
import numpy as np

from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.robot.joints import NUM_JOINTS, TO_POLICY
from sonic_ros.robot.kinematics import get_link_names
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import multiply_quat_arrays, quat_to_matrix, yaw_to_quat

JOINT_COLUMNS = {"hardware": np.arange(NUM_JOINTS), "isaaclab": TO_POLICY}
QUAT_COLUMNS = {"wxyz": [0, 1, 2, 3], "xyzw": [1, 2, 3, 0]}


@functools.cache
def _load_walk_qpos():
    return compute_motion_qpos(load_clips("walk")[0])[100:200]


def create_walk_qpos(heading=0.7):
    """Return two seconds of qpos at 50 Hz, rotated about the vertical by `heading` rad."""
    qpos = _load_walk_qpos().copy()
    heading_quat = yaw_to_quat(heading)
    qpos[:, :3] = qpos[:, :3] @ quat_to_matrix(heading_quat).T
    qpos[:, 3:7] = multiply_quat_arrays(np.array(heading_quat), qpos[:, 3:7])
    return qpos


def reorder_columns(qpos, joint_order="hardware", quat_order="wxyz"):
    quat = qpos[:, 3:7][:, QUAT_COLUMNS[quat_order]]
    joint_pos = qpos[:, 7:][:, JOINT_COLUMNS[joint_order]]
    return np.hstack([qpos[:, :3], quat, joint_pos])


def format_csv(rows):
    return "".join(",".join(f"{value:.6f}" for value in row) + "\n" for row in rows)


def write_csv(path, rows):
    path.write_text(format_csv(rows))
    return path


@functools.cache
def _compile_model():
    return build_spec(has_body_collisions=False).compile()


def compute_mujoco_body_poses(qpos):
    """Return MuJoCo's positions and orientations of all 30 links, in the order of `Motion.body_ids`."""
    model = _compile_model()
    data = mujoco.MjData(model)
    link_ids = [model.body(name).id for name in get_link_names()]
    poses = []
    for frame_qpos in qpos:
        data.qpos[:] = frame_qpos
        mujoco.mj_kinematics(model, data)
        poses.append(np.hstack([data.xpos[link_ids], data.xquat[link_ids]]))
    return np.split(np.array(poses), [3], axis=2)


def build_npz_arrays(qpos, joint_order="hardware", quat_order="wxyz", body_count=30):
    body_pos, body_quat = compute_mujoco_body_poses(qpos)
    joint_pos = qpos[:, 7:][:, JOINT_COLUMNS[joint_order]]
    return {
        "joint_pos": joint_pos,
        "joint_vel": np.gradient(joint_pos, 0.02, axis=0),
        "body_pos_w": body_pos[:, :body_count],
        "body_quat_w": body_quat[:, :body_count][..., QUAT_COLUMNS[quat_order]],
    }


def write_clip_directory(output_directory, qpos, **layout):
    output_directory.mkdir(parents=True)
    for name, values in build_npz_arrays(qpos, **layout).items():
        write_csv(output_directory / f"{name.removesuffix('_w')}.csv", values.reshape(len(qpos), -1))
    return output_directory


def assert_clip_matches(clip, expected_qpos, tolerance=1e-5):
    np.testing.assert_allclose(compute_motion_qpos(clip), expected_qpos, atol=tolerance)


class UnpickleDetector:
    """Creates the file `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return self.marker_path.touch, ()
