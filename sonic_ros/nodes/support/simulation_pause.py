"""The topic by which the built-in simulator tells its controller that it is paused."""

from rclpy.node import Node
from std_msgs.msg import Bool

from sonic_ros.launching.remappings import PAUSE_TOPIC
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import LATCHED_QOS


class PauseSubscription(PolledSubscription):
    """Tracks whether the simulation is paused. Create it only if `Options.has_builtin_simulator`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, Bool, PAUSE_TOPIC, LATCHED_QOS)
        self._is_paused = False

    def poll_is_paused(self) -> bool:
        """Take the pending message, and return whether the simulation is paused."""
        message = self.take_message()
        if message:
            self._is_paused = message.data
        return self._is_paused
