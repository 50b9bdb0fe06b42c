"""holosoma's exports: JSON metadata, alphabetical terms, per-foot gait phases and a torso-anchored motion."""

import json

import mujoco
import numpy as np
import pytest
from evaluation.cli_runner import get_error_message, run_sonic
from policy.exports import CONSTANT_ACTION, get_case_path, write_export
from policy.test_exports import SHUFFLED_INDICES, create_random_state, load_controller
from scipy.spatial.transform import Rotation

from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.robot import joints
from sonic_ros.sim.robot import SimulatedG1

TERM_MODULE = "holosoma.managers.observation.terms.locomotion"


def write_holosoma_export(output_directory, input_size, motion=None, **overrides):
    """Write a policy whose joints are in the order `SHUFFLED_INDICES`."""
    values = {
        "dof_names": [joints.NAMES[index] for index in SHUFFLED_INDICES],
        "kp": joints.KP[SHUFFLED_INDICES].tolist(),
        "kd": joints.KD[SHUFFLED_INDICES].tolist(),
        "command_ranges": None,
    }
    metadata = {key: json.dumps(value) for key, value in (values | overrides).items()}
    return write_export(output_directory / "policy.onnx", input_size, metadata, motion)


def test_check_reads_json_metadata():
    status, stdout, _ = run_sonic(
        "check", "--backend", "onnxruntime", "--model", get_case_path("json_metadata.onnx")
    )
    assert status == 0
    assert next(line for line in stdout.splitlines() if "left_knee" in line).split()[1] == "99.098"
    assert "limit cmd_vel to vx -0.6 to 0.6 m/s, vy ±0.3 m/s, wz ±0.5 rad/s" in stdout
    assert "assumed, since no file states them: holosoma's default pose" in stdout


def test_stock_locomotion_observation_and_targets(tmp_path):
    controller = load_controller(write_holosoma_export(tmp_path, 100))
    state = create_random_state(0)
    gravity = Rotation.from_quat(state.quat, scalar_first=True).inv().apply((0, 0, -1))
    phase_step = 2 * np.pi * 0.02
    walk = (0.3, -0.1, 0.2)
    stand = (0, 0, 0)
    ticks = [
        (stand, (np.pi, np.pi)),
        (walk, (0, np.pi)),
        (walk, (phase_step, np.pi + phase_step)),
        (stand, (np.pi, np.pi)),
        (walk, (0, np.pi)),
    ]
    for tick, (velocity, phases) in enumerate(ticks):
        controller.walk(*velocity)
        command = controller.step(state)
        expected_terms = [
            CONSTANT_ACTION * (tick > 0),
            0.25 * state.gyro,
            velocity[2:],
            velocity[:2],
            np.cos(phases),
            (state.q - joints.DEFAULT_POSE)[SHUFFLED_INDICES],
            0.05 * state.dq[SHUFFLED_INDICES],
            gravity,
            np.sin(phases),
        ]
        np.testing.assert_allclose(controller.engine.decoder_input, np.concatenate(expected_terms), atol=1e-6)
    expected_targets = joints.DEFAULT_POSE[SHUFFLED_INDICES] + 0.25 * CONSTANT_ACTION
    np.testing.assert_allclose(command.q[SHUFFLED_INDICES], expected_targets, atol=1e-6)
    np.testing.assert_allclose(command.kp, joints.KP, rtol=1e-6)


def test_experiment_config_replaces_stock_values(tmp_path):
    terms = {"sin_phase": {}, "base_ang_vel": {"scale": 2.0, "clip": [-0.5, 0.5]}}
    config = {
        "observation": {"groups": {"actor_obs": {"terms": terms, "history_length": 2}}},
        "command": {"setup_terms": {"locomotion_gait": {"params": {"gait_period": 0.7}}}},
        "robot": {
            "control": {"action_scale": 0.25, "action_scales_by_effort_limit_over_p_gain": True},
            "dof_effort_limit_list": [20] * 29,
            "joint_tags": {"#knees": ["left_knee_joint", "right_knee_joint"]},
            "init_state": {"default_joint_positions": {"#knees": 0.3, "waist_yaw_joint": 0.1}},
        },
    }
    controller = load_controller(write_holosoma_export(tmp_path, 10, experiment_config=config))
    state = create_random_state(0)
    controller.step(state)
    expected_gyro_history = [0, 0, 0, *(2 * state.gyro).clip(-0.5, 0.5)]
    np.testing.assert_allclose(controller.engine.decoder_input[:6], expected_gyro_history, atol=1e-6)
    model_spec = controller.model_spec
    np.testing.assert_allclose(model_spec.action_map.scale, 5 / joints.KP)
    assert {i: angle for i, angle in enumerate(model_spec.action_map.default_pose) if angle} == {
        3: 0.3,
        9: 0.3,
        12: 0.1,
    }
    assert model_spec.observation_spec.gait_period == 0.7
    assert model_spec.assumptions == ()


