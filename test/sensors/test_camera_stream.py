"""The ZMQ camera stream knows whether anyone listens."""

import contextlib
import time

import zmq

from sonic_ros.sim.sensors.camera_stream import CameraStream
from support.graph import TIMEOUT
from support.stepping import find_free_port


def wait_for_subscriber_count(stream, expected_count):
    deadline = time.monotonic() + TIMEOUT
    while stream.count_subscribers() != expected_count:
        assert time.monotonic() < deadline, (
            f"{stream.count_subscribers()} subscribers; expected {expected_count}"
        )
        time.sleep(0.005)


def test_subscriber_count_follows_connections():
    port = find_free_port()
    with contextlib.closing(CameraStream("127.0.0.1", port)) as stream, zmq.Context() as context:
        assert stream.count_subscribers() == 0
        with context.socket(zmq.SUB) as first_socket, context.socket(zmq.SUB) as second_socket:
            for count, socket in enumerate((first_socket, second_socket), 1):
                socket.conflate = True  # as upstream's client
                socket.subscribe("")
                socket.connect(f"tcp://127.0.0.1:{port}")
                wait_for_subscriber_count(stream, count)
            first_socket.close(linger=0)
            wait_for_subscriber_count(stream, 1)
        wait_for_subscriber_count(stream, 0)
