"""Clear the latched fault, and return from damping to the waiting state."""

import argparse

from sonic_ros.cli.client import add_client_arguments, open_client

add_arguments = add_client_arguments


def run(args: argparse.Namespace) -> int:
    """Call `sonic/reset`."""
    with open_client(args) as client:
        client.call_trigger("sonic/reset")
    print("Reset. Hoist the robot, then run `sonic prepare`.")
    return 0
