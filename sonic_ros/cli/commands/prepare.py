"""Take over the motors and ramp to the default pose. The robot must be hoisted or held."""

import argparse
import sys

from sonic_ros.cli.client import add_client_arguments, open_client
from sonic_ros.errors import InputError
from sonic_ros.safety.state_machine import State

_SUPPORT_REASON = "The joint gains alone cannot keep the robot upright."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic prepare` to `parser`."""
    add_client_arguments(parser)
    parser.add_argument(
        "--supported",
        action="store_true",
        help="confirm that the robot is hoisted or held; without this, the command prompts on the terminal",
    )


def _confirm_support() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print(f"{_SUPPORT_REASON} Is it hoisted or held? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def run(args: argparse.Namespace) -> int:
    """Confirm the support, call `sonic/prepare`, and wait for the ready state."""
    if not (args.supported or _confirm_support()):
        raise InputError(
            f"No request was sent. {_SUPPORT_REASON} Hoist or hold it, and confirm with --supported."
        )
    with open_client(args) as client:
        try:
            client.request_prepare()
            print("Ramping to the default pose.", flush=True)
            client.wait_for_state(State.READY)
        except KeyboardInterrupt:
            print("\nA request that was sent still runs. `sonic damp` aborts the ramp.", file=sys.stderr)
            raise
    print("Ready. Run `sonic start` to start the policy.")
    return 0
