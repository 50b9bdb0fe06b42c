"""The launch description: the processes of `sonic COMMAND`, as launch_ros actions.

apt's `ros2` runs under /usr/bin/python3, which lacks our dependencies, so this package imports none of them. A
subprocess validates the input, and returns the list of processes.
"""

import atexit
import os
from pathlib import Path
from typing import Any

from ament_index_python.packages import PackageNotFoundError, get_package_prefix
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch_ros.actions import ComposableNodeContainer, Node

from launch import LaunchDescription
from sonic_ros.errors import InputError
from sonic_ros.launching.description.inheritance import list_inherited_ros_arguments, read_launch_arguments
from sonic_ros.launching.description.process_group import ProcessGroup, get_logger
from sonic_ros.launching.interpreter import find_interpreter
from sonic_ros.launching.options import LAUNCHER_PID_VARIABLE, iter_arguments, parse_boolean
from sonic_ros.launching.plan_request import request_plan
from sonic_ros.launching.process import CONTAINER_NAMES, SHUTDOWN_TIMEOUT, Process

_SHUTDOWN_ARGUMENT = (
    "shutdown_on_exit",
    "true",
    "shut down the whole launch when these processes end; false lets a parent launch file continue",
)
_SIGKILL_TIMEOUT = 1.0  # s after SIGTERM, which our processes handle like the SIGINT before it


def _locate_executable(process: Process) -> dict[str, str]:
    """Return the `package` and `executable` keywords of a `Node`."""
    if process.is_external:
        return {"package": process.package, "executable": process.package}
    try:
        get_package_prefix(process.package)
    except (
        PackageNotFoundError,
        OSError,
    ):  # pip installed it, in an environment that is not on AMENT_PREFIX_PATH
        return {
            "executable": str(Path(find_interpreter()).parents[1] / "lib" / process.package / process.name)
        }
    return {"package": process.package, "executable": process.name}


def _create_action(process: Process, options_path: Path) -> Any:
    environment = process.environment | {LAUNCHER_PID_VARIABLE: str(os.getpid())}
    if not process.is_external:
        # The executable's `env python3` must be able to import sonic_ros, even if no environment is active.
        search_directories = [str(Path(find_interpreter()).parent), *os.get_exec_path()]
        environment["PATH"] = os.pathsep.join(search_directories)
    keywords = {
        **_locate_executable(process),
        "exec_name": process.name,
        "namespace": process.namespace,
        "arguments": process.arguments,
        "ros_arguments": process.ros_arguments or None,
        "parameters": [process.parameter_file or str(options_path)],
        "additional_env": environment,
        "output": "screen",
        "sigterm_timeout": str(SHUTDOWN_TIMEOUT - _SIGKILL_TIMEOUT),
        "sigkill_timeout": str(_SIGKILL_TIMEOUT),
    }
    if process.name in CONTAINER_NAMES:
        # The container loads its components itself. For `composable_node_descriptions`, launch_ros would create a
        # DDS participant without our profile, which can crash Unitree's DDS, and would only log a failed load.
        return ComposableNodeContainer(name=process.name, **keywords)
    return Node(**keywords)


def _create_actions(context: Any, command: str, defaults: dict[str, str]) -> list[Any]:
    arguments = read_launch_arguments(context, defaults)
    shutdown_on_exit = True
    try:
        shutdown_on_exit = parse_boolean("shutdown_on_exit", arguments.pop("shutdown_on_exit"))
        plan = request_plan(command, arguments, list_inherited_ros_arguments(context))
    except InputError as error:
        if shutdown_on_exit:
            raise  # launch prints the message, and exits with status 1
        get_logger().error(str(error))
        return []
    if plan is None:
        return []
    atexit.register(plan.options_path.unlink, missing_ok=True)
    processes = {_create_action(process, plan.options_path): process for process in plan.processes}
    return ProcessGroup(command, processes, shutdown_on_exit=shutdown_on_exit).list_entities()


def create_launch_description(command: str) -> Any:
    """Return a `LaunchDescription` that declares the arguments of `sonic COMMAND` and starts its processes."""
    arguments = [*iter_arguments(command), _SHUTDOWN_ARGUMENT]
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in arguments
    ]
    defaults = {name: default for name, default, _ in arguments}
    start_action = OpaqueFunction(function=_create_actions, args=[command, defaults])
    # Without the scope, our defaults would replace those of later includes, such as Nav2's `params_file`.
    return LaunchDescription([GroupAction([*declarations, start_action], scoped=True)])
