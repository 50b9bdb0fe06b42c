"""Simulated time for all nodes of a process, from one subscription."""

import contextlib

from rclpy.exceptions import InvalidHandle
from rclpy.node import Node
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos

_WAIT_TIMEOUT = 1.0  # s


class SharedClock:
    """Sets the ROS clock of each attached node from /clock.

    With `use_sim_time`, rclpy subscribes once per node, and each message then costs one executor iteration per node
    while the control loop waits for the GIL.

    Args:
        node: Owns the subscription, and must exist until the process exits.
    """

    def __init__(self, node: Node) -> None:
        self._nodes: list[Node] = []
        self.attach_node(node)
        self._subscription = PolledSubscription(node, Clock, "/clock", make_best_effort_qos())

    def attach_node(self, node: Node) -> None:
        """Replace the subscription of the time source of `node`, which is the first that a node creates."""
        subscription = next(iter(node.subscriptions), None)
        if subscription and subscription.msg_type is Clock and node.get_clock().ros_time_is_active:
            node.destroy_subscription(subscription)
            self._nodes = [*self._nodes, node]

    def detach_node(self, node: Node) -> None:
        """Stop setting the clock of `node`."""
        self._nodes = [other_node for other_node in self._nodes if other_node is not node]

    def run(self) -> None:
        """Apply each message until the subscription's node is destroyed."""
        with contextlib.suppress(InvalidHandle):
            while True:
                with self._subscription.handle:  # defers its destruction, which would crash the wait
                    self._subscription.wait_for_message(_WAIT_TIMEOUT)
                    message = self._subscription.take_message()
                if message:
                    current_time = Time.from_msg(message.clock)
                    for node in self._nodes:
                        node.get_clock().set_ros_time_override(current_time)
