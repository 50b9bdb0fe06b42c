"""In the control loop's process: starts a gateway, and reads what it forwards without blocking."""

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from std_msgs.msg import UInt64

from sonic_ros.errors import CheckError
from sonic_ros.nodes.gateway.protocol import (
    BUFFER_BYTES,
    BatchReceiver,
    Sample,
    ServeBarrier,
    TopicSpec,
    select_newest_samples,
)
from sonic_ros.nodes.support.qos import LATCHED_QOS

# The stage topics have their own gateway, so that a large command cannot delay a remote policy's action.
INPUT_GATEWAY = "input_gateway"
STAGE_GATEWAY = "stage_gateway"
_STARTUP_TIMEOUT = 120.0  # s
_BARRIER_TIMEOUT = 5.0  # s
_EXIT_TIMEOUT = 1.0  # s
_QUEUE_LENGTH = 256  # samples that are kept for each topic until they are taken
_WAIT_POLL_PERIOD = 0.005  # s


class Gateway:
    """One gateway process. Get it with `get_gateway`. Only the control loop may call `poll` and `wait_until`.

    Attributes:
        notice: The reason why the latest message was dropped. The owner shows and clears it.
    """

    def __init__(self, node: Node, name: str) -> None:
        self.name = name
        self.notice = ""
        self._node = node
        self._connection, child_connection = multiprocessing.Pipe()
        self._stream, child_stream = socket.socketpair()
        child_stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES // 2)  # Linux doubles it
        with child_connection, child_stream:
            file_descriptors = (child_connection.fileno(), child_stream.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-m", __package__, *map(str, file_descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=file_descriptors,
            )
        self._receiver = BatchReceiver(self._stream)
        self._send_lock = threading.Lock()
        self._queues: list[tuple[str, deque[Sample]]] = []
        self._topic_count = 0
        self._has_exited = False
        self._last_receive_time = time.monotonic()
        self._barrier_publisher: Any = None
        self._barrier_message = UInt64()
        self._acknowledged_barrier = 0
        self.send_request((name, node.get_namespace()))

    def send_request(self, request: object) -> None:
        """Send one of the protocol's requests. It may block, so the running control loop must not call it."""
        with self._send_lock, contextlib.suppress(OSError):  # `poll` detects the exit
            self._connection.send(request)

    def receive_goal_event(self) -> Any:
        """Block until a goal or a cancellation arrives, and return it. Returns None if the gateway has exited."""
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return None

    def subscribe(self, spec: TopicSpec, resolved_name: str) -> deque[Sample]:
        """Return the queue to which `poll` appends the samples of `resolved_name`. Notices name `spec.topic`."""
        samples: deque[Sample] = deque(maxlen=_QUEUE_LENGTH)
        self._queues.append((spec.topic, samples))
        self.send_request(dataclasses.replace(spec, topic=resolved_name))
        return samples

    def poll(self) -> None:
        """Move the received samples to the topics' queues."""
        try:
            batches = self._receiver.receive_batches()
        except (EOFError, ConnectionError):
            self._has_exited = True
            return
        for batch in batches:
            self._last_receive_time = time.monotonic()
            self._topic_count = batch.topic_count
            self._acknowledged_barrier = batch.barrier
            for index, sample in batch.samples:
                topic, samples = self._queues[index]
                if sample.sender:
                    samples.append(sample)
                if sample.error:
                    self.notice = f"{topic}: {sample.error}"

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Poll until `condition` holds, for at most `timeout` seconds. Returns whether it holds."""
        deadline = time.monotonic() + timeout
        self.poll()
        while not condition():
            remaining_time = deadline - time.monotonic()
            if remaining_time <= 0:
                return False
            if self._has_exited:
                time.sleep(min(remaining_time, _WAIT_POLL_PERIOD))
            else:
                select.select([self._stream], [], [], remaining_time)
                self.poll()
        return True

    def wait_until_subscribed(self) -> None:
        """Block until every requested subscription exists. Raises `CheckError` if the gateway fails to start."""
        self.wait_until(lambda: self._has_exited or self._topic_count == len(self._queues), _STARTUP_TIMEOUT)
        if self._topic_count < len(self._queues):
            raise CheckError(f"The {self.name} process did not start; its error, if any, is above.")

    def enable_barrier(self) -> None:
        """Make `synchronize` available, for lockstep."""
        topic = f"sonic/_{self.name}_{os.getpid()}"  # the underscore hides it from `ros2 topic list`
        self._barrier_publisher = self._node.create_publisher(UInt64, topic, LATCHED_QOS)
        self.send_request(ServeBarrier(self._barrier_publisher.topic_name))

    def synchronize(self) -> None:
        """Wait for every message that was published before this call, so that a lockstep run is repeatable.

        The barrier goes through DDS, and so arrives behind the messages that are still in the gateway's UDP socket.
        """
        if self._acknowledged_barrier < self._barrier_message.data:
            return  # the last barrier timed out, and the gateway has not recovered
        self._barrier_message.data += 1
        self._barrier_publisher.publish(self._barrier_message)
        self.wait_until(
            lambda: self._has_exited or self._acknowledged_barrier == self._barrier_message.data,
            _BARRIER_TIMEOUT,
        )

    def get_failure(self, timeout: float) -> str:
        """Describe why nothing is forwarded, or return "". `timeout` is the longest gap between batches, s."""
        if self._has_exited:
            return f"the {self.name} process has exited"
        if time.monotonic() - self._last_receive_time > timeout:
            return f"the {self.name} process has not responded for {timeout:g} s"
        return ""

    def close(self) -> None:
        """End the gateway process. It also exits when this process does."""
        self._stream.close()  # it then removes its subscriptions from the graph
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT)
        self._process.kill()
        self._process.wait()


_gateways: dict[tuple[Any, str], Gateway] = {}


def get_gateway(node: Node, name: str = INPUT_GATEWAY) -> Gateway:
    """Return the gateway with this name that the nodes of one context share. The first call starts it."""
    key = (node.context, name)
    if key not in _gateways:
        _gateways[key] = Gateway(node, name)
        node.context.on_shutdown(_gateways[key].close)
    return _gateways[key]


def close_gateway(node: Node, name: str) -> None:
    """End the gateway with this name, if the node's context has one."""
    gateway = _gateways.pop((node.context, name), None)
    if gateway:
        gateway.close()


