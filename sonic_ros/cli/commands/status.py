"""Print the controller's state, active source, fault and warnings."""

import argparse
from typing import Any

from sonic_ros.cli.client import add_client_arguments, open_client
from sonic_ros.text import escape_text

add_arguments = add_client_arguments


def format_status(status: Any) -> str:
    """Return one `label: value` line for each field of a `sonic/status` message."""
    rows = [
        ("state", status.state),
        ("source", status.source),
        ("model", status.model),
        ("backend", status.backend),
        ("encoder mode", status.encoder_mode),
        ("motion", status.motion + (" (paused)" if status.motion and not status.playing else "")),
        ("watchdog", status.watchdog),
        ("fault", status.fault and f"{status.fault}: {status.cause}"),
        *(("warning", warning) for warning in status.warnings or [""]),
        ("notice", status.notice),
    ]
    return "\n".join(f"{label + ':':14}{escape_text(value) or 'none'}" for label, value in rows)


def run(args: argparse.Namespace) -> int:
    """Print the latest `sonic/status` message."""
    with open_client(args) as client:
        print(format_status(client.receive_status()))
    return 0
