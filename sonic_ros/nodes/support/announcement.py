"""The topic by which a simulation detects a real robot's controller in its namespace."""

import socket

from rclpy.node import Node
from std_msgs.msg import String

from sonic_ros.launching.options import ANNOUNCEMENT_TOPIC, Options
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.parameters.remapping import expand_name


def get_announcement_topic(namespace: str) -> str:
    """Return the fully qualified topic for `namespace`."""
    return expand_name(ANNOUNCEMENT_TOPIC, "", namespace)


def announce_real_controller(node: Node, options: Options) -> None:
    """Publish this host's name in each namespace that commands the controller, latched while `node` exists."""
    message = String(data=socket.gethostname().encode(errors="replace").decode())
    for namespace in options.command_namespaces or [options.absolute_namespace]:
        node.create_publisher(String, get_announcement_topic(namespace), LATCHED_QOS).publish(message)
