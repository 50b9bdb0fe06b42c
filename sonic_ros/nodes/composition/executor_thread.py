"""The thread that runs one node's ordinary subscriptions, timers and services."""

import threading
import traceback
from collections.abc import Callable

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from sonic_ros.text import escape_lines

_JOIN_TIMEOUT = 1.0  # s for a callback in progress


class ExecutorThread:
    """Spins a node in a thread of its own, so that a slow callback delays no other node.

    Args:
        node: The node.
        on_error: Called in the thread with a callback's exception, which ends the thread. With None, the
            exception stops the process.
    """

    def __init__(self, node: Node, on_error: Callable[[Exception], None] | None) -> None:
        self._node = node
        self._on_error = on_error
        self._is_stopped = False
        self._executor = SingleThreadedExecutor(context=node.context)
        self._thread = threading.Thread(target=self._spin_node, name=node.get_name(), daemon=True)

    def _spin_node(self) -> None:
        try:
            while not self._is_stopped:
                self._executor.spin_once()
        except (Exception, SystemExit) as error:
            if self._is_stopped:  # the node may have been destroyed during the callback
                return
            if self._on_error is None:
                raise
            self._node.get_logger().error(escape_lines(traceback.format_exc()))
            self._on_error(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    def start(self) -> None:
        """Start to run the callbacks."""
        self._executor.add_node(self._node)
        self._thread.start()

    def request_stop(self) -> None:
        """Start no further callback. This does not block."""
        self._is_stopped = True
        self._executor.create_task(lambda: None)  # `spin_once` returns only after some work

    def close(self) -> None:
        """Stop, and wait for a callback in progress for at most 1 s."""
        self.request_stop()
        if self._thread.is_alive():
            self._thread.join(_JOIN_TIMEOUT)
        self._executor.remove_node(self._node)
        if not self._thread.is_alive():
            self._executor.shutdown(timeout_sec=0)
