"""A simulation's child process that listens for a real controller's announcement, and publishes nothing.

Its standard input is a socket. It writes JSON lines there: null once discovery has found nothing, and the host name
and namespace when it finds a controller. It exits when that socket closes.
"""

import contextlib
import json
import os
import select
import socket
import sys
import time
from collections.abc import Iterator

import rclpy
from rclpy.context import Context
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from sonic_ros.launching import dds
from sonic_ros.launching.options import LISTENER_NAMESPACES_VARIABLE
from sonic_ros.nodes.support.announcement import get_announcement_topic
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import DISCOVERY_TIME, LATCHED_QOS

_HOST_NAME_TIMEOUT = 2.0  # s from the discovery of the publisher to its message
_POLL_PERIOD = 0.1  # s
_MAX_HOST_NAME_LENGTH = 255


@contextlib.contextmanager
def _open_listener_node(namespace: str) -> Iterator[Node]:
    """Create a DDS participant with one node that has no publisher and no service."""
    context = Context()
    arguments = ["", "--ros-args", "--disable-external-lib-logs"]
    rclpy.init(args=arguments, context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node(
        "_sonic_listener",
        namespace=namespace.rstrip("/"),
        context=context,
        enable_rosout=False,
        start_parameter_services=False,
        parameter_overrides=[Parameter("start_type_description_service", value=False)],
    )
    for publisher in list(node.publishers):  # rclpy always creates one for /parameter_events
        node.destroy_publisher(publisher)
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown(context=context)


def _send_report(connection: socket.socket, report: dict[str, str] | None) -> None:
    connection.sendall(json.dumps(report).encode() + b"\n")


def _listen_for_controller(
    node: Node, namespaces: list[str], connection: socket.socket, addresses: dict[str, str]
) -> bool:
    """Report to `connection`. Return True if the interfaces no longer have `addresses`, and False when done."""
    subscriptions = {
        namespace: PolledSubscription(node, String, get_announcement_topic(namespace), LATCHED_QOS)
        for namespace in namespaces
    }
    discovery_deadline: float | None = time.monotonic() + DISCOVERY_TIME
    while not select.select([connection], [], [], _POLL_PERIOD)[0]:
        for namespace, subscription in subscriptions.items():
            if node.count_publishers(subscription.subscription.topic_name):
                subscription.wait_for_message(_HOST_NAME_TIMEOUT)
                message = subscription.take_message()
                host = message.data[:_MAX_HOST_NAME_LENGTH] if message else "(name unknown)"
                _send_report(connection, {"host": host, "namespace": namespace})
                return False
        if discovery_deadline is not None and time.monotonic() >= discovery_deadline:
            _send_report(connection, None)
            discovery_deadline = None
        if dds.get_active_addresses() != addresses:
            return True
    return False


def main() -> None:
    """Listen in the namespaces that command the simulation, and restart whenever the network interfaces change."""
    namespaces = os.environ[LISTENER_NAMESPACES_VARIABLE].split()
    addresses = dds.get_active_addresses()
    with socket.socket(fileno=0) as connection, contextlib.suppress(ConnectionError):
        with _open_listener_node(namespaces[0]) as node:
            have_interfaces_changed = _listen_for_controller(node, namespaces, connection, addresses)
        if have_interfaces_changed:
            # Fast DDS enumerates the interfaces once per process, and the robot's cable may be plugged in later.
            os.execv(sys.executable, sys.orig_argv)


if __name__ == "__main__":
    main()
