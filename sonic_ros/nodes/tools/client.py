"""The ROS client for `sonic status`, `prepare`, `start`, `halt`, `resume`, `damp`, `reset` and `play`."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from sonic_ros.errors import CheckError, CommandRejectedError, create_namespace_error
from sonic_ros.msg import Status
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.safety.state_machine import State
from sonic_ros.srv import Prepare
from sonic_ros.text import escape_text

_STATUS_TOPIC = "sonic/status"
_POLL_PERIOD = 0.01  # s
_RESEND_PERIOD = 0.25  # s
_PREPARE_TIMEOUT = 300.0  # s; exceeds the maximum robot.release_attempts plus the maximum ramp time


class ControllerClient:
    """A node that operates the controller. `connect_client` creates one.

    Attributes:
        node: The node, in the controller's namespace.
        timeout: Seconds to wait for discovery, and again for a response.
        status: The latest `sonic/status` message, once `receive_status` has returned.
    """

    def __init__(self, node: Node, timeout: float) -> None:
        self.node = node
        self.timeout = timeout
        self.status: Any = None
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)

    def wait_until(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        """Run callbacks until `condition()` is true. Return False if `timeout` seconds pass first."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                return False
            self._executor.spin_once(timeout_sec=_POLL_PERIOD)
        return True

    def wait_for_discovery(self, condition: Callable[[], object], name: str) -> None:
        """Wait for `condition()`, which tests the topic, service or action `name`, or raise `CheckError`."""
        if self.wait_until(condition, self.timeout):
            return
        namespace = self.node.get_namespace()
        other_namespaces = {
            topic.removesuffix(f"/{_STATUS_TOPIC}") or "/"
            for topic, _ in self.node.get_topic_names_and_types()
            if topic.endswith(f"/{_STATUS_TOPIC}") and self.node.count_publishers(topic)
        } - {namespace}
        hint = (
            "Start `sonic sim` or `sonic real`, and use the same --namespace, --interface and ROS_DOMAIN_ID."
        )
        if other_namespaces:
            hint = f"Set --namespace; there is a controller in: {', '.join(sorted(other_namespaces))}."
        raise CheckError(
            f"No controller answered on {name} in the namespace {namespace} within {self.timeout:g} s. {hint}"
        )

    def receive_status(self) -> Any:
        """Subscribe to `sonic/status` and return the first message.

        DDS announces readers in order, so its arrival also shows that the controller can respond to each service
        or action client that was created before this call.
        """
        self.node.create_subscription(Status, _STATUS_TOPIC, self._store_status, LATCHED_QOS)
        self.wait_for_discovery(lambda: self.status, _STATUS_TOPIC)
        return self.status

    def _store_status(self, status: Any) -> None:
        self.status = status

    def create_timeout_error(self, name: str) -> CheckError:
        """Return the error for a request to the service or action `name` that received no response."""
        return CheckError(
            f"The controller did not respond to {name}, which may or may not have taken effect. "
            "Check the robot, and run `sonic status`."
        )

    def _check_response(self, name: str, response: Any) -> None:
        if not response.success:
            raise CommandRejectedError(f"{name} was rejected: {escape_text(response.message)}")

    def _call_service_once(self, name: str, service_type: Any, request: Any, timeout: float) -> None:
        client = self.node.create_client(service_type, name)
        self.wait_for_discovery(client.service_is_ready, name)
        self.receive_status()
        future = client.call_async(request)
        self.wait_until(lambda: future.done() or not client.service_is_ready(), timeout)
        if not future.done():
            raise self.create_timeout_error(name)
        self._check_response(name, future.result())

    def call_trigger(self, name: str) -> None:
        """Call a Trigger service exactly once, and raise `CommandRejectedError` if the request is rejected."""
        self._call_service_once(name, Trigger, Trigger.Request(), self.timeout)

    def call_trigger_with_retry(self, name: str) -> None:
        """Call an idempotent Trigger service as early as possible, and repeatedly until it responds.

        Discovery is not symmetric: the first request or its response can be lost.
        """
        client = self.node.create_client(Trigger, name)
        self.wait_for_discovery(client.service_is_ready, name)
        deadline = time.monotonic() + self.timeout
        futures = []
        while time.monotonic() < deadline:
            futures.append(client.call_async(Trigger.Request()))
            if self.wait_until(lambda: any(future.done() for future in futures), _RESEND_PERIOD):
                self._check_response(name, next(future.result() for future in futures if future.done()))
                return
        raise self.create_timeout_error(name)

    def request_prepare(self) -> None:
        """Call `sonic/prepare` with `supported: true`. The user must have confirmed that."""
        self._call_service_once("sonic/prepare", Prepare, Prepare.Request(supported=True), _PREPARE_TIMEOUT)

    def wait_for_state(self, expected_state: State) -> None:
        """Wait until the life cycle reaches `expected_state` or a later state; raise `CheckError` if it does not."""
        states = [state.public_name for state in State]
        earlier_states = states[: states.index(expected_state.value)]
        self.wait_until(
            lambda: self.status.state not in earlier_states or not self.node.count_publishers(_STATUS_TOPIC),
            _PREPARE_TIMEOUT if expected_state is State.READY else self.timeout,
        )
        if self.status.state in (*earlier_states, State.DAMPING.value):
            cause = self.status.cause or "the controller stopped reporting progress"
            raise CheckError(
                escape_text(f"The state is {self.status.state}, not {expected_state.value}: {cause}")
            )


@contextlib.contextmanager
def connect_client(namespace: str, timeout: float) -> Iterator[ControllerClient]:
    """Create a client for the controller in `namespace`, with `timeout` in seconds."""
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(context.shutdown)
        try:
            node = Node(
                f"_sonic_client_{os.getpid()}",
                namespace=namespace.rstrip("/"),
                context=context,
                enable_rosout=False,
                start_parameter_services=False,
            )
        except (InvalidNamespaceException, TypeError):  # TypeError: not UTF-8
            raise create_namespace_error(namespace) from None
        cleanup.callback(node.destroy_node)
        yield ControllerClient(node, timeout)
