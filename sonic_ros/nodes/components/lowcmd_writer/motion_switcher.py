"""The client of Unitree's motion switcher, which makes the robot's built-in controller release the motors."""

import json
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from unitree_api.msg import Request, Response

from sonic_ros.errors import CommandRejectedError
from sonic_ros.launching.options import Options
from sonic_ros.nodes.gateway.client import BoundedSubscription
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.nodes.support.motion_switcher import CHECK_MODE_API_ID, RELEASE_MODE_API_ID, get_switcher_topic
from sonic_ros.nodes.support.qos import QUEUED_QOS

_RESPONSE_TIMEOUT = 5.0  # s, as in Unitree's G1 example and in unitree_ros2's client
_RETRY_INTERVAL = 1.0  # s between two release requests
_POLL_PERIOD = 0.02  # s between two checks for cancellation


class ReleaseRejectedError(CommandRejectedError):
    """Unitree's controller reports that it is still running, and so still drives the motors."""


class MotionSwitcherClient:
    """Sends blocking requests to the motion switcher, from outside the control loop's thread.

    Args:
        node: The node that owns the request publisher.
        options: The launch options, for the robot's topic names.
        check_cancelled: Called during every wait; raises to end it.
    """

    def __init__(self, node: Node, options: Options, check_cancelled: Callable[[], None]) -> None:
        self._request_publisher = node.create_publisher(
            Request, get_switcher_topic(options, "request"), QUEUED_QOS
        )
        response_spec = TopicSpec(get_switcher_topic(options, "response"), (Response,), depth=16)
        self._response_subscription = BoundedSubscription(node, response_spec)
        self._check_cancelled = check_cancelled

    def _wait_for_response(self, request_id: int | None, timeout: float) -> Any:
        """Return the response to `request_id`, or None after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self._check_cancelled()
            self._response_subscription.wait_for_message(_POLL_PERIOD)
            for response in self._response_subscription.take_messages():
                if response.header.identity.id == request_id:
                    return response
        return None

    def _call_api(self, api_id: int) -> Any:
        """Send a request, and return its response, or None on a timeout."""
        request = Request(parameter="{}")
        request.header.identity.id = time.monotonic_ns()
        request.header.identity.api_id = api_id
        self._request_publisher.publish(request)
        return self._wait_for_response(request.header.identity.id, _RESPONSE_TIMEOUT)

    def _query_mode(self) -> str | None:
        """Return the name of Unitree's running controller: "" for none, None without a valid response."""
        response = self._call_api(CHECK_MODE_API_ID)
        if not response or response.header.status.code != 0:
            return None
        try:
            return str(json.loads(response.data)["name"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return None

    def release_motors(self, max_attempts: int, before_request: Callable[[], None]) -> None:
        """Request that Unitree's controller release the motors, until it reports that it has.

        Args:
            max_attempts: The largest number of release requests.
            before_request: Called before each release request. It raises to prevent the request.

        Raises:
            ReleaseRejectedError: The controller is still running after the last request.
            CommandRejectedError: The controller does not respond.
        """
        if not self._request_publisher.get_subscription_count():
            return  # a simulator without a motion switcher; any controller that it has is detected on lowcmd
        mode = self._query_mode()
        for attempt_index in range(max_attempts):
            if mode == "":
                return
            if attempt_index and mode:
                self._wait_for_response(None, _RETRY_INTERVAL)
            before_request()
            self._call_api(RELEASE_MODE_API_ID)
            mode = self._query_mode()
        if mode == "":
            return
        error_type = ReleaseRejectedError if mode else CommandRejectedError
        failure = f"is still in mode {mode!r:.40}" if mode else "does not respond"
        raise error_type(
            f"Unitree's controller {failure} after {max_attempts} requests to release the motors. With the robot "
            "hoisted, put it in debug mode with the remote (L2 + R2), and call sonic/prepare again"
        )
