"""Drive the robot from this terminal, with upstream's keys. The screen lists them; Ctrl-C halts and exits."""

import argparse
import os
import sys

from sonic_ros.errors import InputError
from sonic_ros.launching import dds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic teleop` to `parser`."""
    parser.add_argument("--namespace", default="", help="the controller's ROS namespace")
    parser.add_argument("--interface", default="", help="the network interface, as passed to `sonic real`")


def run(args: argparse.Namespace) -> int:
    """Run the terminal interface until it is interrupted."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("teleop needs a terminal. From a script, publish on cmd_vel or sonic/keys instead.")
    os.environ.update(dds.get_client_environment(args.interface))
    from sonic_ros.nodes.tools.teleop import run_teleop  # rclpy selects the middleware on import

    run_teleop(args.namespace, args.interface)
    return 0
