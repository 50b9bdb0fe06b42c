"""Switch every motor to damping, until `sonic reset`. A robot that is not supported falls."""

import argparse

from sonic_ros.cli.client import add_client_arguments, open_client

add_arguments = add_client_arguments


def run(args: argparse.Namespace) -> int:
    """Call `sonic/damp`, repeating the request until it is answered."""
    with open_client(args) as client:
        client.call_trigger_with_retry("sonic/damp")
    print("Damping. Run `sonic reset` to leave this state.")
    return 0
