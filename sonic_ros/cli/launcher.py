"""The subcommands that are equivalent to a launch file."""

import argparse
from collections.abc import Callable

from sonic_ros.launching import options, processes, supervisor
from sonic_ros.launching.output import ignore_output_errors
from sonic_ros.parameters.ros_arguments import ROS_ARGS_FLAG


def create_launch_command(
    command: str,
) -> tuple[Callable[[argparse.ArgumentParser], None], Callable[[argparse.Namespace], int]]:
    """Return the `add_arguments` and `run` functions of the subcommand `command`."""

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        options.add_to_parser(parser, command)
        parser.add_argument(
            ROS_ARGS_FLAG,
            nargs=argparse.REMAINDER,
            default=[],
            help="ROS arguments for every node: -r FROM:=TO, -p NAME:=VALUE, --params-file FILE, --log-level LEVEL",
        )

    def run(args: argparse.Namespace) -> int:
        ignore_output_errors()
        launch_options = options.parse_options(command, vars(args))
        launch_options.ros_arguments = args.ros_args
        return supervisor.supervise_processes(processes.plan_processes(launch_options), launch_options)

    return add_arguments, run
