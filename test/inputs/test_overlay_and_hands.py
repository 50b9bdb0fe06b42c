"""Point targets, the upper body's override and the hands."""

from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from sonic_ros.errors import CommandRejectedError
from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.motion.reference import UpperBody
from sonic_ros.reference.hand_controller import HandController, HandSettings
from sonic_ros.robot import hands
from sonic_ros.robot.joints import DEFAULT_POSE, TO_HARDWARE
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import IDENTITY
from sonic_ros.safety.state_machine import State
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.viewer.window import ReferenceOverlay
from support.rig import REPORTER_ENTRY, STANDING_ANGLES, Rig, create_stub_controller

TARGET_POSITION = np.array([0.35, 0.2, 0.2])
LEFT_WRIST_SOURCE = "targets/left_wrist"


def send_point_target(rig, source=LEFT_WRIST_SOURCE):
    rig.reference_manager.command_point_target(source, TARGET_POSITION, np.array(IDENTITY))


def test_each_point_target_blends_in_and_out_with_its_sender(make_stub_rig):
    rig = make_stub_rig()
    reference_positions = []
    observed_positions = []

    def send_both_wrists():
        send_point_target(rig)
        send_point_target(rig, "targets/right_wrist")
        reference_positions.append(rig.reference.compute_points().position)

    def send_left_wrist():
        send_point_target(rig)
        observed_positions.append(rig.get_encoder_term("vr_3point_local_target")[0])

    rig.run(1, send_both_wrists)
    assert rig.effective_source == LEFT_WRIST_SOURCE
    assert rig.reference.motion.encoder_mode == 1
    rig.run(2, send_left_wrist)
    np.testing.assert_allclose(observed_positions[0][:6], [*TARGET_POSITION, *TARGET_POSITION], atol=1e-6)
    default_positions = THREE_POINTS.default.position[1:].ravel()
    np.testing.assert_allclose(observed_positions[-1], [*TARGET_POSITION, *default_positions], atol=1e-6)
    for positions in (observed_positions, reference_positions[1:]):
        assert np.abs(np.diff(positions, axis=0)).max() < 0.03
    rig.run(1.1)
    assert rig.effective_source == "none"
    assert rig.reference.motion.encoder_mode == 0
    assert rig.reference.targets is None


def test_halt_clears_point_targets_and_blocks_their_stream(make_stub_rig):
    rig = make_stub_rig()
    rig.controller.commands.check_stream(LEFT_WRIST_SOURCE, "publisher")
    send_point_target(rig)
    rig.controller.halt()
    assert rig.reference.targets is None
    with pytest.raises(CommandRejectedError, match="targets/left_wrist is blocked"):
        rig.controller.commands.check_stream(LEFT_WRIST_SOURCE, "publisher")


def test_clip_preempts_point_targets(make_stub_rig):
    rig = make_stub_rig()
    send_point_target(rig)
    rig.controller.play("wave")
    with pytest.raises(CommandRejectedError, match="clip is the active source"):
        send_point_target(rig)
    assert rig.reference.targets is None
    assert rig.reference_manager.clip_player.library.initial_clips[0].encoder_mode == 0


def test_upper_body_overrides_only_listed_joints(make_stub_rig):
    rig = make_stub_rig()
    elbow_indices = TO_HARDWARE[[18]]
    upper_body = UpperBody(np.array([1.5]), np.zeros(1), elbow_indices)
    rig.run(1, lambda: rig.reference_manager.command_upper_body(upper_body))
    expected_angles = np.where(np.arange(29) == elbow_indices, 1.5, STANDING_ANGLES)
    observed_angles = rig.get_encoder_term("motion_joint_positions_10frame_step5")[0]
    np.testing.assert_allclose(observed_angles, expected_angles, atol=1e-6)


@pytest.mark.parametrize("state", State)
def test_uncommanded_hands_have_no_target(state):
    assert HandController(HandSettings()).get_targets(state) == [None, None]


def test_hand_keeps_target_after_its_source_ends():
    hand_controller = HandController(HandSettings())
    hand_controller.measured_angles[0] = np.full(7, -0.1)
    hand_controller.set_target(0, np.array([-1.5, 1.0]), [3, 4])
    hand_controller.release_targets()
    left_target, right_target = hand_controller.get_targets(State.ACTIVE)
    assert right_target is None
    assert hand_controller.get_targets(State.DAMPING) == [None, None]
    np.testing.assert_allclose(
        hand_controller.limit_target(0, left_target), [-0.1, -0.1, 0, -0.35, 0, -0.1, -0.1]
    )


def test_simulated_fingers_move_and_body_joint_order_is_preserved():
    robot = SimulatedG1(world=WorldConfig(has_hands=True))
    robot.reset(is_supported=True)
    target_angles = hands.FIST_POSE[0] / 2
    robot.apply_hand_command(0, hands.decode_command(hands.encode_command(target_angles)))
    robot.advance_time(2)
    np.testing.assert_allclose(robot.get_hand_state(0)[0], target_angles, atol=0.05)
    np.testing.assert_allclose(robot.get_hand_state(1)[0], 0, atol=0.05)
    np.testing.assert_allclose(robot.state.q[15:], DEFAULT_POSE[15:], atol=0.3)
    assert robot.state.q[25] == robot.data.joint("right_elbow_joint").qpos[0] != DEFAULT_POSE[25]


def test_viewer_draws_reference_model_beside_robot_and_targets_on_robot():
    rig = Rig(create_stub_controller(stages=REPORTER_ENTRY))
    model = build_spec(has_visuals=True, has_body_collisions=False, has_hands=True).compile()
    rig.run(1, lambda: send_point_target(rig))
    scene = mujoco.MjvScene(model, 500)
    qpos = np.array([5, 0, 0.75, *IDENTITY])
    ReferenceOverlay(model).draw_tick(
        scene, SimpleNamespace(**rig.controller.stages["reporter"].record), qpos
    )
    *model_positions, left_target_position, _, _ = (geom.pos for geom in scene.geoms[: scene.ngeom])
    np.testing.assert_allclose(left_target_position, qpos[:3] + TARGET_POSITION, atol=1e-6)
    assert len(model_positions) > 30
    assert 0.5 < np.linalg.norm(np.mean(model_positions, axis=0)[:2] - qpos[:2]) < 1.2
