"""The messages of the ZMQ topics, without sockets."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonic_ros.inputs.packed import HEADER_BYTES, MAX_MESSAGE_BYTES, pack
from sonic_ros.inputs.queue_limits import MAX_MESSAGE_COUNT, select_newest_messages
from sonic_ros.motion.load import load_clips
from sonic_ros.planning.modes import MODES, Locomotion
from sonic_ros.planning.planner import Plan, PlannerSpec
from sonic_ros.safety.state_machine import State
from support.paths import get_data_path
from support.rig import (
    STANDING_ANGLES,
    Rig,
    attach_planner,
    create_command_fields,
    create_planner_fields,
    create_pose_fields,
    create_stub_controller,
)

VR_POSITIONS = np.float32([0.3, 0.2, 0.2, 0.3, -0.2, 0.2, 0, 0, 0.4])
VALID_FIELDS = {
    "pose": create_pose_fields(3, 5, version=3)
    | {"vr_position": VR_POSITIONS, "left_hand_joints": np.zeros(7), "heading_increment": 0.1},
    "planner": create_planner_fields(
        1, (1, 0, 0), speed=0.4, vr_position=VR_POSITIONS, upper_body_position=np.zeros(17)
    ),
}
JSON_STRATEGY = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["f32", "le", "joint_pos", "mode"]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["v", "endian", "fields", "name", "dtype", "shape"]), children)
    ),
)


@pytest.mark.parametrize(
    ("invalid_fields", "expected_reason"),
    [
        ({"joint_pos": np.zeros((5, 23), "f4")}, "joint_pos has shape [5, 23]"),
        ({"joint_vel": np.zeros((4, 29), "f4")}, "joint_vel has shape [4, 29]"),
        ({"joint_pos": np.zeros((5, 29), "i4")}, "joint_pos has the wrong dtype"),
        ({"joint_pos": np.full((5, 29), np.nan, "f4")}, "joint_pos is not finite"),
        ({"joint_pos": np.full((5, 29), 45.0)}, "send SI units"),
        ({"smpl_joints": np.full((5, 24, 3), np.inf)}, "smpl_joints is not finite"),
        ({"body_quat_w": np.zeros((5, 4), "f4")}, "not a unit quaternion"),
        ({"frame_index": np.arange(4)}, "4 frame indices for 5 frames"),
        ({"left_hand_joints": np.full(7, np.nan)}, "finger"),
        ({"vr_position": VR_POSITIONS * 100}, "send metres in the pelvis frame"),
        ({"vr_position": VR_POSITIONS, "vr_orientation": np.zeros(12)}, "not a unit quaternion"),
        ({"heading_increment": np.nan}, "heading_increment is not finite"),
        ({"extra": np.zeros(MAX_MESSAGE_BYTES, "u1")}, f"the limit is {MAX_MESSAGE_BYTES}"),
    ],
)
def test_invalid_pose_is_dropped_entirely_and_counted(make_stub_rig, invalid_fields, expected_reason):
    rig = make_stub_rig()
    fields = create_pose_fields(0, 5, version=3) | {"right_hand_joints": np.ones(7), **invalid_fields}
    for _ in range(2):
        rig.send_message("pose", fields, 3)
    assert expected_reason in rig.input_router.notice
    assert rig.input_router.notice.endswith("(2 dropped)")
    assert rig.effective_source == "none"
    assert rig.reference.motion.name == "stand"
    assert rig.controller.builder.hand_controller.commanded_angles == [None, None]


def build_mutation_strategy(fields):
    """Return a strategy for one field with an arbitrary value, dtype and shape."""
    values = st.sampled_from([np.nan, np.inf, -1e30, 0.0, -1.0, 0.7, 3e9, 9e18])
    dtypes = st.sampled_from(["f8", "f4", "f2", "i8", "i4", "i1", "u1", "?"])
    shapes = st.lists(st.sampled_from([0, 1, 3, 4, 5, 7, 9, 12, 17, 29]), min_size=1, max_size=3)
    names = [*fields, "catch_up", "body_quat", "token_state", "vr_orientation", "vr_compliance", "height"]

    def create_field(name, value, dtype, shape):
        with np.errstate(all="ignore"):
            return {name: np.full(shape or np.shape(fields.get(name, [0])), value).astype(dtype)}

    return st.builds(create_field, st.sampled_from(names), values, dtypes, st.none() | shapes)


@st.composite
def draw_message(draw, topic):
    fields = VALID_FIELDS[topic] | draw(build_mutation_strategy(VALID_FIELDS[topic]) | st.just({}))
    if topic == "pose" and draw(st.booleans()):
        fields["frame_index"] = draw(st.integers(-20, 20)) + np.arange(5) * draw(st.integers(-2, 3))
    message = bytearray(pack("", fields, draw(st.sampled_from([3, 3, 3, 1, 2, 4, 0]))))
    byte_edits = st.lists(st.tuples(st.integers(0, len(message) - 1), st.integers(0, 255)), max_size=2)
    for byte_index, byte_value in draw(byte_edits):
        message[byte_index] = byte_value
    random_headers = JSON_STRATEGY.map(
        lambda header: json.dumps(header).encode().ljust(HEADER_BYTES, b"\0") + message[HEADER_BYTES:]
    )
    truncations = st.integers(0, len(message)).map(lambda length: message[:length])
    return bytes(
        draw(st.one_of(st.just(message), st.just(message), random_headers, truncations, st.binary()))
    )


@pytest.fixture(scope="module")
def shared_controller():
    return create_stub_controller()


@pytest.mark.parametrize("topic", ["pose", "planner"])
@settings(max_examples=150)
@given(data=st.data())
def test_fuzzed_messages_keep_network_inputs_bounded(shared_controller, topic, data):
    controller = shared_controller
    controller.builder.reference_manager.reset("reset")
    scheduler = attach_planner(controller, PlannerSpec(), lambda request: None)
    rig = Rig(controller, "zmq" if topic == "pose" else "zmq_manager")
    controller.builder.reference_manager.arbiter.stream_gate.unblock_streams("zmq")
    for message in data.draw(st.lists(draw_message(topic), min_size=1, max_size=4)):
        rig.input_router.receive_zmq_message(topic, message)
        rig.step()
        command = scheduler.command
        command._replace(
            mode=min(command.mode, len(MODES) - 1)
        ).validate()  # a higher mode is planned as idle
        assert not rig.is_damping
        for network_input in (controller.engine.encoder_input, controller.engine.decoder_input):
            assert np.abs(network_input).max() <= 100


def test_deeply_nested_header_is_dropped(make_stub_rig):
    rig = make_stub_rig()
    rig.input_router.receive_zmq_message("pose", b"[" * HEADER_BYTES)
    assert "header" in rig.input_router.notice


@pytest.mark.parametrize("input_type", ["zmq", "zmq_manager", "manager"])
@pytest.mark.parametrize(
    "message",
    [
        pack("", {"stop": True}),
        pack("", create_command_fields(start=True, stop=True))[:-1],
        pack("", {"stop": np.int32(1), "start": np.nan, "extra": np.zeros(MAX_MESSAGE_BYTES, "u1")}),
    ],
    ids=["stop_only", "truncated", "oversized"],
)
def test_stop_damps_despite_invalid_fields_and_other_active_source(make_stub_rig, input_type, message):
    rig = make_stub_rig(input_type)
    rig.reference_manager.clip_player.play_clip(rig.reference_manager.clip_player.library.initial_clips[0])
    rig.input_router.receive_zmq_message("command", message)
    assert rig.is_damping


def test_start_while_waiting_is_rejected(make_stub_rig):
    rig = make_stub_rig("zmq_manager", active=False)
    rig.send_message("command", create_command_fields(start=True))
    rig.step()
    assert rig.controller.writer.command is None
    assert "must be ready" in rig.input_router.notice


def test_start_before_ready_is_not_deferred(make_stub_rig):
    rig = make_stub_rig("zmq_manager", active=False)

    def send_start_unless_ready():
        if rig.controller.machine.state in (State.WAITING, State.RAMPING):
            rig.send_message("command", create_command_fields(start=True))

    send_start_unless_ready()
    rig.controller.prepare()
    rig.run(3.5, send_start_unless_ready)
    assert rig.controller.machine.state is State.READY


def test_model_without_encoder_starts_only_while_tokens_arrive(make_stub_rig):
    rig = make_stub_rig(encoder=False, active=False)
    controller = rig.controller
    controller.prepare()
    rig.run(3.1)
    token_fields = {"token_state": np.full(64, 0.5, "f4")}
    rig.send_message("pose", token_fields, 4)
    rig.run(1)
    rig.step("]")
    assert "no tokens are arriving" in rig.input_router.notice
    assert not controller.commands.is_active
    rig.send_message("pose", token_fields, 4)
    rig.step("]")
    rig.step()
    assert controller.builder.runs_policy
    assert (controller.engine.token == 0.5).all()
    rig.run(2)
    assert rig.effective_source == "none"
    assert controller.builder.runs_policy
    assert controller.engine.token[0] == 0.5


def test_initially_active_controller_does_not_decode_zero_token(make_stub_rig):
    rig = make_stub_rig(encoder=False)
    assert not rig.controller.builder.runs_policy
    rig.controller.feed_token(np.ones(64))
    rig.step()
    assert rig.controller.builder.runs_policy


def test_token_blends_in_and_is_held_until_halt(make_stub_rig):
    rig = make_stub_rig()
    decoded_values = []
    for _ in range(40):
        rig.send_message("pose", {"token_state": np.ones(64, "f4")}, 4)
        rig.step()
        decoded_values.append(rig.controller.engine.token[0])
    assert decoded_values[0] == 0
    assert decoded_values[-1] == 1
    assert np.diff(decoded_values).max() < 0.06
    rig.run(0.4)
    assert rig.controller.engine.token[0] == 1
    assert rig.effective_source == "none"
    rig.controller.halt()
    rig.step()
    assert rig.controller.builder.runs_encoder


def test_stream_blends_in_and_out(make_stub_rig):
    rig = make_stub_rig()
    angle_offsets = []

    def record_offset():
        angle_offsets.append(
            rig.get_encoder_term("motion_joint_positions_10frame_step5")[0] - STANDING_ANGLES
        )

    rig.send_message("pose", create_pose_fields(0, 100, STANDING_ANGLES + 0.5))
    rig.run(4, record_offset)
    assert np.max(angle_offsets) == pytest.approx(0.5)
    assert np.abs(angle_offsets[-1]).max() < 1e-6
    assert np.abs(np.diff(angle_offsets, axis=0)).max() < 0.03
    assert rig.effective_source == "none"


def test_lag_recovers_after_stall(make_stub_rig):
    rig = make_stub_rig()
    frame_indices = itertools.count()
    rig.controller.settings.stream.timeout = 1.0

    def send_poses(message_count=1):
        for _ in range(message_count):
            rig.send_message("pose", create_pose_fields(next(frame_indices), 5, version=3), 3)

    def get_lag():
        return len(rig.reference.motion) - rig.reference.cursor

    rig.run(1, send_poses)
    nominal_lag = get_lag()
    rig.run(0.6)
    rig.run(0.2, lambda: send_poses(4))  # the delayed messages, spread over several ticks
    rig.run(0.2, send_poses)
    assert nominal_lag <= get_lag() <= nominal_lag + 11  # stream.max_lag, and the frame just sent


def test_long_stream_plays_every_frame_once(make_stub_rig):
    rig = make_stub_rig()
    played_indices = []
    for first_index in range(0, 4500, 50):  # longer than the buffer
        fields = create_pose_fields(first_index, 50)
        fields["joint_pos"][:, 0] = np.arange(first_index, first_index + 50) / 4500
        rig.send_message("pose", fields)
        for _ in range(50 if first_index else 0):
            played_indices.append(rig.reference.motion.joint_pos[rig.reference.cursor, 0] * 4500)
            rig.reference_manager.advance_reference(0, rig.state, 46)
    np.testing.assert_allclose(played_indices, np.arange(4450), atol=0.01)


@pytest.mark.parametrize("last_frame", range(200, 230, 6))  # one whole stride
def test_robot_stands_after_stream_ends_during_stride(make_sim_rig, last_frame):
    rig = make_sim_rig("zmq", get_data_path("policies", "pair_general"))
    clip = load_clips(get_data_path("motions", "sonic", "walk_turn"))[0]
    for frame_index in range(last_frame):
        fields = {
            name: getattr(clip, name)[frame_index : frame_index + 1]
            for name in ("joint_pos", "joint_vel", "body_quat")
        }
        rig.send_message("pose", fields | {"frame_index": frame_index})
        rig.step()
    assert rig.robot.compute_velocity()[0] > 0.2
    rig.run(4)
    assert rig.is_standing_still
    assert rig.effective_source == "none"


@pytest.mark.parametrize(("byte_budget", "expected_count"), [(1000, MAX_MESSAGE_COUNT), (25, 2), (1, 1)])
def test_only_newest_queued_messages_are_selected(byte_budget, expected_count):
    messages = [bytes([index]) * 10 for index in range(100)]
    assert select_newest_messages(messages, byte_budget) == messages[-expected_count:]


def test_halted_python_stream_is_blocked_until_it_pauses(make_stub_rig):
    rig = make_stub_rig()
    frame_indices = itertools.count()

    def send_pose():
        rig.send_message("pose", create_pose_fields(next(frame_indices), 1))

    rig.run(0.5, send_pose)
    rig.controller.halt()
    rig.run(2, send_pose)
    assert rig.effective_source == "none"
    assert "zmq is blocked" in rig.input_router.notice
    rig.run(1)
    rig.run(0.1, send_pose)
    assert rig.effective_source == "zmq"


def test_planner_topic_walks_with_targets_and_halts_on_timeout(make_sim_rig):
    rig = make_sim_rig("zmq_manager")
    rig.send_message("command", create_command_fields(start=True))
    fields = create_planner_fields(
        1, (1, 0, 0), speed=0.5, vr_position=VR_POSITIONS, left_hand_joints=np.full(7, -0.5)
    )
    rig.run(4, lambda: rig.send_message("planner", fields))
    assert rig.robot.compute_velocity()[0] > 0.2
    assert rig.reference.motion.encoder_mode == 1
    rig.run(4)
    assert rig.is_standing_still
    assert rig.reference.motion.encoder_mode == 0
    assert rig.reference.targets is None
    left_angles, right_angles = rig.controller.builder.hand_controller.commanded_angles
    assert (left_angles == -0.5).all()
    assert right_angles is None


def attach_recording_planner(rig):
    """Attach a planner that holds the context's pose, and return the list of its requests."""
    requests = []

    def respond_to_request(request):
        requests.append(request)
        scheduler.receive_plan(Plan(request.tick, request.context.repeat(10, axis=0)))

    scheduler = attach_planner(rig.controller, PlannerSpec(), respond_to_request)
    return requests


