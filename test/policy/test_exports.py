"""mjlab's exports: the `ModelSpec` that is read from their files, and the resulting observations."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import pytest
import yaml
from evaluation.cli_runner import get_error_message, run_sonic
from policy.exports import CONSTANT_ACTION, build_metadata, format_values, write_export
from scipy.spatial.transform import Rotation

from sonic_ros import Controller, RobotState
from sonic_ros.errors import InputError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.robot import joints
from sonic_ros.robot.rotations import multiply_quats, rotate_vector, yaw_to_quat
from sonic_ros.sim.robot import SimulatedG1
from support.paths import get_data_path

SHUFFLED_INDICES = np.random.default_rng(0).permutation(29)
HARDWARE_INDICES = np.arange(29)
DEFAULT_POSE = SHUFFLED_INDICES / 200  # in the policy's joint order, as in `build_metadata`
ACTION_SCALE = 0.1 + SHUFFLED_INDICES / 100


def load_controller(path):
    return Controller.load(path, backend="onnxruntime")


def create_random_state(seed):
    rng = np.random.default_rng(seed)
    quat = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_quat(scalar_first=True)
    return RobotState(rng.normal(0, 0.1, 29), rng.normal(0, 1, 29), quat, rng.normal(0, 1, 3))


def build_deploy_config(**overrides):
    action = {
        "scale": ACTION_SCALE.tolist(),
        "offset": DEFAULT_POSE.tolist(),
        "clip": None,
        "joint_ids": None,
    }
    return {
        "joint_ids_map": SHUFFLED_INDICES.tolist(),
        "step_dt": 0.02,
        "stiffness": (20 + HARDWARE_INDICES).tolist(),
        "damping": (1 + HARDWARE_INDICES / 100).tolist(),
        "default_joint_pos": DEFAULT_POSE.tolist(),
        "actions": {"JointPositionAction": action},
        "observations": {
            "velocity_commands": {"params": {}, "scale": [2, 2, 0.25], "history_length": 1},
            "gait_phase": {"params": {"period": 0.8}, "clip": None},
            "joint_pos_rel": {"history_length": 2},
        },
    } | overrides


def write_deployment(output_directory, config, yaml_filename="deploy.yaml"):
    """Write `config`, a dict or YAML text, and a policy without metadata. Return the policy's path."""
    yaml_path = output_directory / yaml_filename
    yaml_path.parent.mkdir(parents=True, exist_ok=True)
    yaml_path.write_text(config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False))
    policy_filename = "exported/policy.onnx" if "params" in yaml_filename else "policy.onnx"
    return write_export(output_directory / policy_filename, 63, {})


def assert_command_in_hardware_order(command):
    np.testing.assert_allclose(command.kp, 20 + HARDWARE_INDICES)
    np.testing.assert_allclose(command.kd, 1 + HARDWARE_INDICES / 100, atol=1e-6)
    expected_targets = DEFAULT_POSE + ACTION_SCALE * CONSTANT_ACTION
    np.testing.assert_allclose(command.q[SHUFFLED_INDICES], expected_targets, atol=1e-6)


def test_joints_are_mapped_by_name(tmp_path):
    controller = load_controller(write_export(tmp_path / "p.onnx", 99, build_metadata(SHUFFLED_INDICES)))
    state = create_random_state(1)
    controller.step(create_random_state(0))
    controller.walk(0.3, -0.1, 0.2)
    assert_command_in_hardware_order(controller.step(state))
    projected_gravity = Rotation.from_quat(state.quat, scalar_first=True).inv().apply((0, 0, -1))
    expected_terms = [
        state.gyro,
        projected_gravity,
        state.q[SHUFFLED_INDICES] - DEFAULT_POSE,
        state.dq[SHUFFLED_INDICES],
        CONSTANT_ACTION,
        (0.3, -0.1, 0.2),
    ]
    np.testing.assert_allclose(controller.engine.decoder_input[3:], np.concatenate(expected_terms), atol=1e-6)


