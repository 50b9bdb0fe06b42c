"""The inputs' interfaces to sockets, subprocesses, ROS topics and the command line."""

import time

import numpy as np
import pytest
import rclpy
import zmq

from sonic_ros.cli.main import main
from sonic_ros.inputs.clip_loader import load_clip_in_subprocess
from sonic_ros.inputs.packed import pack
from sonic_ros.inputs.zmq_sockets import ZmqSockets
from sonic_ros.launching.options import Options
from sonic_ros.motion.load import load_clips
from sonic_ros.nodes.components.observation_builder.commands import CommandInputs
from sonic_ros.nodes.components.observation_builder.hands import HandTopics
from sonic_ros.nodes.support.call_queue import CallQueue
from support.graph import TIMEOUT
from support.rig import create_pose_fields


def test_stop_arrives_despite_pose_queue_overflow(make_stub_rig):
    rig = make_stub_rig()
    with zmq.Context.instance().socket(zmq.XPUB) as publisher:
        publisher.linger = 0
        publisher.sndhwm = 0
        publisher.rcvtimeo = round(TIMEOUT * 1000)
        port = publisher.bind_to_random_port("tcp://127.0.0.1")
        sockets = ZmqSockets(rig.input_router, "127.0.0.1", port, "pose", conflate=False)
        assert {publisher.recv()[1:] for _ in range(2)} == {b"pose", b"command"}
        for frame_index in range(1000):
            publisher.send(pack("pose", create_pose_fields(frame_index, 1)))
        publisher.send(pack("command", {"stop": True}))
        deadline = time.monotonic() + TIMEOUT
        while not (rig.is_damping and rig.input_router.drop_counts["zmq pose"]):
            assert time.monotonic() < deadline
            time.sleep(0.02)
            sockets.poll()
        sockets.close()


def test_clip_from_subprocess_equals_directly_loaded_clip():
    actual_clip = load_clip_in_subprocess("wave", None)
    expected_clip = load_clips("wave")[0]
    for name, expected_value in vars(expected_clip).items():
        np.testing.assert_array_equal(getattr(actual_clip, name), expected_value, err_msg=name)


@pytest.mark.parametrize(
    ("option_values", "expected_topics"),
    [
        ({}, {"/dex3/left/cmd", "/dex3/right/cmd", "/sonic/target/hands"}),
        ({"hands": "none"}, {"/sonic/target/hands"}),
        ({"dry_run": True}, set()),
    ],
)
def test_hand_topics_of_real_robot_depend_on_options(make_stub_rig, option_values, expected_topics):
    controller = make_stub_rig().controller
    context = rclpy.Context()
    rclpy.init(context=context)
    node = rclpy.create_node("hands", context=context)
    try:
        options = Options(command="real", **option_values)
        command_inputs = CommandInputs(node, controller.settings, controller.commands, CallQueue())
        hand_topics = HandTopics(node, options, controller.commands, command_inputs)
        published_topics = {publisher.topic_name for publisher in node.publishers}
        assert published_topics - {"/parameter_events"} == expected_topics
        controller.builder.hand_controller.set_target(0, np.zeros(7))
        hand_topics.publish_commands(controller.builder.command_state)
    finally:
        node.destroy_node()
        rclpy.shutdown(context=context)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("sim --input pico", "expected one of: keyboard, gamepad"),
        ("sim --zmq-port 70000", "expected a port from 1 to 65535"),
        ("sim --hands inspire", "expected one of: auto, dex3, none"),
        ("teleop", "needs a terminal"),
        ("view wave --viewer window", "no display"),
        ("view nowhere", "nowhere"),
    ],
)
def test_invalid_arguments_exit_with_error_message(capsys, arguments, expected_message):
    assert main(arguments.split()) == 2
    assert expected_message in capsys.readouterr().err
