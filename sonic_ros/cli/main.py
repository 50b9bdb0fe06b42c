"""`sonic COMMAND`. Exit status: 0 success, 1 the robot fell or a check failed, 2 invalid input."""

import argparse
import importlib
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from sonic_ros.cli import commands
from sonic_ros.errors import CheckError, CommandRejectedError, InputError
from sonic_ros.text import escape_lines


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_lines(super().format(record))


def _build_parser(requested_command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sonic", description="Run SONIC on the Unitree G1.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    module_names = {
        module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(commands.__path__)
    }
    # Importing all command modules takes 1 s.
    command_names = [requested_command] if requested_command in module_names else list(module_names)
    for name in command_names:
        module = importlib.import_module(f"{commands.__name__}.{module_names[name]}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _build_parser(argv[0] if argv else "")
    if "--ros-args" not in argv:
        return parser.parse_args(argv)
    from sonic_ros.parameters.ros_arguments import (
        ROS_ARGS_FLAG,
        split_command_line,
    )  # slow, so only if needed

    # argparse cannot end a section at `--`, as ROS does.
    program_arguments, ros_arguments = split_command_line(argv)
    return parser.parse_args([*program_arguments, ROS_ARGS_FLAG, *ros_arguments])


def _run_command(argv: Sequence[str]) -> int:
    args = _parse_arguments(argv)
    try:
        return int(args.run(args))
    except (InputError, CommandRejectedError, CheckError) as error:
        print(f"sonic: {escape_lines(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, CheckError) else 2
    except KeyboardInterrupt:
        return 130


def _discard_unwritable_output() -> None:
    """Redirect unwritable streams to /dev/null, so that the flush at interpreter exit prints no traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (by default `sys.argv[1:]`), and return the exit status."""
    if logging.lastResort:  # it prints the file readers' warnings, which contain file names
        logging.lastResort.setFormatter(_EscapingFormatter())
    try:
        try:
            return _run_command(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except OSError as error:
        _discard_unwritable_output()
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        path = error.filename or "the output"
        message = (
            f"{path}: {error.strerror or error}. Check the path, its permissions and the free disk space."
        )
        print(f"sonic: {escape_lines(message)}", file=sys.stderr)
        return 2
