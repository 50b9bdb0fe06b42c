"""Plans a launch for the launch description, whose interpreter may lack our dependencies.

`python -m sonic_ros.launching.plan_export DESCRIPTOR` reads a JSON object with `command`, `arguments` and
`ros_arguments` from standard input. It writes one with `processes` and `options_file`, or with `error`, to the
file descriptor DESCRIPTOR.
"""

import dataclasses
import json
import os
import signal
import sys
from typing import Any

from sonic_ros.errors import CheckError, InputError
from sonic_ros.launching.options import parse_options
from sonic_ros.launching.output import ignore_output_errors
from sonic_ros.text import escape_lines


def _create_plan(command: str, arguments: dict[str, str], ros_arguments: list[str]) -> dict[str, Any]:
    # Imported here, so that Ctrl-C during these slow imports prints no traceback.
    from sonic_ros.launching.options_file import write_options_file
    from sonic_ros.launching.processes import plan_processes

    try:
        options = parse_options(command, arguments)
        options.ros_arguments = ros_arguments
        processes = list(map(dataclasses.asdict, plan_processes(options)))
        return {"processes": processes, "options_file": str(write_options_file(options))}
    except (InputError, CheckError, OSError) as error:
        return {"error": escape_lines(str(error))}


def main() -> int:
    """Answer one request, and return the exit status."""
    ignore_output_errors()
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    try:
        plan = _create_plan(**json.load(sys.stdin))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        json.dump(plan, file)
    return 0


if __name__ == "__main__":
    sys.exit(main())
