"""The options and the connection of the commands that operate a running controller."""

import argparse
import math
import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from sonic_ros.errors import InputError
from sonic_ros.launching import dds

if TYPE_CHECKING:
    from sonic_ros.nodes.tools.client import ControllerClient


def add_client_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --namespace, --interface and --timeout to `parser`."""
    parser.add_argument("--namespace", default="", help="the controller's ROS namespace")
    parser.add_argument("--interface", default="", help="the network interface, as passed to `sonic real`")
    parser.add_argument(
        "--timeout",
        type=float,
        default=10.0,
        help="seconds to wait for the controller (default: %(default)g)",
    )


def open_client(args: argparse.Namespace) -> AbstractContextManager["ControllerClient"]:
    """Select the controller's middleware, and return a context manager for a client."""
    if not 0 < args.timeout < math.inf:
        raise InputError(f"--timeout is {args.timeout}; expected a positive number of seconds.")
    os.environ.update(dds.get_client_environment(args.interface))
    from sonic_ros.nodes.tools.client import connect_client  # rclpy selects the middleware on import

    return connect_client(args.namespace, args.timeout)
