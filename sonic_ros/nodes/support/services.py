"""Converts a handler's result or exception to a service response."""

from collections.abc import Callable
from typing import Any

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.text import escape_text

_MAX_RESPONSE_LENGTH = 2000  # characters


def fill_response(response: Any, handler: Callable[[], str | None]) -> Any:
    """Call `handler`, and set the `success` and `message` fields of `response`.

    Args:
        response: The service's response, which is also returned.
        handler: Returns the message, if any. Raises `InputError` or `CommandRejectedError` to report a failure.
    """
    try:
        message = handler() or ""
        response.success = True
    except (InputError, CommandRejectedError) as error:
        message = str(error)
        response.success = False
    # A file name that is not UTF-8 cannot be serialised.
    response.message = escape_text(message[:_MAX_RESPONSE_LENGTH])
    return response
