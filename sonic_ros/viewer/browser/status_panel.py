"""The controller's state, source, fault and warnings, as text."""

import contextlib
import html
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import viser

from sonic_ros.text import escape_text

AlertLevel = Literal["info", "warning", "error"]
_MAX_TEXT_LENGTH = 1000


def escape_html(text: str) -> str:
    """Return HTML that shows `text` literally. Untrusted text must never reach viser's Markdown or HTML without it."""
    return html.escape(escape_text(text[:_MAX_TEXT_LENGTH]))


def format_alert(text: str, level: AlertLevel) -> str:
    """Return the HTML of a highlighted line of `text`."""
    return f'<div class="sonic-alert {level}">{escape_html(text)}</div>'


def format_panel(content: str) -> str:
    """Return the HTML `content` with the margins and font of the control panel."""
    return f'<div class="sonic-panel">{content}</div>'


@contextlib.contextmanager
def add_status_tab(gui: viser.GuiApi) -> Iterator[None]:
    """Put the block's elements in a floating panel, where a change of their height moves no control."""
    panel = gui.add_panel()
    with panel.add_tab("Status"):
        yield
    panel.float(x=12, y=12, width=270)


class StatusPanel:
    """A block of the control panel, at the current position of `gui`."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._block = gui.add_html("")

    def show_state(
        self, state: str, details: dict[str, str], alerts: Sequence[tuple[str, AlertLevel]] = ()
    ) -> None:
        """Show `state` as a heading, each of the `details` that is not empty, and the text of each alert."""
        heading = f'<div class="sonic-state" data-state="{escape_html(state)}">{escape_html(state)}</div>'
        rows = "".join(
            f"<dt>{escape_html(name)}</dt><dd>{escape_html(value)}</dd>"
            for name, value in details.items()
            if value
        )
        alert_lines = "".join(format_alert(*alert) for alert in alerts)
        self._block.content = format_panel(f"{heading}<dl>{rows}</dl>{alert_lines}")

    def show_status(self, status: Any, other_alerts: Sequence[tuple[str, AlertLevel]] = ()) -> None:
        """Show `status`, an object with the fields of `msg/Status.msg`, followed by `other_alerts`."""
        alerts: list[tuple[str, AlertLevel]] = []
        if status.fault:
            alerts.append((f"Fault ({status.fault}): {status.cause}", "error"))
        alerts += [(warning, "warning") for warning in status.warnings]
        if status.notice:
            alerts.append((f"Rejected: {status.notice}", "error"))
        details = {"Source": status.source, "Motion": status.motion, "Model": status.model}
        self.show_state(status.state, details, [*alerts, *other_alerts])
