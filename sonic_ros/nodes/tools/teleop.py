"""The terminal interface of `sonic teleop`. It forwards keys; the controller interprets them and sends the help."""

import contextlib
import curses
import os
import signal
import textwrap
import time
from typing import Any

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from sonic_ros.errors import InputError, create_namespace_error
from sonic_ros.inputs.input_types import HALT_KEY, KEY_HELP_TOPIC, KEYS_TOPIC
from sonic_ros.msg import Status
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import LATCHED_QOS, QUEUED_QOS
from sonic_ros.text import escape_text

_HEARTBEAT_PERIOD_MS = 50  # an empty key message at this period is the terminal's heartbeat
_COLUMN_WIDTH = 26  # characters for a key and its description
_HINTS_BY_STATE = {
    "waiting": "Hoist the robot, then run `sonic prepare{options}`.",
    "ready": "Press ] to start the policy, or run `sonic start{options}`.",
    "damping": "Run `sonic reset{options}` to leave damping.",
}


def _format_key_table(key_bindings: str, width: int) -> list[str]:
    """Arrange lines of a key, a tab and a description in as many columns as fit in `width` characters."""
    cells = []
    for binding in key_bindings.splitlines():
        key, _, description = binding.partition("\t")
        cells.append(f"{key:>5} {description}".ljust(_COLUMN_WIDTH))
    column_count = max(1, width // _COLUMN_WIDTH)
    return ["".join(cells[index : index + column_count]) for index in range(0, len(cells), column_count)]


def format_screen_lines(status: Any, key_help: str, width: int, client_options: str = "") -> list[str]:
    """Return the printable lines of the screen.

    Args:
        status: The latest `sonic/status` message.
        key_help: The controller's help text: the current selection, an empty line, and the key bindings.
        width: The screen width in characters.
        client_options: Appended to each suggested command.
    """
    selection, _, key_bindings = key_help.partition("\n\n")
    lines = [
        f"State {status.state}; active source: {status.source}; encoder mode {status.encoder_mode}",
        f"Model {status.model}",
        f"Tracking {status.motion}" + ("" if status.playing else ", paused"),
        *selection.splitlines(),
        "",
        *_format_key_table(key_bindings, width),
        "Ctrl-C halts and exits.",
        "",
    ]
    hint = _HINTS_BY_STATE.get(status.state, "").format(options=client_options)
    for message in (status.cause, hint, *status.warnings, status.notice):
        lines += textwrap.wrap(escape_text(message), width, break_on_hyphens=False)
    return [escape_text(line) for line in lines]


class TeleopTerminal:
    """Publishes key presses, and displays the controller's status and key help."""

    def __init__(self, node: Node, client_options: str) -> None:
        self._namespace = node.get_namespace()
        self._client_options = client_options
        self._key_publisher = node.create_publisher(String, KEYS_TOPIC, QUEUED_QOS)
        self._status_subscription = PolledSubscription(node, Status, "sonic/status", LATCHED_QOS)
        self._key_help_subscription = PolledSubscription(node, String, KEY_HELP_TOPIC, LATCHED_QOS)
        self._status = Status()
        self._key_help = String()

    def _draw_screen(self, screen: "curses.window") -> None:
        self._status = self._status_subscription.take_latest_message() or self._status
        self._key_help = self._key_help_subscription.take_latest_message() or self._key_help
        height, width = screen.getmaxyx()
        lines = format_screen_lines(
            self._status, self._key_help.data, max(2, width - 1), self._client_options
        )
        if not (self._key_publisher.get_subscription_count() and self._status.state):
            lines = [
                f"Waiting for a controller in the namespace {self._namespace}. Ctrl-C exits.",
                "Use the same --namespace and --interface as for `sonic sim` or `sonic real`.",
            ]
        screen.erase()
        for row, line in enumerate(lines[:height]):
            screen.addnstr(row, 0, line, width - 1, curses.A_BOLD if row == 0 else curses.A_NORMAL)
        screen.refresh()

    def run(self, screen: "curses.window") -> None:
        """Forward keys and redraw `screen` until `KeyboardInterrupt` is raised."""
        screen.timeout(_HEARTBEAT_PERIOD_MS)
        while True:
            key_code = screen.getch()  # arrow and function keys have single codes above 255
            is_character = key_code == ord("\n") or 32 <= key_code < 127
            self._key_publisher.publish(String(data=chr(key_code) if is_character else ""))
            self._draw_screen(screen)

    def close(self) -> None:
        """Halt the robot if the keyboard is the active source."""
        if self._status.source == "keyboard":
            self._key_publisher.publish(String(data=HALT_KEY))
            time.sleep(0.1)  # for delivery; if the message is lost, the heartbeat timeout halts the robot


def run_teleop(namespace: str, interface: str = "") -> None:
    """Run the terminal interface until SIGINT, SIGTERM or SIGHUP.

    Args:
        namespace: The controller's ROS namespace.
        interface: The network interface; used only in the suggested commands.

    Raises:
        InputError: `namespace` is invalid, or curses does not support the terminal.
    """
    options = {"namespace": namespace, "interface": interface}
    client_options = "".join(f" --{name} {value}" for name, value in options.items() if value)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)  # so that curses restores the terminal
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node(f"teleop_{os.getpid()}", namespace=namespace.rstrip("/"), start_parameter_services=False)
    except InvalidNamespaceException:
        raise create_namespace_error(namespace) from None
    terminal = TeleopTerminal(node, client_options)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            curses.wrapper(terminal.run)
    except curses.error as error:
        raise InputError(f"curses cannot use this terminal ({error}). Set TERM, as in TERM=xterm.") from None
    finally:
        terminal.close()
        rclpy.shutdown()