@pytest.mark.parametrize("mode", [27, 256, 2**31 - 1])
def test_undefined_mode_is_planned_as_idle_and_replanned_on_timer(make_stub_rig, mode):
    rig = make_stub_rig("zmq_manager")
    requests = attach_recording_planner(rig)
    rig.run(3.5, lambda: rig.send_message("planner", create_planner_fields(mode, (1, 0, 0), speed=0.5)))
    initial_request, *replan_requests = requests
    assert [request.tick - initial_request.tick for request in replan_requests] == [5, 50, 100, 150]
    assert {request.command for request in replan_requests} == {Locomotion(0, (1, 0, 0), speed=0.5)}


def test_idle_mode_is_not_replanned_on_timer(make_stub_rig):
    rig = make_stub_rig("zmq_manager")
    requests = attach_recording_planner(rig)
    rig.run(3.5, lambda: rig.send_message("planner", create_planner_fields(0, (1, 0, 0), speed=0.5)))
    assert [request.command for request in requests] == [Locomotion(), Locomotion(0, (1, 0, 0))]


def test_undefined_mode_stands_with_warning_until_halt(make_sim_rig):
    rig = make_sim_rig("zmq_manager")
    rig.run(2, lambda: rig.send_message("planner", create_planner_fields(27, (1, 0, 0), speed=0.5)))
    assert rig.is_standing_still
    assert rig.effective_source == "zmq"
    assert not rig.input_router.drop_counts
    assert any("no mode 27" in warning for warning in rig.controller.get_warnings())
    rig.controller.halt()
    assert rig.reference_manager.locomotion.get_planner_command() == Locomotion()
