"""Handovers that have no reference pose: SMPL streams, external tokens, and tokens that stop."""

import dataclasses

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.inference.engine import FusedPolicyEngine, SequentialPolicyEngine
from sonic_ros.inputs.packed import pack
from sonic_ros.motion.reference import SMPL_MODE, UpperBody
from sonic_ros.pipeline.settings import Settings
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.sim.robot import SimulatedG1
from support.rig import Rig, create_pose_fields, create_stub_controller

ARM_JOINTS = slice(15, 29)  # in hardware order


def create_stub_rig(engine_type=SequentialPolicyEngine, blend_time=0.6, *, active=True):
    """Return a rig whose token is 0 in joint mode, and 1 plus an SMPL coordinate in SMPL mode.

    Its decoder copies the token that it receives into the action.
    """
    stub_controller = create_stub_controller()
    buffers = stub_controller.engine

    def run_decoder():
        buffers.action[:] = buffers.token[0] / 100

    def run_encoder():
        is_smpl = buffers.encoder_input[0] == SMPL_MODE
        buffers.token[:] = 1 + rig.get_encoder_term("smpl_joints_10frame_step1")[0, 0] if is_smpl else 0
        if engine_type is FusedPolicyEngine:
            run_decoder()

    rig = None
    engine = engine_type(
        **vars(buffers), description="", encoder_functions={None: run_encoder}, decoder_function=run_decoder
    )
    settings = Settings()
    settings.reference.blend_time = blend_time
    rig = Rig(Controller(stub_controller.model_spec, engine, settings, active=active), "zmq")
    return rig


def record_decoded_tokens(rig, seconds):
    tokens = []
    for _ in range(round(seconds * 50)):
        rig.step()
        tokens.append(100 * float(rig.controller.builder.writer.latest.action[0]))
    return np.array(tokens)


def assert_blend(tokens, start_value, end_value):
    assert (tokens[0], tokens[-1]) == pytest.approx((start_value, end_value), abs=1e-5)
    assert np.abs(np.diff(tokens)).max() < 0.06 * abs(end_value - start_value)


@pytest.mark.parametrize("engine_type", [SequentialPolicyEngine, FusedPolicyEngine])
def test_smpl_handover_and_release_are_blended(engine_type):
    rig = create_stub_rig(engine_type)
    rig.send_message("pose", create_pose_fields(0, 100, version=3), 3)
    assert_blend(record_decoded_tokens(rig, 1), 0, 1)
    rig.controller.halt()
    assert_blend(record_decoded_tokens(rig, 1), 1, 0)


def test_smpl_handover_jumps_with_zero_blend_time():
    rig = create_stub_rig(blend_time=0.0)
    rig.send_message("pose", create_pose_fields(0, 100, version=3), 3)
    assert record_decoded_tokens(rig, 0.1) == pytest.approx(1)


def test_smpl_stream_is_blended_at_policy_start():
    rig = create_stub_rig(active=False)
    rig.controller.prepare()
    rig.run(3.1)
    rig.controller.start()
    rig.send_message("pose", create_pose_fields(0, 100, version=3), 3)
    assert_blend(record_decoded_tokens(rig, 1), 0, 1)


def test_smpl_stream_restart_is_blended():
    rig = create_stub_rig()
    fields = create_pose_fields(0, 100, version=3)
    rig.send_message("pose", fields, 3)
    rig.run(1)
    fields["smpl_joints"] += 0.5
    rig.send_message("pose", fields, 3)
    assert_blend(record_decoded_tokens(rig, 1), 1, 1.5)


def test_smpl_handover_from_held_token_is_blended():
    rig = create_stub_rig()
    rig.controller.feed_token(np.full(64, -1.0))
    rig.run(1)
    rig.send_message("pose", create_pose_fields(0, 100, version=3), 3)
    assert_blend(record_decoded_tokens(rig, 1), -1, 1)


# Closed loop


@pytest.fixture(scope="module")
def robot():
    return SimulatedG1()


def record_tokens(robot, clip, tick_count):
    episode = Episode(Controller.load("starter", planner="none"), robot)
    episode.controller.play(clip)
    tokens = []
    for _ in range(tick_count):
        episode.step()
        tokens.append(episode.controller.engine.token.copy())
    return tokens


@pytest.fixture(scope="module")
def wave_tokens(robot):
    """Tokens of the wave clip, up to the raised arm."""
    return record_tokens(robot, "wave", 100)


@pytest.fixture(scope="module")
def walk_tokens(robot):
    return record_tokens(robot, "walk", 215)


@pytest.fixture
def rig(robot):
    return Rig(Controller.load("starter", lockstep=True), "zmq", robot)