def test_terms_are_clipped_then_scaled_then_stacked_from_first_value(tmp_path):
    metadata = build_metadata(
        observation_names="base_ang_vel,actions",
        observation_terms_scale="2.000;3.000;4.000,1.000",
        observation_terms_clip="-0.500;0.500,-inf;inf",
        observation_terms_history_length="3.000,0.000",
        action_scale="0.500",
    )
    controller = load_controller(write_export(tmp_path / "p.onnx", 38, metadata))
    expected_rows = [create_random_state(seed).gyro.clip(-0.5, 0.5) * (2, 3, 4) for seed in range(4)]
    for tick, row_indices in enumerate([(0, 0, 0), (0, 0, 1), (0, 1, 2), (1, 2, 3)]):
        command = controller.step(create_random_state(tick))
        expected_history = np.ravel([expected_rows[index] for index in row_indices])
        np.testing.assert_allclose(controller.engine.decoder_input[:9], expected_history, 1e-6)
    np.testing.assert_allclose(command.q, HARDWARE_INDICES / 200 + 0.5 * CONSTANT_ACTION, atol=1e-6)
    controller.builder.observation_writer.reset()
    controller.step(create_random_state(1))
    np.testing.assert_allclose(controller.engine.decoder_input[:9], np.tile(expected_rows[1], 3), 1e-6)


@pytest.mark.parametrize("yaml_filename", ["deploy.yaml", "params/deploy.yaml"])
def test_deploy_yaml_substitutes_for_missing_metadata(tmp_path, yaml_filename):
    text = yaml.safe_dump(build_deploy_config(), sort_keys=False)
    text = text.replace(
        "joint_ids: null", "joint_ids: !!python/object/apply:builtins.slice [null, null, null]"
    )
    write_deployment(tmp_path, "\ufeff" + text.replace("\n", "\r\n\r\n"), yaml_filename)
    controller = load_controller(tmp_path)
    controller.step(create_random_state(0))
    assert not controller.engine.decoder_input[:5].any()  # no command, and so no phase
    controller.walk(0.4, 0.0, 0.4)
    assert_command_in_hardware_order(controller.step(create_random_state(1)))
    phase = 2 * np.pi * 0.02 / 0.8
    joint_history = [create_random_state(seed).q[SHUFFLED_INDICES] - DEFAULT_POSE for seed in (0, 1)]
    expected_input = np.concatenate([(0.8, 0, 0.1, np.sin(phase), np.cos(phase)), *joint_history])
    np.testing.assert_allclose(controller.engine.decoder_input, expected_input, atol=1e-6)


def test_deploy_yaml_limits_joint_targets(tmp_path):
    config = build_deploy_config()
    config["actions"]["JointPositionAction"]["clip"] = [[-1, 1]] * 28 + [[-0.01, 0.01]]
    command = load_controller(write_deployment(tmp_path, config)).step(create_random_state(0))
    assert command.q[SHUFFLED_INDICES[28]] == pytest.approx(0.01)


def test_metadata_takes_precedence_over_deploy_yaml(tmp_path):
    path = write_deployment(tmp_path, build_deploy_config(stiffness=[1] * 29))
    metadata = build_metadata(
        SHUFFLED_INDICES, observation_names="command,phase,joint_pos", joint_damping=None
    )
    controller = load_controller(write_export(path, 63, metadata))
    assert_command_in_hardware_order(controller.step(create_random_state(0)))
    assert controller.model_spec.observation_spec.gait_period == 0.8


@pytest.fixture
def external_weights_export(tmp_path):
    save_options = {"save_as_external_data": True, "location": "p.onnx.data", "size_threshold": 0}
    return write_export(tmp_path / "p.onnx", 99, build_metadata(SHUFFLED_INDICES), **save_options)


def test_external_weight_file_is_loaded_and_listed(external_weights_export):
    assert_command_in_hardware_order(load_controller(external_weights_export).step(create_random_state(0)))
    assert "p.onnx.data" in run_sonic("check", "--model", external_weights_export).stdout


def test_missing_external_weight_file_is_reported(tmp_path, external_weights_export):
    (tmp_path / "p.onnx.data").unlink()
    assert "p.onnx.data: cannot read" in get_error_message("check", "--model", external_weights_export)


class TrackingExport(NamedTuple):
    path: Path
    qpos: np.ndarray
    motion_arrays: dict[str, np.ndarray]


