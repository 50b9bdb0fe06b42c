"""The three ZMQ sockets that upstream's VLA client and data exporter use, on one launch of the scene `table`."""

import io

import msgpack
import numpy as np
import pytest
import zmq
from PIL import Image

from sonic_ros.inputs.packed import pack
from support.stepping import find_free_port

# The fields of g1_debug that upstream's run_vla_inference.py and run_data_exporter.py read.
STATE_FIELD_SIZES = {
    "body_q": 29,
    "base_quat": 4,
    "left_hand_q": 7,
    "right_hand_q": 7,
    "last_action": 29,
    "last_left_hand_action": 7,
    "last_right_hand_action": 7,
    "token_state": 64,
}
FINGER_ANGLES = np.float32([[0, 0, 0, 0.8, 0.8, 0.8, 0.8]])  # rad, of the right hand


@pytest.fixture
def zmq_context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


def receive_message(graph, context, port, topic):
    """Return the first message of a new, conflating subscriber, like upstream's."""
    with context.socket(zmq.SUB) as socket:
        socket.conflate = True
        socket.subscribe(topic)
        socket.connect(f"tcp://127.0.0.1:{port}")
        graph.wait_until(lambda: socket.poll(0), f"a message on port {port}")
        return msgpack.unpackb(socket.recv()[len(topic) :])


def pack_command(*, start, planner):
    return pack(
        "command", {"start": np.uint8(start), "stop": np.uint8(not start), "planner": np.uint8(planner)}
    )


def test_vla_client_receives_observations_and_commands_tokens_and_hands(launch, zmq_context):
    action_socket = zmq_context.socket(zmq.PUB)
    action_port = action_socket.bind_to_random_port("tcp://127.0.0.1")
    camera_port = find_free_port()
    state_port = find_free_port()
    graph = launch(
        *("sim", "--lockstep", "--scene", "table", "--sensors", "camera", "--hands", "dex3"),
        *("--input", "zmq_manager", "--zmq-port", action_port),
        *("--camera-port", camera_port, "--zmq-out-port", state_port),
    )
    graph.wait_for_state("active")
    graph.wait_sim_time(1)

    def receive_state():
        return receive_message(graph, zmq_context, state_port, "g1_debug")

    assert "control_frequency" in receive_message(graph, zmq_context, state_port, "robot_config")
    frame = receive_message(graph, zmq_context, camera_port, "")
    image = np.asarray(Image.open(io.BytesIO(frame["images"]["ego_view"])))
    assert image.shape == (480, 640, 3)
    assert image.std(axis=(0, 1)).min() > 10  # not blank
    assert isinstance(frame["timestamps"]["ego_view"], float)
    state = receive_state()
    assert {name: len(state[name]) for name in STATE_FIELD_SIZES} == STATE_FIELD_SIZES

    token = np.float32([state["token_state"]]) + np.float32(0.001)  # almost the standing token, but distinct
    action = {
        "token_state": token,
        "frame_index": np.int64(0),
        "left_hand_joints": -FINGER_ANGLES,
        "right_hand_joints": FINGER_ANGLES,
    }

    def send_action():
        action_socket.send(pack("pose", action, version=4))

    def send_initial_pose():
        action_socket.send(pack_command(start=True, planner=False))
        send_action()

    action_socket.send(pack_command(start=True, planner=True))  # the key k; the key i follows
    graph.wait_until(lambda: graph.status.encoder_mode == "token", "the token mode", send_initial_pose)

    def has_applied_action():
        state = receive_state()
        return (
            np.allclose(state["token_state"], token[0], atol=1e-5)
            and np.allclose(state["right_hand_q"], FINGER_ANGLES[0], atol=0.1)
            and np.allclose(state["left_hand_q"], -FINGER_ANGLES[0], atol=0.1)
        )

    graph.wait_until(has_applied_action, "the token and the fingers", send_action)
    assert graph.status.state == "active"
    action_socket.send(pack_command(start=False, planner=False))  # the key k again
    assert graph.wait_for_state("damping").fault == "operator"
