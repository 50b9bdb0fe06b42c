"""Detects another robot on the simulator's topics."""

import time

from unitree_hg.msg import LowState

from sonic_ros.errors import CheckError
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import DISCOVERY_TIME, make_best_effort_qos


class RobotProbe:
    """Listens to `lowstate`, from its construction until `require_no_robot` returns.

    Attributes:
        node: The `simulator` node, which exists before the simulator so that discovery starts early.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.node = runtime.create_node("simulator")
        self._deadline = time.monotonic() + DISCOVERY_TIME
        self._subscription = PolledSubscription(
            self.node, LowState, runtime.options.get_robot_topic("lowstate"), make_best_effort_qos(), raw=True
        )

    def require_no_robot(self) -> None:
        """Wait for the rest of the discovery time.

        Raises:
            CheckError: Another process publishes the robot's state.
        """
        if self._subscription.wait_for_message(self._deadline - time.monotonic()):
            raise CheckError(
                f"Not starting: another robot or simulator publishes {self._subscription.subscription.topic_name}. "
                "Stop it, or give this one its own namespace with namespace:=NAME. To control that simulator instead, "
                "use external_simulator:=true (--external-simulator)."
            )
        self._subscription.close()
