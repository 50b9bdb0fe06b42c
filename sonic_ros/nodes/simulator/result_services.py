"""Services whose response has a `simulation_interfaces/Result`."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from simulation_interfaces.msg import Result

from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.text import escape_text

Handler = Callable[[Any, Any], None]  # takes the request, and fills the response


class ResultError(CommandRejectedError):
    """A rejection with a result `code` that is more specific than `RESULT_OPERATION_FAILED`."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def set_error(response: Any, error: CommandRejectedError) -> None:
    """Report `error` in the `result` of `response`."""
    response.result.result = error.code if isinstance(error, ResultError) else Result.RESULT_OPERATION_FAILED
    response.result.error_message = escape_text(str(error))


def call_handler(call_queue: CallQueue, handler: Handler, request: Any, response: Any) -> Any:
    """Run `handler` in the physics thread, and return `response`: with `RESULT_OK`, unless it raises."""
    response.result.result = Result.RESULT_OK
    try:
        call_queue.call_and_wait("", lambda: handler(request, response))
    except CommandRejectedError as error:
        set_error(response, error)
    return response


def create_result_service(
    node: Node, call_queue: CallQueue, service_type: Any, name: str, handler: Handler
) -> None:
    """Create a service whose requests go through `call_handler`."""
    node.create_service(
        service_type, name, lambda request, response: call_handler(call_queue, handler, request, response)
    )
