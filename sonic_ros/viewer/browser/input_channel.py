"""The WebSocket on which `page.js` reports its keys and its joystick, for which viser has no events.

The server polls: each request carries the server's time, which the page repeats in its reports. A report is valid
for `INPUT_TIMEOUT` from that time, so one that was delayed in either direction never moves the robot.

    server: {"time": 12.5, "accepts_driving": true}
    page:   {"time": 12.5, "axes": [1, 0, 0], "is_visible": true, "is_space_pressed": false}
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable
from typing import NamedTuple

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

INPUT_PATH = "/input"
INPUT_TIMEOUT = 0.5  # s
_POLL_PERIOD = 0.1  # s


class DriveAxes(NamedTuple):
    """The operator's input, each axis from -1 to 1. `left` and `turn` are positive to the robot's left."""

    forward: float = 0.0
    left: float = 0.0
    turn: float = 0.0


class _Report(NamedTuple):
    poll_time: float  # s, of `time.monotonic`
    axes: DriveAxes
    is_visible: bool
    is_space_pressed: bool


def _parse_report(text: str | bytes) -> _Report | None:
    """Return None if `text` is malformed, or a value is out of range."""
    try:
        fields = json.loads(text)
        report = _Report(
            poll_time=float(fields["time"]),
            axes=DriveAxes(*map(float, fields["axes"])),
            is_visible=fields["is_visible"] is True,
            is_space_pressed=fields["is_space_pressed"] is True,
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    is_in_range = report.poll_time <= time.monotonic() and all(abs(value) <= 1 for value in report.axes)
    return report if is_in_range else None


class InputChannel:
    """The input of all connected pages. Its getters can be called from any thread.

    Attributes:
        accepts_driving: The pages show the joystick, and use the keys for driving instead of for the camera.
        space_callback: Called in the server's thread when Space is pressed.
        visibility_callback: Called in the server's thread when a page is opened or is shown again.
    """

    def __init__(self) -> None:
        self.accepts_driving = False
        self.space_callback: Callable[[], None] = lambda: None
        self.visibility_callback: Callable[[], None] = lambda: None
        self._reports: dict[ServerConnection, _Report] = {}

    @property
    def has_visible_page(self) -> bool:
        """Whether a connected page is in a visible tab."""
        return any(report.is_visible for report in self._reports.copy().values())

    def get_axes(self) -> DriveAxes | None:
        """Return the input of the first page that drives, else zero; or None if no visible page is responding."""
        min_poll_time = time.monotonic() - INPUT_TIMEOUT
        valid_axes = [
            report.axes
            for report in self._reports.copy().values()
            if report.is_visible and report.poll_time > min_poll_time
        ]
        return max(valid_axes, key=any, default=None)

    async def _poll_page(self, connection: ServerConnection) -> None:
        with contextlib.suppress(ConnectionClosed):
            while True:
                request = {"time": time.monotonic(), "accepts_driving": self.accepts_driving}
                await connection.send(json.dumps(request))
                await asyncio.sleep(_POLL_PERIOD if self.has_visible_page else 5 * _POLL_PERIOD)

    def _store_report(self, connection: ServerConnection, report: _Report) -> None:
        had_visible_page = self.has_visible_page
        self._reports[connection] = report
        if report.is_visible and not had_visible_page:
            self.visibility_callback()
        if report.is_space_pressed:
            self.space_callback()

    async def serve_connection(self, connection: ServerConnection) -> None:
        """Poll one page until it disconnects, or sends an invalid report."""
        poll_task = asyncio.create_task(self._poll_page(connection))
        try:
            with contextlib.suppress(ConnectionClosed):
                async for text in connection:
                    report = _parse_report(text)
                    if report is None:
                        break
                    self._store_report(connection, report)
        finally:
            self._reports.pop(connection, None)
            poll_task.cancel()
        await connection.close(CloseCode.INVALID_DATA, "invalid report")