@pytest.fixture
def tracking_export(tmp_path):
    """A tracking policy that embeds the bundled walk, with the pelvis as its second body."""
    clip = load_clips("walk")[0]
    qpos = compute_motion_qpos(clip)
    motion_arrays = {
        "joint_pos": qpos[:, 7 + SHUFFLED_INDICES],
        "joint_vel": clip.joint_vel[:, joints.TO_HARDWARE][:, SHUFFLED_INDICES],
        "body_pos_w": np.stack([qpos[:, :3] + 1, qpos[:, :3]], axis=1),
        "body_quat_w": np.stack([qpos[:, 3:7] * 0, qpos[:, 3:7]], axis=1),
    }
    metadata = build_metadata(
        SHUFFLED_INDICES,
        command_names="motion",
        observation_names="command,motion_anchor_pos_b,motion_anchor_ori_b",
        anchor_body_name="torso_link",
        body_names="torso_link,pelvis",
    )
    path = write_export(tmp_path / "tracker.onnx", 67, metadata, motion_arrays)
    return TrackingExport(path, qpos, motion_arrays)


def compute_torso_pose(robot, qpos):
    robot.data.qpos[:] = qpos
    mujoco.mj_kinematics(robot.model, robot.data)
    torso = robot.data.body("torso_link")
    return torso.xpos.copy(), torso.xmat.reshape(3, 3).copy()


def test_tracking_policy_observes_motion_in_torso_frame_of_stationary_robot(tracking_export):
    path, qpos, motion_arrays = tracking_export
    controller = load_controller(path)
    clip = controller.model_spec.embedded_clips[0]
    assert len(clip) == len(qpos)
    heading_quat = yaw_to_quat(2.0)
    frame_index = len(qpos) * 2 // 3
    robot_qpos = np.array([5, 5, qpos[0, 2], *multiply_quats(heading_quat, qpos[0, 3:7]), *qpos[0, 7:]])
    robot_qpos[7 + 12 : 7 + 15] = (0.3, 0.1, -0.2)  # the waist, so that the torso and pelvis frames differ
    controller.play(clip)
    for _ in range(frame_index + 1):
        controller.step(RobotState(robot_qpos[7:], np.zeros(29), robot_qpos[3:7], np.zeros(3)))

    reference_qpos = qpos[frame_index].copy()
    displacement = qpos[frame_index, :3] - (*qpos[0, :2], 0)
    reference_qpos[:3] = np.add(rotate_vector(heading_quat, displacement), (5, 5, 0))
    reference_qpos[3:7] = multiply_quats(heading_quat, reference_qpos[3:7])
    robot = SimulatedG1()
    robot_position, robot_rotation = compute_torso_pose(robot, robot_qpos)
    reference_position, reference_rotation = compute_torso_pose(robot, reference_qpos)
    world_offset = reference_position - robot_position
    expected_command = np.r_[motion_arrays["joint_pos"][frame_index], motion_arrays["joint_vel"][frame_index]]
    command, anchor_offset, anchor_axes = np.split(controller.engine.decoder_input, [58, 61])
    np.testing.assert_allclose(command, expected_command, atol=1e-5)
    assert np.linalg.norm(world_offset) > 0.5
    np.testing.assert_allclose(anchor_offset, robot_rotation.T @ world_offset, atol=0.005)
    np.testing.assert_allclose(anchor_axes, (robot_rotation.T @ reference_rotation)[:, :2].ravel(), atol=1e-5)


def test_tracking_policy_rejects_other_clips(tracking_export):
    controller = load_controller(tracking_export.path)
    with pytest.raises(InputError, match="trained only on its embedded motion"):
        controller.play("wave")


def test_tracking_policy_rejects_velocity_commands(tracking_export):
    assert "has no planner and no velocity input" in get_error_message(
        "eval", "--model", tracking_export.path, "--velocity=1,0,0"
    )


def test_velocity_policy_rejects_clips(tmp_path):
    path = write_export(tmp_path / "p.onnx", 99, build_metadata())
    assert "cannot track a clip" in get_error_message("eval", "--model", path, "--motion", "wave")


