"""The kinematics, the gait and the upper-body IK, compared with MuJoCo's kinematics."""

import mujoco
import numpy as np
import pytest

from sonic_ros.robot import joints
from sonic_ros.robot.mujoco_model import build_spec
from training import dataset, gait, kinematics, upper_body_ik

FOOT_LINKS = ("left_ankle_roll_link", "right_ankle_roll_link")
TRACKED_LINKS = ("left_wrist_yaw_link", "right_wrist_yaw_link", "torso_link")
TRACKED_OFFSETS = np.array([[0.18, -0.025, 0], [0.18, 0.025, 0], [0, 0, 0.35]])


@pytest.fixture(scope="module")
def forward_kinematics():
    model = build_spec(has_body_collisions=False).compile()
    data = mujoco.MjData(model)

    def compute_kinematics(q, position=(0, 0, 0), quat=(1, 0, 0, 0)):
        data.qpos[:] = [*position, *quat, *q]
        mujoco.mj_forward(model, data)
        return data

    return compute_kinematics


def sample_poses(pose_count):
    return np.random.default_rng(0).uniform(joints.LOWER_LIMITS, joints.UPPER_LIMITS, (pose_count, 29))


def test_ankle_positions_match_mujoco(forward_kinematics):
    for q in sample_poses(10):
        expected_positions = [forward_kinematics(q).body(link).xpos for link in FOOT_LINKS]
        foot_poses = kinematics.compute_foot_poses(q[kinematics.LEG_INDICES])
        np.testing.assert_allclose(foot_poses[:, :3], expected_positions, atol=1e-9)


def test_arm_targets_compensate_gravity(forward_kinematics):
    quat = np.array([0.9, 0.1, 0.3, -0.2]) / np.linalg.norm([0.9, 0.1, 0.3, -0.2])
    for q in sample_poses(10):
        data = forward_kinematics(q, quat=quat)
        targets = kinematics.compute_arm_targets(q, -data.body("pelvis").xmat[6:])
        np.testing.assert_allclose(joints.KP[15:] * (targets - q[15:]), data.qfrc_bias[21:], atol=1e-6)


@pytest.mark.parametrize("velocity", [(0.8, 0, 0), (-0.3, 0.3, 0), (0, 0, 0.6)])
def test_stance_foot_is_level_and_stationary(forward_kinematics, velocity):
    motion = dataset.follow_commands(np.tile([*velocity, 0.755, 1.0], (80, 1)), gait.GaitStyle(), (0.2, 0.2))
    quats = gait.euler_to_quat(motion.yaw, motion.pitch, motion.roll)
    ankle_positions = []
    for frame in zip(motion.q, motion.position, quats, strict=True):
        foot = forward_kinematics(*frame).body(FOOT_LINKS[0])
        assert foot.xmat[8] > 0.999
        ankle_positions.append(foot.xpos.copy())
    ankle_positions = np.array(ankle_positions)
    is_stance = motion.sole_height[:, 0] < 1e-9
    np.testing.assert_allclose(ankle_positions[:, 2], 0.035 + motion.sole_height[:, 0], atol=1e-3)
    assert np.abs(np.diff(ankle_positions, axis=0)[is_stance[1:] & is_stance[:-1]]).max() < 1e-3
    assert ankle_positions[:, 2].max() > 0.1


@pytest.mark.parametrize("has_consistent_orientation", [True, False])
def test_ik_reaches_target_positions_for_any_orientation(forward_kinematics, has_consistent_orientation):
    def compute_tracked_poses(upper_body_poses):
        points = []
        quats = []
        for upper_body_q in upper_body_poses:
            data = forward_kinematics([*joints.DEFAULT_POSE[:12], *upper_body_q])
            for link, offset in zip(TRACKED_LINKS, TRACKED_OFFSETS, strict=True):
                body = data.body(link)
                points.append(body.xpos + body.xmat.reshape(3, 3) @ offset)
                quats.append(body.xquat.copy())
        return np.reshape(points, (-1, 3, 3)), np.reshape(quats, (-1, 3, 4))

    poses = np.concatenate([dataset.sample_motion(np.random.default_rng(seed)).q[::100] for seed in range(8)])
    target_points, target_quats = compute_tracked_poses(poses[:, 12:])
    if not has_consistent_orientation:
        target_quats[:, :2] = (1, 0, 0, 0)
    solution = upper_body_ik.solve_upper_body(target_points, target_quats)
    actual_points, actual_quats = compute_tracked_poses(solution)
    assert np.linalg.norm(actual_points - target_points, axis=-1).max() < 0.03
    if has_consistent_orientation:
        angle_errors = 2 * np.arccos(np.minimum(np.abs(np.sum(actual_quats * target_quats, axis=-1)), 1))
        assert np.median(angle_errors[:, :2]) < 0.2
