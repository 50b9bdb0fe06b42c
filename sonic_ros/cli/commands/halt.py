"""Stop the robot's motion while it keeps balancing, and block the streams that are sending commands."""

import argparse

from sonic_ros.cli.client import add_client_arguments, open_client

add_arguments = add_client_arguments


def run(args: argparse.Namespace) -> int:
    """Call `sonic/halt`, repeating the request until it is answered."""
    with open_client(args) as client:
        client.call_trigger_with_retry("sonic/halt")
    print("Halt accepted. Run `sonic resume` to unblock the streams that were sending.")
    return 0