def stream_tokens(rig, tokens):
    for token in tokens:
        rig.input_router.receive_zmq_message("pose", pack("", {"token_state": token}, 4), sender="client")
        rig.step()


def get_arm_offset(rig):
    return np.abs(rig.robot.state.q - DEFAULT_POSE)[ARM_JOINTS].max()


def is_holding_token(rig):
    return any(warning.startswith("token_hold: ") for warning in rig.controller.get_warnings())


@pytest.fixture
def holding_rig(rig, wave_tokens):
    """One token and then none, as after the key `i` of upstream's VLA client."""
    stream_tokens(rig, wave_tokens[-1:])
    rig.run(2)
    assert is_holding_token(rig) and get_arm_offset(rig) > 1
    return rig


def test_paused_stream_holds_pose_and_continues(rig, wave_tokens):
    stream_tokens(rig, wave_tokens)
    initial_arm_angles = rig.robot.state.q[ARM_JOINTS].copy()
    rig.run(3)
    assert get_arm_offset(rig) > 1
    assert rig.robot.state.q[ARM_JOINTS] == pytest.approx(initial_arm_angles, abs=0.3)
    assert is_holding_token(rig) and rig.is_standing_still and rig.effective_source == "none"
    stream_tokens(rig, wave_tokens[::-1])
    assert not is_holding_token(rig) and rig.effective_source == "zmq"
    assert get_arm_offset(rig) < 0.4


def test_halt_ends_hold_and_blocks_paused_stream(holding_rig, wave_tokens):
    holding_rig.controller.halt()
    holding_rig.run(1)
    stream_tokens(holding_rig, wave_tokens[-1:] * 75)
    assert not is_holding_token(holding_rig) and holding_rig.is_standing_still
    assert get_arm_offset(holding_rig) < 0.4


def test_velocity_preempts_hold(holding_rig):
    holding_rig.run(3, lambda: holding_rig.controller.walk(0.4))
    assert not is_holding_token(holding_rig) and holding_rig.robot.compute_velocity()[0] > 0.2


def test_upper_body_preempts_hold(holding_rig):
    elbow_target = UpperBody(np.array([1.2]), np.zeros(1), np.array([21]))  # the left elbow, in policy order
    holding_rig.run(2.5, lambda: holding_rig.reference_manager.command_upper_body(elbow_target))
    assert not is_holding_token(holding_rig)
    assert holding_rig.robot.state.q[18] == pytest.approx(1.2, abs=0.15)


def test_hold_continues_after_push(holding_rig):
    holding_rig.robot.apply_push(0.0, 0.5)
    holding_rig.run(3)
    assert is_holding_token(holding_rig) and holding_rig.is_standing_still


def test_hold_ends_when_robot_keeps_stepping(holding_rig):
    for _ in range(6):
        holding_rig.robot.apply_push(0.4, 0.0)
        holding_rig.run(0.5)
    holding_rig.run(2)
    assert not is_holding_token(holding_rig) and holding_rig.is_standing_still


@pytest.mark.parametrize("tick_count", [190, 198, 206, 214])
def test_stream_that_stops_mid_stride_comes_to_rest(rig, walk_tokens, tick_count):
    stream_tokens(rig, walk_tokens[:tick_count])
    start_position = rig.robot.position[:2].copy()
    for _ in range(150):
        rig.step()
        assert not is_holding_token(rig)
    assert rig.is_standing_still and rig.controller.builder.runs_encoder
    assert np.linalg.norm(rig.robot.position[:2] - start_position) < 0.8


def test_single_token_of_stride_is_released(rig, walk_tokens):
    stream_tokens(rig, walk_tokens[198:199])
    rig.run(4)
    assert not is_holding_token(rig) and rig.is_standing_still


def test_smpl_handover_moves_arm_gradually(robot, wave_tokens):
    """The starter has no SMPL encoder, so a stub returns the token of a raised arm."""
    starter = Controller.load("starter", planner="none")
    model_spec = dataclasses.replace(starter.model_spec, metadata={})
    token = starter.engine.token
    encoder_functions = {
        **starter.engine.encoder_functions,
        SMPL_MODE: lambda: np.copyto(token, wave_tokens[-1]),
    }
    engine = dataclasses.replace(starter.engine, encoder_functions=encoder_functions)
    rig = Rig(Controller(model_spec, engine, Settings(), active=True), "zmq", robot)
    rig.run(0.2)
    targets = [rig.controller.writer.command.q]
    rig.send_message("pose", create_pose_fields(0, 100, version=3), 3)
    rig.run(1.5, lambda: targets.append(rig.controller.writer.command.q))
    assert get_arm_offset(rig) > 1 and rig.is_standing_still
    assert np.abs(np.diff(targets, axis=0))[:, ARM_JOINTS].max() < 0.15
