"""The process of `sonic host`: a container that runs components for a controller in another process."""

from rclpy.node import Node

from sonic_ros.errors import CommandRejectedError
from sonic_ros.msg import Status
from sonic_ros.nodes.composition.remote_link import HostLink
from sonic_ros.nodes.composition.services import ContainerServices
from sonic_ros.nodes.composition.startup import create_container
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime, run_process
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.safety.state_machine import State
from sonic_ros.text import escape_text

_POLL_PERIOD = 0.1  # s between two checks for a stop or a load request, while no message arrives
_STATUS_TOPIC = "sonic/status"


class _ControllerStatus:
    """Follows the state of the controller that this host serves."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._subscription = PolledSubscription(node, Status, _STATUS_TOPIC, LATCHED_QOS)
        self._state = "in an unknown state"

    def require_idle(self) -> None:
        """Raise `CommandRejectedError` unless the controller is waiting, damping or absent."""
        status = self._subscription.take_latest_message()
        if status:
            self._state = status.state
        is_present = self._node.count_publishers(self._node.resolve_topic_name(_STATUS_TOPIC))
        if is_present and self._state not in (State.WAITING.value, State.DAMPING.value):
            raise CommandRejectedError(
                f"the controller is {self._state}; components can be loaded and unloaded only while it is waiting "
                "or damping"
            )


def main(runtime: Runtime) -> None:
    """Load the listed components, and serve the controller until a stop is requested."""
    container, specs = create_container(runtime, "host")
    bus = container.bus
    resources = container.resources
    link = HostLink(container.node, bus, container.mirror, model_fingerprint=resources.model_fingerprint)
    container.link = link
    for spec in specs:
        container.load_component(spec)
    if resources.is_policy_engine_open:
        print(f"Encoder and decoder: {resources.policy_engine.description}")
    print(f"Hosting: {', '.join(container.loaded_components)}")
    logger = container.node.get_logger()
    # The action is then missing, to which the controller's `networks` guard reacts.
    bus.on_inline_error = lambda description: logger.error(escape_text(description), throttle_duration_sec=5)
    container.connect()
    container.bus.check_connections()
    ContainerServices(container, _ControllerStatus(container.node).require_idle)
    runtime.start_executor(container.node)
    container.start_executors()
    runtime.enable_realtime_scheduling()
    logged_warnings: set[str] = set()
    while not runtime.stop_event.is_set():
        link.receive_messages(_POLL_PERIOD)
        container.context.call_queue.run_pending_calls()
        bus.call_hooks("on_idle")
        warnings = set(bus.warnings.values())
        for warning in warnings - logged_warnings:
            logger.warning(escape_text(warning))
        logged_warnings = warnings
    container.close()


if __name__ == "__main__":
    run_process(main)
