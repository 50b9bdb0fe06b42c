"""Runs other threads' calls in the control loop, which is the only thread that may use the bus."""

from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from sonic_ros.errors import CommandRejectedError, InputError

T = TypeVar("T")
_CALL_TIMEOUT = 5.0  # s


class CallQueue:
    """A queue of calls that the control loop runs between two ticks.

    Attributes:
        input_log: The inputs that were handled since the last tick record. A call with an empty name is omitted.
        notice: The reason why the latest command was rejected. The reporter clears it.
    """

    def __init__(self) -> None:
        self.input_log: deque[str] = deque(maxlen=100)
        self.notice = ""
        self._pending_calls: deque[tuple[str, Callable[[], Any], futures.Future[Any]]] = deque()

    def call_and_wait(self, name: str, function: Callable[[], T]) -> T:
        """From another thread, run `function` in the control loop, and return or raise as it does.

        Args:
            name: The entry for `input_log`.
            function: The call to run.

        Raises:
            CommandRejectedError: The control loop did not start the call in time.
        """
        future: futures.Future[T] = futures.Future()
        self._pending_calls.append((name, function, future))
        try:
            return future.result(_CALL_TIMEOUT)
        except futures.TimeoutError:
            if not future.cancel():  # it has started; otherwise it must not take effect after the timeout
                return future.result()
            raise CommandRejectedError(
                f"the control loop did not respond within {_CALL_TIMEOUT:g} s"
            ) from None

    def call_soon(self, function: Callable[[], None]) -> None:
        """From another thread, queue `function` for the control loop, and return immediately."""
        self._pending_calls.append(("", function, futures.Future()))

    def _log_input(self, name: str) -> None:
        if name:
            self.input_log.append(name)

    def log_arguments(self, values: object) -> None:
        """Append `values` to the running call's entry in `input_log`."""
        self.input_log[-1] += f" {values}"

    def try_call(self, name: str, function: Callable[[], object]) -> bool:
        """In the control loop, run `function` immediately.

        Args:
            name: The entry for `input_log`, and the prefix of the notice.
            function: The call to run.

        Returns:
            False if the call was rejected, in which case `notice` holds the reason.
        """
        self._log_input(name)
        try:
            function()
        except (InputError, CommandRejectedError) as error:
            self.notice = f"{name}: {error}" if name else str(error)
            return False
        return True

    def run_pending_calls(self) -> None:
        """In the control loop, run the calls that other threads have queued."""
        while self._pending_calls:
            name, function, future = self._pending_calls.popleft()
            if future.set_running_or_notify_cancel():
                self._log_input(name)
                try:
                    future.set_result(function())
                except (InputError, CommandRejectedError) as error:
                    future.set_exception(error)
