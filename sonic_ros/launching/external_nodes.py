"""The optional nodes of other ROS packages: robot_state_publisher and rviz."""

import shutil
from typing import Any

import yaml
from ament_index_python.packages import PackageNotFoundError, get_package_prefix

from sonic_ros.launching.generated_files import write_generated_file
from sonic_ros.launching.options import Options
from sonic_ros.launching.process import Process
from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.launching.share import find_share_file
from sonic_ros.monitoring.frames import (
    REFERENCE_FRAME_PREFIX,
    REFERENCE_TOPIC_NAMESPACE,
    build_robot_description,
)
from sonic_ros.parameters.file_writer import format_parameter_file
from sonic_ros.parameters.remapping import RemapRule, expand_name, resolve_topic
from sonic_ros.parameters.ros_arguments import RosArguments, format_remap_arguments

_STATE_PUBLISHER_PACKAGE = "robot_state_publisher"
_RVIZ_PACKAGE = "rviz2"


def find_executable(package: str) -> str | None:
    """Return the path of the executable that `ros2 run PACKAGE PACKAGE` would run, if it is installed."""
    try:
        prefix = get_package_prefix(package)
    except (PackageNotFoundError, OSError):  # OSError: AMENT_PREFIX_PATH is not set
        return None
    return shutil.which(package, path=f"{prefix}/lib/{package}")


def find_state_publisher() -> str | None:
    """Return the path of robot_state_publisher. If it is None, the monitor publishes the link transforms."""
    return find_executable(_STATE_PUBLISHER_PACKAGE)


def _write_parameter_file(options: Options, **parameters: Any) -> str:
    text = format_parameter_file({"/**": {"use_sim_time": options.use_sim_time, **parameters}})
    return str(write_generated_file(text, ".yaml"))


def _build_reference_rules(options: Options) -> list[RemapRule]:
    """Return rules that give the reference's publisher the monitor's names, although its namespace differs."""
    user_rules = RosArguments.parse(options.ros_arguments).remap_rules
    if not user_rules:
        return []
    monitor_names = {name: name for name in ("/tf", "/tf_static", "/clock")}
    for name in ("joint_states", "robot_description"):
        monitor_names[name] = f"{REFERENCE_TOPIC_NAMESPACE}/{name}"
    return [
        RemapRule(name, resolve_topic(monitor_name, "monitor", options.namespace, user_rules))
        for name, monitor_name in monitor_names.items()
    ]


def _describe_state_publishers(options: Options, frame_prefix: str) -> list[Process]:
    def write_parameters(*, is_reference: bool) -> str:
        description = build_robot_description(has_hands=options.hands == "dex3", is_reference=is_reference)
        return _write_parameter_file(
            options,
            robot_description=description,
            frame_prefix=frame_prefix + (REFERENCE_FRAME_PREFIX if is_reference else ""),
            publish_frequency=100.0,  # a rate limit; at the 50 Hz input rate, jitter would drop every other message
        )

    return [
        Process(
            name="robot_state_publisher",
            package=_STATE_PUBLISHER_PACKAGE,
            namespace=options.absolute_namespace,
            parameter_file=write_parameters(is_reference=False),
        ),
        Process(
            name="reference_state_publisher",
            package=_STATE_PUBLISHER_PACKAGE,
            namespace=expand_name(REFERENCE_TOPIC_NAMESPACE, "", options.namespace),
            ros_arguments=format_remap_arguments(_build_reference_rules(options)),
            parameter_file=write_parameters(is_reference=True),
        ),
    ]


def _write_rviz_config(frame_prefix: str) -> str:
    """Write config/sonic.rviz with `frame_prefix` applied. Its topics are relative to rviz's namespace."""
    config = yaml.safe_load(find_share_file("config/sonic.rviz").read_text(encoding="utf-8"))
    manager = config["Visualization Manager"]
    for group, key in (
        (manager["Global Options"], "Fixed Frame"),
        (manager["Views"]["Current"], "Target Frame"),
    ):
        group[key] = frame_prefix + group[key]
    for display in manager["Displays"]:
        if "TF Prefix" in display:
            display["TF Prefix"] = (frame_prefix + display["TF Prefix"]).rstrip("/")  # rviz adds the slash
    return str(write_generated_file(yaml.safe_dump(config, sort_keys=False), ".rviz"))


def describe_external_nodes(options: Options, settings: MonitorSettings) -> list[Process]:
    """Return the process of each requested node. Print a line for each that is not installed."""
    frame_prefix = settings.get_frame_prefix(options.namespace)
    processes = []
    if settings.description and find_state_publisher():
        processes += _describe_state_publishers(options, frame_prefix)
    elif settings.description:
        print("robot_state_publisher is not installed, so the monitor publishes the links.", flush=True)
    if options.rviz and find_executable(_RVIZ_PACKAGE):
        rviz = Process(
            name="rviz",
            package=_RVIZ_PACKAGE,
            namespace=options.absolute_namespace,
            arguments=["-d", _write_rviz_config(frame_prefix)],
            parameter_file=_write_parameter_file(options),
        )
        processes.append(rviz)
    elif options.rviz:
        print("rviz is not started: install the ROS package rviz2, and source its setup file.", flush=True)
    return processes
