"""Start the policy, from the ready state that `sonic prepare` reaches."""

import argparse

from sonic_ros.cli.client import add_client_arguments, open_client
from sonic_ros.safety.state_machine import State

add_arguments = add_client_arguments


def run(args: argparse.Namespace) -> int:
    """Call `sonic/start`, and wait for the active state."""
    with open_client(args) as client:
        client.call_trigger("sonic/start")
        client.wait_for_state(State.ACTIVE)
    print("The policy is running.")
    return 0
