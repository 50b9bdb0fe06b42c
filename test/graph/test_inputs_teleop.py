"""`sonic teleop` in a pseudo-terminal, and upstream's outputs, on one shared simulation."""

import os
import pty
import select
import signal
import subprocess
import sys

import msgpack
import psutil
import pytest
import zmq
from std_msgs.msg import ByteMultiArray

from sonic_ros.nodes.support.qos import LATCHED_QOS
from support.stepping import find_free_port


@pytest.fixture(scope="module")
def output_port():
    return find_free_port()


@pytest.fixture(scope="module")
def graph(launch_for_module, output_port):
    graph = launch_for_module(
        *("sim", "--lockstep", "--headless", "--model", "starter"),
        *("--output", "all", "--zmq-out-port", output_port),
        params={
            "operator.timeout": 1e6,
            "keyboard.momentum": 1e6,
        },  # simulated time may run faster than real time
    )
    graph.wait_for_state("active")
    return graph


def test_teleop_walks_robot_and_halts_on_exit(graph):
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "sonic_ros", "teleop", "--namespace", graph.namespace]
    environment = os.environ | {"TERM": "vt100", "LINES": "40", "COLUMNS": "110"}
    teleop_process = subprocess.Popen(
        command, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=environment
    )
    terminal_output = bytearray()

    def read_terminal():
        while select.select([master_fd], [], [], 0)[0]:
            terminal_output.extend(os.read(master_fd, 65536))

    def wait_until(condition, description):
        graph.wait_until(condition, description, read_terminal)

    try:
        wait_until(lambda: b"next clip" in terminal_output, "the key help")
        os.write(master_fd, b"\x1bOA\r")  # the up arrow, whose code contains the damping key; then Enter
        wait_until(
            lambda: b"slow_walk" in terminal_output and graph.status.motion == "planner", "the planner"
        )
        os.write(master_fd, b"10w")
        wait_until(lambda: graph.get_ground_truth().pose.pose.position.x > 0.5, "a walk")
        assert graph.status.source == "keyboard"
        teleop_process.send_signal(signal.SIGINT)
        wait_until(lambda: teleop_process.poll() == 0 and graph.status.source == "none", "the halt on exit")
    finally:
        teleop_process.kill()
        teleop_process.wait()
        os.close(master_fd)
        os.close(slave_fd)


def test_robot_config_is_identical_on_zmq_and_ros(graph, output_port):
    ros_messages = graph.collect_messages("WBCPolicy/robot_config", ByteMultiArray, LATCHED_QOS)
    with zmq.Context.instance().socket(zmq.SUB) as subscriber:
        subscriber.subscribe("robot_config")
        subscriber.connect(f"tcp://127.0.0.1:{output_port}")
        graph.wait_until(lambda: subscriber.poll(0) and ros_messages, "robot_config")
        robot_config = msgpack.unpackb(subscriber.recv().removeprefix(b"robot_config"))
    assert robot_config == msgpack.unpackb(b"".join(ros_messages[0].data))
    assert robot_config["is_using_encoder"]


def test_env_state_has_19_keys(graph):
    serialized_messages = graph.collect_messages("G1Env/env_state_act", ByteMultiArray, raw=True)
    graph.wait_until(lambda: serialized_messages, "env_state_act")
    unpacker = msgpack.Unpacker()
    unpacker.feed(serialized_messages[-1][16:])  # after the CDR header, the empty layout and the length
    assert len(unpacker.unpack()) == 19


def test_only_listening_socket_is_zmq_output_on_loopback(graph, output_port):
    def list_listening_addresses():
        return [
            connection.laddr
            for child in graph.get_children()
            for connection in child.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
        ]

    assert graph.wait_until(list_listening_addresses, "a listening socket") == [("127.0.0.1", output_port)]
