"""Limits on the queued messages that are processed between two ticks."""

from collections.abc import Sequence, Sized
from typing import TypeVar

Message = TypeVar("Message", bound=Sized)
MAX_MESSAGE_COUNT = 16  # per tick and topic: 800 per second


def select_newest_messages(messages: Sequence[Message], byte_budget: int) -> Sequence[Message]:
    """Return the last message, and as many before it as fit into `byte_budget`.

    The oldest messages are dropped, so that latency cannot grow.
    """
    message_count = 0
    for message in reversed(messages[-MAX_MESSAGE_COUNT:]):
        byte_budget -= len(message)
        if byte_budget < 0 and message_count:
            break
        message_count += 1
    return messages[len(messages) - message_count :]
