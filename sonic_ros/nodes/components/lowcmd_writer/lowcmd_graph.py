"""Queries the ROS graph for the other users of `lowcmd`."""

from typing import Any

from rclpy.node import Node

from sonic_ros.launching.options import ANNOUNCEMENT_TOPIC, Options
from sonic_ros.parameters.overrides import ROBOT_WATCHDOG_NODE_NAME, WATCHDOG_NODE_NAME

# The node names that the graph reports for an endpoint that no ROS node owns, such as those of Unitree's SDK.
_NON_ROS_NODE_NAMES = ("_CREATED_BY_BARE_DDS_APP_", "_NODE_NAME_UNKNOWN_")
_GUID_PREFIX_SIZE = 12  # bytes of an endpoint's GID that identify its DDS participant


def _get_owner_keys(endpoint: Any) -> set[object]:
    """Return the endpoint's node and its participant. All non-ROS endpoints share one node name."""
    return {(endpoint.node_namespace, endpoint.node_name), bytes(endpoint.endpoint_gid[:_GUID_PREFIX_SIZE])}


def has_robot_subscriber(node: Node, options: Options) -> bool:
    """Return whether a subscriber of `lowcmd` also publishes `lowstate`, unlike a recorder or a watchdog."""
    lowstate_topic = node.resolve_topic_name(options.get_robot_topic("lowstate"))
    lowcmd_topic = node.resolve_topic_name(options.get_robot_topic("lowcmd"))
    state_publishers = node.get_publishers_info_by_topic(lowstate_topic)
    subscribers = node.get_subscriptions_info_by_topic(lowcmd_topic)
    robot_keys = {key for publisher in state_publishers for key in _get_owner_keys(publisher)}
    return any(robot_keys & _get_owner_keys(subscriber) for subscriber in subscribers)


def has_real_controller(node: Node) -> bool:
    """Return whether `node` has discovered a real robot's controller, in any namespace."""
    topics = [name for name, _ in node.get_topic_names_and_types() if name.endswith(f"/{ANNOUNCEMENT_TOPIC}")]
    return any(node.count_publishers(topic) for topic in topics)


def may_be_unitree_traffic(node: Node, options: Options) -> bool:
    """Return whether `lowcmd` has publishers besides `node` and the watchdogs, and all are outside ROS.

    Unitree's controller is such a publisher.
    """
    publishers = node.get_publishers_info_by_topic(node.resolve_topic_name(options.get_robot_topic("lowcmd")))
    own_node_names = (node.get_name(), WATCHDOG_NODE_NAME, ROBOT_WATCHDOG_NODE_NAME)
    own_nodes = {(node.get_namespace(), name) for name in own_node_names}
    other_node_names = {
        publisher.node_name
        for publisher in publishers
        if (publisher.node_namespace, publisher.node_name) not in own_nodes
    }
    return bool(other_node_names) and other_node_names.issubset(_NON_ROS_NODE_NAMES)