def list_gateways(node: Node) -> list[Gateway]:
    """Return the gateways that were started for the node's context."""
    return [gateway for (context, _), gateway in _gateways.items() if context is node.context]


class BoundedSubscription:
    """A subscription through a gateway. It has messages only while the control loop polls that gateway.

    The namespace and the remappings of `node` apply to the topic.
    """

    def __init__(self, node: Node, spec: TopicSpec, gateway_name: str = INPUT_GATEWAY) -> None:
        self.spec = spec
        self.gateway = get_gateway(node, gateway_name)
        self._samples = self.gateway.subscribe(spec, node.resolve_topic_name(spec.topic))

    @property
    def has_samples(self) -> bool:
        """Whether a sample is queued."""
        return bool(self._samples)

    def take_samples(self) -> Sequence[Sample]:
        """Take each publisher's newest samples, oldest first. Those that were dropped have an `error`."""
        if not self._samples:
            return ()
        return select_newest_samples([self._samples.popleft() for _ in range(len(self._samples))], self.spec)

    def take_messages(self) -> list[Any]:
        """Take the valid messages, oldest first."""
        return [pickle.loads(sample.payload) for sample in self.take_samples() if not sample.error]

    def wait_for_message(self, timeout: float) -> bool:
        """Return True once a sample is queued, or False after `timeout` seconds. Not for the control loop."""
        deadline = time.monotonic() + timeout
        while not self._samples and time.monotonic() < deadline:
            time.sleep(_WAIT_POLL_PERIOD)
        return self.has_samples
