"""Receives the events of viser's GUI elements in order."""

from collections.abc import Callable
from typing import Any

import viser


def connect_user_event(
    register: Callable[[Any], object], handler: Callable[[Any, viser.ClientHandle], None]
) -> None:
    """Call `handler` for each event that a user causes, and not for an assignment in this process.

    Args:
        register: The element's `on_click` or `on_update`.
        handler: Takes the element's value and the user's page. It runs in the server's thread, so it must not block.
    """

    # viser would run a plain function in a thread pool, unordered.
    async def handle_event(event: viser.GuiEvent[Any]) -> None:
        if event.client is not None:
            handler(event.target.value, event.client)

    register(handle_event)