def test_observation_layout_and_action_scale_take_precedence(tmp_path):
    layout = [
        {"name": "velocity", "func": f"{TERM_MODULE}:command_lin_vel", "history_length": 1, "scale": 2.0},
        {"name": "base_ang_vel", "func": "my_terms:filtered_gyro", "history_length": 1, "scale": 1.0},
    ]
    config = {"robot": {"control": {"action_scale": 0.25}}}
    overrides = {"observation_layout": layout, "action_scale": [0.1] * 29, "experiment_config": config}
    controller = load_controller(write_holosoma_export(tmp_path, 5, **overrides))
    controller.walk(0.3, 0.1)
    controller.step(create_random_state(0))
    np.testing.assert_allclose(controller.engine.decoder_input[:2], (0.6, 0.2), atol=1e-6)
    np.testing.assert_allclose(controller.model_spec.action_map.scale, 0.1)
    assert "my_terms:filtered_gyro" in controller.model_spec.issues[0].message


def test_deploy_yaml_replaces_assumed_values_without_issue(tmp_path):
    (tmp_path / "deploy.yaml").write_text(
        "actions: {JointPositionAction: {scale: 0.5}}\nobservations: {sin_phase: {period: 0.8}}"
    )
    model_spec = load_controller(write_holosoma_export(tmp_path, 100)).model_spec
    np.testing.assert_allclose(model_spec.action_map.scale, 0.5)
    assert model_spec.observation_spec.gait_period == 0.8
    assert model_spec.issues == ()


def test_tracking_export_recovers_pelvis_from_torso_and_observes_motion(tmp_path):
    qpos = compute_motion_qpos(load_clips("walk")[0])[::50]
    qpos[:, 7 + 12 : 7 + 15] = (0.3, 0.1, -0.2)  # the waist, so that the torso and pelvis frames differ
    robot = SimulatedG1()
    torso_poses = []
    for row in qpos:
        robot.data.qpos[:] = row
        mujoco.mj_kinematics(robot.model, robot.data)
        torso = robot.data.body("torso_link")
        torso_poses.append([*torso.xpos, *np.roll(torso.xquat, -1)])
    motion = {
        "joint_pos": qpos[:, 7 + SHUFFLED_INDICES],
        "joint_vel": qpos[:, 7 + SHUFFLED_INDICES] * 2,
        "ref_pos_xyz": np.array(torso_poses)[:, :3],
        "ref_quat_xyzw": np.array(torso_poses)[:, 3:],
    }
    controller = load_controller(write_holosoma_export(tmp_path, 154, motion))
    clip = controller.model_spec.embedded_clips[0]
    np.testing.assert_allclose(compute_motion_qpos(clip), qpos, atol=1e-5)

    state = create_random_state(0)
    state.q[:] = qpos[0, 7:]
    state.quat[:] = qpos[0, 3:7]
    controller.play(clip)
    command = controller.step(state)
    expected_terms = [
        np.zeros(29),
        state.gyro,
        (state.q - joints.DEFAULT_POSE)[SHUFFLED_INDICES],
        state.dq[SHUFFLED_INDICES],
        motion["joint_pos"][0],
        motion["joint_vel"][0],
        (1, 0, 0, 1, 0, 0),
    ]
    np.testing.assert_allclose(controller.engine.decoder_input, np.concatenate(expected_terms), atol=1e-5)
    expected_targets = joints.DEFAULT_POSE[SHUFFLED_INDICES] + CONSTANT_ACTION
    np.testing.assert_allclose(command.q[SHUFFLED_INDICES], expected_targets, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"dof_names": ["Head_pitch"] * 29}, "another robot"),
        ({"kp": [1, 2]}, "`kp` has 2 values"),
        ({"command_ranges": [1]}, "holosoma's structure"),
        ({"command_ranges": {"lin_vel_x": [1]}}, "`lin_vel_x` has 1 values"),
        ({"observation_layout": [{"name": "obj_pos_b"}]}, "obj_pos_b is unknown"),
        ({"holosoma_tracker_kind": "local"}, "holosoma_tracker"),
        (
            {"experiment_config": {"simulator": {"config": {"sim": {"fps": 200, "control_decimation": 2}}}}},
            "the control period is 0.01 s",
        ),
    ],
)
def test_invalid_metadata_is_rejected_with_cause(tmp_path, overrides, expected_message):
    assert expected_message in get_error_message(
        "check", "--model", write_holosoma_export(tmp_path, 100, **overrides)
    )
