"""Unblock the command streams that a halt has blocked. The robot follows any that is still sending."""

import argparse

from sonic_ros.cli.client import add_client_arguments, open_client

add_arguments = add_client_arguments


def run(args: argparse.Namespace) -> int:
    """Call `sonic/resume`."""
    with open_client(args) as client:
        client.call_trigger("sonic/resume")
    print("Streams are unblocked.")
    return 0
