"""A trained tracker follows `walk_turn` from external senders, through real sockets and DDS."""

import subprocess
import sys

import msgpack
import numpy as np
import pytest
import zmq
from geometry_msgs.msg import Quaternion
from rclpy.qos import QoSProfile

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.protocols import track_clip
from sonic_ros.inputs.packed import pack
from sonic_ros.motion.load import load_clips
from sonic_ros.msg import Reference, Tick, Token
from sonic_ros.robot.joints import NAMES, TO_HARDWARE, TO_POLICY
from sonic_ros.robot.serialization import LowState
from support.paths import get_data_path
from support.stepping import find_free_port, run_scripted_simulation, step_ticks, step_until

PADDING_FRAME_COUNT = 100  # of the first pose before the clip, and of the last pose after it
PREFILL_FRAME_COUNT = 70  # sent in advance: the policy's look-ahead, and a margin
# Publishes each line of its input, once the controller has subscribed to its two topics.
RELAY_SCRIPT = """
import sys, zmq
socket = zmq.Context().socket(zmq.XPUB)
socket.bind(f"tcp://127.0.0.1:{sys.argv[1]}")
socket.recv(), socket.recv()
for line in sys.stdin:
    socket.send(bytes.fromhex(line))
    print(flush=True)
"""


def read_measured_angles(record):
    lowstate = LowState()
    assert lowstate.deserialize(bytes(record.lowstate))
    return lowstate.state.q


@pytest.fixture
def relay_process():
    port = find_free_port()
    command = [sys.executable, "-c", RELAY_SCRIPT, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.port = port
        yield process
        process.kill()


def test_streams_and_tokens_track_like_clip_and_sender_exit_halts(launch, relay_process):
    model_directory = get_data_path("policies", "pair_general")
    clip = load_clips(get_data_path("motions", "sonic", "walk_turn"))[0]
    expected_rms = track_clip(Episode(Controller.load(model_directory, lockstep=True)), clip).joint_rms
    clip_indices = np.clip(np.arange(-PADDING_FRAME_COUNT, len(clip) + PADDING_FRAME_COUNT), 0, len(clip) - 1)
    joint_pos = clip.joint_pos[clip_indices]
    joint_vel = clip.joint_vel[clip_indices]
    root_quats = clip.body_quat[clip_indices, 0]
    output_port = find_free_port()
    graph = launch(
        *("sim", "--lockstep", "--headless", "--model", model_directory, "--input", "zmq"),
        *("--zmq-host", "127.0.0.1", "--zmq-port", relay_process.port, "--zmq-out-port", output_port),
    )
    records = graph.collect_messages("sonic/tick", Tick, QoSProfile(depth=2000))
    debug_subscriber = zmq.Context.instance().socket(zmq.SUB)
    debug_subscriber.conflate = True  # as in upstream's clients
    debug_subscriber.subscribe("g1_debug")
    debug_subscriber.connect(f"tcp://127.0.0.1:{output_port}")

    def send_zmq_frames(start_index, end_index):
        fields = {
            "joint_pos": joint_pos[start_index:end_index],
            "joint_vel": joint_vel[start_index:end_index],
            "body_quat_w": root_quats[start_index:end_index],
            "frame_index": np.arange(start_index, end_index),
        }
        print(pack("pose", fields).hex(), file=relay_process.stdin, flush=True)
        relay_process.stdout.readline()

    def send_ros_frames(start_index, end_index):
        quats = root_quats[start_index:end_index].tolist()
        message = Reference(
            first_frame=start_index,
            joint_names=[NAMES[joint_index] for joint_index in TO_POLICY],
            joint_positions=joint_pos[start_index:end_index].ravel().tolist(),
            joint_velocities=joint_vel[start_index:end_index].ravel().tolist(),
            root_orientations=[Quaternion(w=w, x=x, y=y, z=z) for w, x, y, z in quats],
        )
        graph.publish_message("sonic/reference", message)

    def stream_frames(send_frames, frame_count=None):
        send_frames(0, PREFILL_FRAME_COUNT)
        for frame_index in range(PREFILL_FRAME_COUNT, frame_count or len(clip_indices)):
            yield
            send_frames(frame_index, frame_index + 1)

    def stream_tokens(tokens):
        for token in tokens:
            graph.publish_message("sonic/external_token", Token(values=token))
            yield

    def check_tracking(robot, source, steps):
        """Run `steps`, compare the tracking error with the clip's, and return the records of `source`."""
        start_position = robot.position.copy()
        previous_record_count = len(records)
        yield from steps
        yield from step_ticks(100)
        graph.wait_until(lambda: records[-1].now >= robot.data.time - 0.1, "the records")
        assert records[-1].source == "none"
        source_records = [record for record in records[previous_record_count:] if record.source == source]
        clip_records = source_records[PADDING_FRAME_COUNT:][: len(clip)]
        errors = list(map(read_measured_angles, clip_records)) - clip.joint_pos[:, TO_HARDWARE]
        rms = np.sqrt(np.mean(errors**2))
        distance = np.linalg.norm(robot.position[:2] - start_position[:2])
        print(f"{source}: {rms:.4f} rad, {distance:.2f} m; from the file {expected_rms:.4f} rad")
        assert abs(rms - expected_rms) < 0.02
        assert distance > 2.5
        return source_records

    def check_halt_on_sender_exit(robot):
        yield from stream_frames(send_zmq_frames, PADDING_FRAME_COUNT + 270)
        assert robot.compute_velocity()[0] > 0.2
        relay_process.kill()
        yield from step_ticks(250)
        assert robot.position[2] > 0.7
        assert np.abs(robot.compute_velocity()).max() < 0.1
        graph.wait_until(lambda: (graph.status.state, graph.status.source) == ("active", "none"), "the halt")

    def check_debug_output():
        graph.wait_until(lambda: debug_subscriber.poll(0), "g1_debug")
        debug_message = msgpack.unpackb(debug_subscriber.recv().removeprefix(b"g1_debug"))
        assert len(debug_message) == 31
        assert debug_message["index"] > 50
        assert debug_message["body_torso_quat"] != [1, 0, 0, 0]

    def run_script(robot):
        yield from step_until(lambda: graph.status.state == "active")
        yield from step_ticks(50)
        yield from check_tracking(robot, "zmq", stream_frames(send_zmq_frames))
        reference_records = yield from check_tracking(robot, "reference", stream_frames(send_ros_frames))
        tokens = [record.token for record in reference_records]
        token_records = yield from check_tracking(robot, "external_token", stream_tokens(tokens))
        assert len(token_records) > len(clip)
        assert not any(record.encoder_ran for record in token_records)
        yield from check_halt_on_sender_exit(robot)
        check_debug_output()

    with debug_subscriber:
        run_scripted_simulation(graph, run_script)
