"""The other stages' view of the state machine, which `lowcmd_writer` owns."""

from collections.abc import Callable

import numpy as np

from sonic_ros.errors import CommandRejectedError
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.loans import Request
from sonic_ros.pipeline.stage import BusClient
from sonic_ros.safety.state_machine import State

_STATES = {state.value: state for state in State}


class WriterClient:
    """Publishes state requests, and follows `sonic/writer_state`. It must be in the writer's process.

    Args:
        client: The stage or component that owns the topics.
        before_start: Called before each start request, to publish the reference that the writer checks.
        on_accepted: Called with each request that the writer has accepted, from any stage.

    Attributes:
        state: The current state.
        latest: The latest message.
    """

    def __init__(
        self,
        client: BusClient,
        before_start: Callable[[], None] = lambda: None,
        on_accepted: Callable[[str], None] = lambda request: None,
    ) -> None:
        self.state = State.WAITING
        self.latest = loans.WriterState(token=np.zeros(0, np.float32))
        self._before_start = before_start
        self._on_accepted = on_accepted
        self._rejection = ""
        self._publisher = client.create_loan_publisher(loans.StateRequest, loans.STATE_REQUEST_TOPIC)
        client.create_loan_subscription(loans.WriterState, loans.WRITER_STATE_TOPIC, self._store_state)

    def _store_state(self, message: loans.WriterState) -> None:
        self.latest = message
        self.state = _STATES[message.state]
        if message.request:
            self._rejection = message.rejection
            if not message.rejection:
                self._on_accepted(message.request)

    def send_request(self, request: Request, *, guard: str = "", level: int = 0, cause: str = "") -> None:
        """Have the writer execute `request` now.

        Args:
            request: The transition.
            guard: For `DAMP` and `REPORT`: the name that the status shows.
            level: For `REPORT`: a `Severity`, or 0 to clear the violation.
            cause: For `DAMP` and `REPORT`: the description that the status shows.

        Raises:
            CommandRejectedError: The writer has rejected the request.
        """
        if request in (Request.START, Request.AUTOSTART):
            self._before_start()
        loan = self._publisher.borrow_loan()
        loan.request = request.value
        loan.guard = guard
        loan.level = int(level)
        loan.cause = cause
        self._rejection = ""
        self._publisher.publish(loan)
        if self._rejection:
            raise CommandRejectedError(self._rejection)
