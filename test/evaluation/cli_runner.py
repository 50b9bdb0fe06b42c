"""Runs the `sonic` command in this process."""

import contextlib
import io
import json
from typing import NamedTuple

from sonic_ros.cli.main import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_sonic(*arguments):
    """Run `sonic ARGUMENTS`, and return its exit status and output."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main(list(map(str, arguments)))
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())


def run_eval(*arguments, expected_status=0):
    """Run `sonic eval --json ARGUMENTS`, and return the parsed output."""
    result = run_sonic("eval", "--json", "--jobs", 1, "--backend", "onnxruntime", *arguments)
    assert result.status == expected_status, result
    return json.loads(result.stdout)


def get_error_message(*arguments):
    """Assert that the command rejects its input with a single message, and return that message."""
    status, stdout, stderr = run_sonic(*arguments)
    assert (status, stdout) == (2, ""), stderr
    assert stderr.startswith("sonic: ")
    assert stderr.count("sonic: ") == 1
    return stderr
