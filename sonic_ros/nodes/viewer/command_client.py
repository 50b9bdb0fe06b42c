"""Sends the page's commands without blocking, and enforces what the launch allows."""

import time
from dataclasses import dataclass, field
from typing import Any

from rclpy.action import ActionClient
from rclpy.node import Node
from simulation_interfaces.msg import Result
from simulation_interfaces.srv import ResetSimulation, SetSimulationState
from std_srvs.srv import Trigger

from sonic_ros.action import PlayMotion
from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.support.qos import PUBLISHER_QOS
from sonic_ros.srv import Prepare, Push

WATCH_ONLY_REASON = (
    "this page can only watch and halt; launch with viewer_control:=true (--viewer-control) for more"
)
_CONTROLLER_SERVICES = {
    "sonic/prepare": Prepare,
    **dict.fromkeys(("sonic/start", "sonic/halt", "sonic/damp", "sonic/reset"), Trigger),
}
_SIMULATOR_SERVICES = {
    "sim/push": Push,
    "sim/set_simulation_state": SetSimulationState,
    "sim/reset_simulation": ResetSimulation,
}
_PLAY_ACTION = "sonic/play_motion"
# Idempotent, and repeated until they respond, since a request can be lost during discovery.
_REPEATED_SERVICES = ("sonic/halt", "sonic/damp")
_REPEAT_PERIOD = 0.25  # s
_RESPONSE_TIMEOUT = 10.0  # s
_PREPARE_TIMEOUT = 300.0  # s; includes the release of Unitree's controller


@dataclass
class _PendingCall:
    name: str
    request: Any
    deadline: float  # s, of `time.monotonic`
    next_send_time: float = 0.0
    futures: list[Any] = field(default_factory=list)


def _get_rejection_reason(response: Any) -> str:
    if hasattr(response, "success"):
        return "" if response.success else response.message or "no reason was given"
    is_ok = response.result.result == Result.RESULT_OK
    return "" if is_ok else response.result.error_message or f"result {response.result.result}"


class CommandClient:
    """The only path from the page to the robot. Use it from the thread that spins `node`.

    Args:
        node: The node that owns the clients and publishers.
        is_control_allowed: If False, every method raises `CommandRejectedError`, except for `sonic/halt`.
        has_simulator: The `sim/` services exist.

    Attributes:
        is_control_allowed: As provided.
        error: Why the latest command failed; empty if it has not.
        clip_progress: The fraction of the page's clip that has been played, or None if there is no such clip.
    """

    def __init__(self, node: Node, *, is_control_allowed: bool, has_simulator: bool) -> None:
        self.is_control_allowed = is_control_allowed
        self.error = ""
        self.clip_progress: float | None = None
        self._node = node
        services = _CONTROLLER_SERVICES | (_SIMULATOR_SERVICES if has_simulator else {})
        self._clients = {
            name: node.create_client(service_type, name) for name, service_type in services.items()
        }
        self._action_client = ActionClient(node, PlayMotion, _PLAY_ACTION)
        self._pending_calls: list[_PendingCall] = []
        self._goal_count = 0

    @property
    def is_busy(self) -> bool:
        """Whether a response or a clip's result is outstanding."""
        return bool(self._pending_calls) or self.clip_progress is not None

    def require_control(self) -> None:
        """Raise `CommandRejectedError` unless the launch allows more than halting."""
        if not self.is_control_allowed:
            raise CommandRejectedError(WATCH_ONLY_REASON)

    def create_publisher(self, message_type: Any, topic: str) -> Any:
        """Return a new publisher of commands. A halt does not block a publisher that is created after it."""
        self.require_control()
        return self._node.create_publisher(message_type, topic, PUBLISHER_QOS)

    def destroy_publisher(self, publisher: Any) -> None:
        """Undo `create_publisher`."""
        self._node.destroy_publisher(publisher)

    def call_service(self, name: str, **fields: Any) -> None:
        """Send a request with `fields` to the service `name`. A failure later sets `error`."""
        if name != "sonic/halt":
            self.require_control()
        client = self._clients[name]
        if name not in _REPEATED_SERVICES and not client.service_is_ready():
            raise CommandRejectedError(f"{name} is not available")
        timeout = _PREPARE_TIMEOUT if name == "sonic/prepare" else _RESPONSE_TIMEOUT
        self._pending_calls.append(
            _PendingCall(name, client.srv_type.Request(**fields), time.monotonic() + timeout)
        )
        self.poll_calls()

    def _poll_call(self, call: _PendingCall) -> bool:
        """Send the request if it is due, and return whether the call has ended."""
        now = time.monotonic()
        client = self._clients[call.name]
        responses = [future.result() for future in call.futures if future.done()]
        if not responses and now < call.deadline:
            if now >= call.next_send_time:
                call.futures.append(client.call_async(call.request))
                call.next_send_time = (
                    now + _REPEAT_PERIOD if call.name in _REPEATED_SERVICES else call.deadline
                )
            return False
        for future in call.futures:
            client.remove_pending_request(future)
        if not responses:
            self.error = (
                f"{call.name} did not respond, and may or may not have taken effect. Check the robot."
            )
        elif _get_rejection_reason(responses[0]):
            self.error = f"{call.name} was rejected: {_get_rejection_reason(responses[0])}"
        return True

    def poll_calls(self) -> None:
        """Process the responses that the executor has received, and the timeouts."""
        self._pending_calls = [call for call in self._pending_calls if not self._poll_call(call)]

    def play_clip(self, clip_name: str) -> None:
        """Send a goal, which preempts the previous one. A failure later sets `error`."""
        self.require_control()
        if not self._action_client.server_is_ready():
            raise CommandRejectedError(f"{_PLAY_ACTION} is not available")
        self._goal_count += 1
        goal_number = self._goal_count
        self.clip_progress = 0.0

        def handle_feedback(message: Any) -> None:
            if goal_number == self._goal_count and self.clip_progress is not None:
                self.clip_progress = message.feedback.progress

        def finish_goal(reason: str) -> None:
            if goal_number == self._goal_count:
                self.clip_progress = None
                self.error = f"{_PLAY_ACTION}: {reason}" if reason else self.error

        def handle_goal_response(future: Any) -> None:
            if not future.result().accepted:
                finish_goal("the goal was rejected")
                return
            future.result().get_result_async().add_done_callback(
                lambda result_future: finish_goal(_get_rejection_reason(result_future.result().result))
            )

        goal_future = self._action_client.send_goal_async(PlayMotion.Goal(clip=clip_name), handle_feedback)
        goal_future.add_done_callback(handle_goal_response)
