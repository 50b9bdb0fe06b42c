"""The cost of each streaming input: processing one message, and the rest of the tick without the networks."""

import pickle
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from geometry_msgs.msg import Quaternion

from benchmarks.common import format_percentiles, print_row
from sonic_ros.inputs.input_router import InputRouter
from sonic_ros.inputs.packed import pack
from sonic_ros.msg import Reference, Token
from sonic_ros.nodes.components.observation_builder.body_inputs import REFERENCE_SOURCE
from sonic_ros.nodes.gateway.parsers import read_reference
from sonic_ros.policy.family import create_rest_state
from sonic_ros.robot.joints import DEFAULT_POSE, NUM_JOINTS
from support.rig import create_pose_fields, create_stub_controller

WARM_UP_TICK_COUNT = 100
TICK_COUNT = 1000
FRAMES_PER_MESSAGE = 5  # a window that advances by one frame, as the PICO client sends it
HAND_FIELDS = {"left_hand_joints": np.zeros(7, "f4"), "right_hand_joints": np.zeros(7, "f4")}
PICO_FIELDS = HAND_FIELDS | {
    "vr_position": np.full(9, 0.1, "f4"),
    "vr_orientation": np.tile(np.float32([1, 0, 0, 0]), 3),
    "heading_increment": np.float32(0),
    "timestamp_monotonic": 0.0,
}


class InputPath(NamedTuple):
    create_message: Callable  # from a tick index to a serialised message
    create_handler: Callable  # from a controller to a function that processes such a message


def create_zmq_path(version, extra_fields):
    def create_message(tick_index):
        if version == 4:
            fields = {"token_state": np.zeros((1, 64), "f4")}
        else:
            fields = create_pose_fields(tick_index, FRAMES_PER_MESSAGE, version=version)
        return pack("", fields | extra_fields, version)

    def create_handler(controller):
        router = InputRouter(controller.commands, "zmq", stream_immediately=True)
        router.is_sender_local = True
        return lambda body: router.receive_zmq_message("pose", body)

    return InputPath(create_message, create_handler)


def create_reference_message(tick_index):
    """Return a `sonic/reference` message as the gateway process forwards it to the control loop."""
    message = Reference(
        first_frame=tick_index,
        joint_positions=np.tile(DEFAULT_POSE, FRAMES_PER_MESSAGE).tolist(),
        joint_velocities=[0.0] * NUM_JOINTS * FRAMES_PER_MESSAGE,
        root_orientations=[Quaternion()] * FRAMES_PER_MESSAGE,
    )
    return pickle.dumps(read_reference(message))


def create_reference_handler(controller):
    feed_frames = controller.builder.reference_manager.streams.feed_frames
    return lambda payload: feed_frames(REFERENCE_SOURCE, pickle.loads(payload))


INPUT_PATHS = {
    "ZMQ version 1": create_zmq_path(1, {}),
    "ZMQ version 2": create_zmq_path(2, {}),  # with joints, as the released model needs the wrists
    "ZMQ version 3, with hands and VR": create_zmq_path(3, PICO_FIELDS),
    "ZMQ version 4, with hands": create_zmq_path(4, HAND_FIELDS),
    "`sonic/reference`": InputPath(create_reference_message, create_reference_handler),
    "`sonic/external_token`": InputPath(
        lambda _: pickle.dumps(Token(values=[0.0] * 64)),
        lambda controller: lambda payload: controller.feed_token(pickle.loads(payload).values),
    ),
}


def measure_input_path(input_path, tick_count=TICK_COUNT, sleep_time=0.0):
    """Return two rows of durations in s: of processing each message, and of the following tick."""
    controller = create_stub_controller()
    state = create_rest_state()
    handle_message = input_path.create_handler(controller)
    messages = [input_path.create_message(index) for index in range(WARM_UP_TICK_COUNT + tick_count)]
    durations = []
    for message in messages:
        if sleep_time:
            time.sleep(sleep_time)
        start_time = time.perf_counter()
        handle_message(message)
        step_start_time = time.perf_counter()
        controller.step(state)
        durations.append((step_start_time - start_time, time.perf_counter() - step_start_time))
        assert controller.builder.reference_manager.arbiter.active_source != "none", "the message was dropped"
    return np.array(durations[WARM_UP_TICK_COUNT:]).T


def main():
    for name, input_path in INPUT_PATHS.items():
        message_durations, step_durations = measure_input_path(input_path)
        baseline = "upstream: 1.2 ms" if "version 3" in name else ""
        print_row(f"{name}: decoding and merging a message", format_percentiles(message_durations), baseline)
        print_row(f"{name}: the tick, excluding the networks", format_percentiles(step_durations))
    message_durations, _ = measure_input_path(
        create_zmq_path(3, PICO_FIELDS), tick_count=200, sleep_time=0.02
    )
    print_row(
        "ZMQ version 3: decoding and merging at 50 Hz, with cold caches",
        format_percentiles(message_durations),
        "upstream: 1.2 ms",
    )


if __name__ == "__main__":
    main()
