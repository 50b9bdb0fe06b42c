"""What a launch file inherits from the files that include it."""

import os
from collections.abc import Iterable
from typing import Any


def read_launch_arguments(context: Any, names: Iterable[str]) -> dict[str, str]:
    """Return the launch arguments, which are inherited from the including files like those of any launch file."""
    configurations = context.launch_configurations
    arguments = {name: configurations[name] for name in names}
    # A parent commonly declares `namespace` and also pushes it. That must not nest it twice.
    pushed_namespace = f"/{configurations.get('ros_namespace', '').strip('/')}"
    if pushed_namespace.endswith(f"/{arguments['namespace'].strip('/')}") and not arguments[
        "namespace"
    ].startswith("/"):
        arguments["namespace"] = ""
    return arguments


def _is_sim_time_set(context: Any) -> bool:
    """Return whether `SetUseSimTime` has run. It sets the parameter only on launch's own node, which it creates."""
    adapter = getattr(context.locals, "ros_adapter", None)
    return bool(adapter and adapter.ros_node.get_parameter("use_sim_time").value)


def list_inherited_ros_arguments(context: Any) -> list[str]:
    """Return the ROS arguments for a parent's PushRosNamespace, SetParameter, SetRemap and SetUseSimTime."""
    configurations = context.launch_configurations
    arguments = ["-p", "use_sim_time:=true"] if _is_sim_time_set(context) else []
    if configurations.get("ros_namespace"):
        arguments += ["-r", f"__ns:={configurations['ros_namespace']}"]
    for parameter in configurations.get("global_params") or ():
        if isinstance(parameter, tuple):
            arguments += ["-p", f"{parameter[0]}:={parameter[1]}"]
        else:
            arguments += ["--params-file", os.fspath(parameter)]
    for source, target in configurations.get("ros_remaps") or ():
        arguments += ["-r", f"{source}:={target}"]
    return arguments