def test_base_lin_vel_matches_imu_site_velocity():
    episode = Episode(load_controller(get_data_path("policies/mjlab_velocity_stock")))
    model = episode.robot.model
    data = episode.robot.data
    true_velocity = np.zeros(6)  # angular, then linear
    errors = []
    for _ in range(200):
        episode.controller.walk(0.6, 0.2, 0.5)
        mujoco.mj_forward(model, data)
        mujoco.mj_objectVelocity(
            model, data, mujoco.mjtObj.mjOBJ_SITE, model.site("imu").id, true_velocity, 1
        )
        episode.step()
        errors.append(episode.controller.engine.decoder_input[:3] - true_velocity[3:])
    assert np.linalg.norm(true_velocity[3:]) > 0.4
    assert np.sqrt(np.mean(np.square(errors))) < 0.03


@pytest.mark.parametrize(
    ("input_size", "overrides", "expected_substrings"),
    [
        (
            99,
            {"joint_stiffness": None, "action_scale": None},
            ["joint_stiffness, action_scale", "deploy.yaml"],
        ),
        (99, {"action_scale": format_values([0.5] * 145)}, ["`action_scale` has 145 values"]),
        (99, {"joint_damping": format_values([np.nan] * 29)}, ["`joint_damping`", "not finite"]),
        (99, {"joint_stiffness": format_values([0] * 29)}, ["`joint_stiffness`", "all zero"]),
        (99, {"action_mode": "reference_residual"}, ["reference_residual"]),
        (99, {"command_names": ""}, ["command_names"]),
        (99, {"observation_terms_scale": "1.000"}, ["1 entries for 7 terms"]),
        (3, {"observation_names": "base_angvel"}, ["base_angvel is unknown", "are base_ang_vel"]),
        (
            6,
            {
                "observation_names": "command",
                "observation_terms_history_length": "2",
                "observation_terms_flatten_history_dim": "0",
            },
            ["flatten_history_dim` of velocity_commands is disabled"],
        ),
        (187, {"observation_names": "height_scan"}, ["terrain sensor"]),
        (495, {}, ["takes 495", "add up to 99", "history_length", "96     3  velocity_commands"]),
        (
            99,
            {"joint_names": ",".join(joints.NAMES[:28]) + ",tail"},
            ["none of: tail", "lacks: right_wrist_yaw_joint"],
        ),
    ],
)
def test_invalid_metadata_is_rejected_with_key(tmp_path, input_size, overrides, expected_substrings):
    path = write_export(tmp_path / "p.onnx", input_size, build_metadata(**overrides))
    message = get_error_message("check", "--model", path)
    assert all(substring in message for substring in ["p.onnx", *expected_substrings]), message


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        (build_deploy_config(step_dt=0.01), "`step_dt` is 0.01"),
        (build_deploy_config(step_dt="0,02"), "decimal points"),
        (build_deploy_config(stiffness=[40, 2] * 29), "`stiffness` has 58 values"),
        (build_deploy_config(joint_ids_map=list(range(23))), "lacks: right_shoulder_roll_joint"),
        (build_deploy_config(observations={"use_gym_history": True}), "`use_gym_history`"),
        (build_deploy_config(observations=[{"name": "token_state"}]), "`observations` must be a mapping"),
        ("stiffness: !!python/object/apply:builtins.list [[1]]", "not valid YAML"),
    ],
)
def test_invalid_deploy_yaml_is_rejected_with_cause(tmp_path, config, expected_error):
    message = get_error_message("check", "--model", write_deployment(tmp_path, config))
    assert "deploy.yaml" in message
    assert expected_error in message


def test_deploy_yaml_of_another_policy_is_rejected(tmp_path):
    path = write_export(
        write_deployment(tmp_path, build_deploy_config()), 99, build_metadata(SHUFFLED_INDICES)
    )
    message = get_error_message("check", "--model", path)
    assert "belongs to another policy, as it differs from the ONNX metadata in phase" in message


def test_recurrent_policy_is_rejected(tmp_path):
    path = write_export(tmp_path / "p.onnx", 99, build_metadata(), extra_input="h_in")
    assert "h_in" in get_error_message("check", "--model", path)


def test_quadruped_policy_is_rejected_with_mismatched_joints():
    path = get_data_path("policies/not_g1_anymal/policy.onnx")
    message = get_error_message("eval", "--model", path, "--velocity=0.5,0,0")
    assert all(substring in message for substring in ("another robot", "LF_HAA", "left_knee_joint"))
