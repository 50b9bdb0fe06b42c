"""The sockets to which upstream's clients send. They connect, as upstream's do, and are read without blocking."""

import math
import time

import zmq
from zmq.utils.monitor import recv_monitor_message

from sonic_ros.errors import InputError
from sonic_ros.inputs.input_router import InputRouter
from sonic_ros.inputs.packed import MAX_MESSAGE_BYTES
from sonic_ros.inputs.queue_limits import select_newest_messages

_QUEUE_DEPTH = 64  # messages that a socket holds, and that are read from it per poll
# libzmq's limit. It exceeds MAX_MESSAGE_BYTES so that a slightly oversized message keeps its connection.
MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 64 * 1024
_RETRY_EVENT_TIMEOUT = 0.015  # s; libzmq reports a retry microseconds after the disconnection


class _Subscriber:
    """A SUB socket for one topic, with a limit on message size.

    libzmq enforces the limit by closing the connection, and then does not reconnect. It does retry when the
    publisher closed the connection, so the absence of a retry distinguishes the two.

    Attributes:
        sender: Identifies the publisher. It changes when the publisher closes the connection.
    """

    def __init__(
        self, context: "zmq.Context[zmq.Socket[bytes]]", endpoint: str, topic: str, conflate: bool
    ) -> None:
        self.sender = 0
        self._endpoint = endpoint
        self._topic_length = len(topic.encode())
        self._socket = context.socket(zmq.SUB)
        self._socket.linger = 0
        self._socket.rcvhwm = _QUEUE_DEPTH
        self._socket.maxmsgsize = MAX_FRAME_BYTES
        self._socket.conflate = conflate
        self._socket.subscribe(topic)
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)
        self._disconnected_at = math.inf
        self._has_publisher_closed = False
        self._socket.connect(endpoint)

    def _has_events(self) -> bool:
        return bool(int(self._monitor.getsockopt(zmq.EVENTS)) & zmq.POLLIN)

    def receive_bodies(self) -> tuple[int, list[memoryview]]:
        """Return the sender and its queued messages, without the topic."""
        while self._has_events():
            if recv_monitor_message(self._monitor)["event"] == zmq.EVENT_DISCONNECTED:
                self._disconnected_at = time.monotonic()
            elif self._disconnected_at < math.inf:
                self._disconnected_at = math.inf
                self._has_publisher_closed = True
        bodies: list[memoryview] = []
        while len(bodies) < _QUEUE_DEPTH and self._socket.getsockopt(zmq.EVENTS):
            bodies.append(self._socket.recv(zmq.NOBLOCK, copy=False).buffer[self._topic_length :])
        sender = self.sender
        # What is still queued came from the previous publisher, and must not count as a new request.
        if self._has_publisher_closed and len(bodies) < _QUEUE_DEPTH:
            self._has_publisher_closed = False
            self.sender += 1
        return sender, bodies

    def reconnect_if_dropped(self) -> bool:
        """Reconnect if libzmq has closed the connection permanently, and return whether it had."""
        if time.monotonic() - self._disconnected_at < _RETRY_EVENT_TIMEOUT or self._has_events():
            return False
        self._disconnected_at = math.inf
        self._socket.disconnect(self._endpoint)
        self._socket.connect(self._endpoint)
        return True


class ZmqSockets:
    """One subscriber per topic, whose messages are passed to an `InputRouter`.

    Args:
        router: Receives the messages.
        host: The publisher's host name or address.
        port: The publisher's TCP port.
        pose_topic: The name under which the `pose` topic is published.
        conflate: Keep only the newest queued pose.

    Raises:
        InputError: `host` is invalid.
    """

    def __init__(self, router: InputRouter, host: str, port: int, pose_topic: str, *, conflate: bool) -> None:
        self._router = router
        self._context = zmq.Context()
        router.is_sender_local = host == "localhost" or host.startswith("127.")
        # With separate sockets, queued poses cannot displace a stop. Commands are read first.
        topic_prefixes = {"command": "command", "planner": "planner", "pose": pose_topic}
        try:
            self._subscribers = {
                topic: _Subscriber(
                    self._context, f"tcp://{host}:{port}", prefix, conflate and topic == "pose"
                )
                for topic, prefix in topic_prefixes.items()
                if topic != "planner" or router.zmq_manager
            }
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"zmq_host is {host!r}: {error}. Specify a host name or an address.") from None

    def poll(self) -> list[str]:
        """Pass the queued messages to the router, and return the topics that had any."""
        router = self._router
        received_topics = []
        for topic, subscriber in self._subscribers.items():
            sender, bodies = subscriber.receive_bodies()
            if bodies:
                received_topics.append(topic)
                selected_bodies = (
                    bodies if topic == "command" else select_newest_messages(bodies, MAX_MESSAGE_BYTES)
                )
                if len(selected_bodies) < len(bodies):
                    router.report_overflow(topic, len(bodies) - len(selected_bodies))
                for body in selected_bodies:
                    router.receive_zmq_message(topic, body, sender=sender)
            if subscriber.reconnect_if_dropped():
                router.report_drop(
                    f"zmq {topic}",
                    f"a message was too large, or was not ZMQ's protocol; the limit is {MAX_MESSAGE_BYTES} bytes. "
                    "Messages are lost until the socket has reconnected",
                )
        return received_topics

    def close(self) -> None:
        """Close all sockets."""
        self._context.destroy(linger=0)
