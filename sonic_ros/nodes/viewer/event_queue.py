"""Passes the page's events from the server's thread to the viewer's loop, which alone uses ROS."""

import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from sonic_ros.viewer.browser.gui_events import connect_user_event


class EventQueue:
    """A queue of handlers, in the order of their events."""

    def __init__(self) -> None:
        self._handlers: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def add_handler(self, handler: Callable[[], None]) -> None:
        """From any thread, queue a call of `handler`."""
        self._handlers.put(handler)

    def interrupt_wait(self) -> None:
        """From any thread, end the current `iter_handlers`."""
        self._handlers.put(None)

    def connect(self, register: Callable[[Any], object], handler: Callable[[Any, Any], None]) -> None:
        """Call `handler(value, client)` in the loop for each event of a GUI element.

        Args:
            register: The element's `on_click` or `on_update`.
            handler: Takes the element's value at the time of the event, and viser's handle of the page.
        """
        connect_user_event(register, lambda value, client: self.add_handler(lambda: handler(value, client)))

    def iter_handlers(self, deadline: float) -> Iterator[Callable[[], None]]:
        """Yield each handler as it arrives, until `time.monotonic` reaches `deadline`."""
        while True:
            try:
                handler = self._handlers.get(timeout=max(0.0, deadline - time.monotonic()))
            except queue.Empty:
                return
            if handler is None:
                return
            yield handler
