"""The gateway process. Its arguments are two inherited file descriptors: the connection and the sample stream."""

import contextlib
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import UInt64

from sonic_ros.nodes.gateway.action_proxy import ActionProxy
from sonic_ros.nodes.gateway.forwarding import ForwardedTopic
from sonic_ros.nodes.gateway.protocol import Batch, Sample, ServeAction, ServeBarrier, TopicSpec, send_batch
from sonic_ros.nodes.support.polled_subscription import PolledSubscription, SubscriptionWaitSet
from sonic_ros.nodes.support.qos import LATCHED_QOS

_HOUSEKEEPING_PERIOD = 0.1  # s between heartbeats, and between checks of the publishers' types
_SAMPLING_PERIOD = 0.01  # s
_NICE_VALUE = -10  # above other programs, below the control loop


class GatewayServer:
    """Subscribes as the parent process requests, and writes batches of samples to it."""

    def __init__(self, connection: Connection, stream: socket.socket) -> None:
        self._connection = connection
        self._stream = stream
        self._node_name, self._namespace = connection.recv()
        self._nodes: list[Node] = []
        self._topics: list[ForwardedTopic] = []
        self._requests: queue.SimpleQueue[TopicSpec | ServeBarrier] = queue.SimpleQueue()
        self._barrier_subscription: PolledSubscription | None = None
        self._barrier_number = 0
        self._wait_set: SubscriptionWaitSet | None = None
        self._wait_set_subscriptions: list[PolledSubscription] = []
        self._has_sensor_publisher = False
        self._failure: BaseException | None = None
        self._get_node(0)

    def _get_node(self, index: int) -> Node:
        """Return the node with this index. Each has its own context, and so its own DDS participant."""
        while len(self._nodes) <= index:
            context = rclpy.Context() if self._nodes else None
            rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
            name = f"{self._node_name}_{len(self._nodes)}" if self._nodes else self._node_name
            self._nodes.append(
                Node(
                    name,
                    namespace=self._namespace,
                    context=context,
                    enable_rosout=False,
                    start_parameter_services=False,
                )
            )
        return self._nodes[index]

    def _receive_requests(self) -> None:
        while True:
            request = self._connection.recv()
            if isinstance(request, TopicSpec | ServeBarrier):
                self._requests.put(request)
            elif isinstance(request, ServeAction):
                action_proxy = ActionProxy(self._get_node(0), request.name, self._connection)
            else:
                action_proxy.deliver_reply(request)

    def _update_subscriptions(self) -> list[tuple[int, Sample]]:
        """Apply new requests and follow the publishers' types. Returns an error for each type mismatch."""
        while not self._requests.empty():
            request = self._requests.get()
            if isinstance(request, TopicSpec):
                self._topics.append(ForwardedTopic(request, self._get_node))
            else:
                self._barrier_subscription = PolledSubscription(
                    self._get_node(0), UInt64, request.topic, LATCHED_QOS
                )
        errors = []
        subscriptions = [self._barrier_subscription] if self._barrier_subscription else []
        for index, topic in enumerate(self._topics):
            error_sample = topic.match_publishers() if len(topic.spec.message_types) > 1 else None
            if error_sample:
                errors.append((index, error_sample))
            if not topic.spec.sampled:
                subscriptions += topic.subscriptions.values()
        if subscriptions != self._wait_set_subscriptions:
            self._wait_set_subscriptions = subscriptions
            self._wait_set = SubscriptionWaitSet(*subscriptions)
        return errors

    def _wait_for_messages(self, deadline: float) -> None:
        timeout = max(0.0, deadline - time.monotonic())
        # A sensor topic without a publisher, such as a missing hand's, costs no wake-ups.
        if self._has_sensor_publisher:
            timeout = min(timeout, _SAMPLING_PERIOD)
        if self._wait_set:
            self._wait_set.wait_for_message(timeout)
        else:
            time.sleep(timeout)

    def _record_failure(self, failure: Any) -> None:
        self._failure = failure.exc_value

    def run(self) -> None:
        """Forward until the parent closes its sockets, which raises `EOFError` or `ConnectionError`."""
        threading.excepthook = self._record_failure
        threading.Thread(target=self._receive_requests, daemon=True).start()
        deadline = 0.0
        while self._failure is None:
            # The barrier is taken first, so that every earlier message is in this batch.
            barrier_message = (
                self._barrier_subscription.take_message() if self._barrier_subscription else None
            )
            self._barrier_number = barrier_message.data if barrier_message else self._barrier_number
            samples = [
                (index, sample) for index, topic in enumerate(self._topics) for sample in topic.take_samples()
            ]
            is_housekeeping_due = time.monotonic() >= deadline
            if is_housekeeping_due:
                deadline = time.monotonic() + _HOUSEKEEPING_PERIOD
                self._has_sensor_publisher = any(
                    topic.spec.sampled and self._get_node(0).count_publishers(topic.spec.topic)
                    for topic in self._topics
                )
                samples += self._update_subscriptions()
            if samples or barrier_message or is_housekeeping_due:
                send_batch(self._stream, Batch(samples, len(self._topics), self._barrier_number))
            self._wait_for_messages(deadline)
        raise self._failure

    def close(self) -> None:
        """Remove the subscriptions, so that publishers need not wait for the participant's lease to expire."""
        for node in self._nodes:
            for subscription in list(node.subscriptions):
                node.destroy_subscription(subscription)


def main() -> None:
    """Serve the parent process until it exits."""
    # The parent handles the stop signals, and needs its inputs until it has stopped.
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICE_VALUE)  # DDS's threads inherit it
    exit_code = 0
    server = None
    try:
        server = GatewayServer(Connection(int(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
        server.run()
    except (EOFError, ConnectionError):
        pass
    except Exception:
        traceback.print_exc()
        exit_code = 1
    try:
        if server:
            server.close()
    finally:
        os._exit(exit_code)  # threads that wait inside DDS must not keep the process alive


if __name__ == "__main__":
    main()
