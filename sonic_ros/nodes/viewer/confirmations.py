"""The dialogs that precede the two hazardous commands. Each appears only on the page that requested it."""

from collections.abc import Callable

import viser

from sonic_ros.nodes.viewer.event_queue import EventQueue
from sonic_ros.viewer.browser.status_panel import format_alert, format_panel


def open_confirmation(
    client: viser.ClientHandle,
    events: EventQueue,
    *,
    action: str,
    hazard: str,
    on_confirm: Callable[[], None],
    checkbox_label: str = "",
) -> None:
    """Open a dialog, and call `on_confirm` at most once.

    Args:
        client: The page.
        events: Runs the dialog's handlers.
        action: The dialog's title, and the label of its confirming button.
        hazard: What the user must know.
        on_confirm: Sends the command.
        checkbox_label: A statement that the user must check first, if any.
    """
    gui = client.gui
    with gui.add_modal(action) as modal:
        gui.add_html(format_panel(format_alert(hazard, "warning")))
        checkbox = gui.add_checkbox(checkbox_label, False) if checkbox_label else None
        cancel_button = gui.add_button("Cancel", color="gray")  # first, so that it has the focus
        confirm_button = gui.add_button(action, color="red", disabled=checkbox is not None)
    is_open = True

    def close_dialog(is_confirmed: bool) -> None:
        nonlocal is_open
        if is_open and not (is_confirmed and checkbox and not checkbox.value):
            is_open = False
            modal.close()
            if is_confirmed:
                on_confirm()

    def update_button(is_checked: bool, _client: object) -> None:
        if is_open:
            confirm_button.disabled = not is_checked

    if checkbox:
        events.connect(checkbox.on_update, update_button)
    events.connect(cancel_button.on_click, lambda *_: close_dialog(is_confirmed=False))
    events.connect(confirm_button.on_click, lambda *_: close_dialog(is_confirmed=True))
