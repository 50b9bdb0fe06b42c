"""Validates the options of a command, and determines which processes it starts."""

import os
import re
import sys
from pathlib import Path

from sonic_ros.errors import InputError, create_namespace_error
from sonic_ros.launching import dds
from sonic_ros.launching.composition import check_custom_specs, load_component_specs
from sonic_ros.launching.external_nodes import describe_external_nodes
from sonic_ros.launching.external_simulator import apply_external_simulator
from sonic_ros.launching.generated_files import get_log_environment
from sonic_ros.launching.options import Options
from sonic_ros.launching.process import Process
from sonic_ros.launching.remappings import TopicRemappings, extract_namespace, list_component_rules
from sonic_ros.launching.sensor_options import describe_sensor_processes
from sonic_ros.launching.settings import GraphSettings, resolve_parameters
from sonic_ros.launching.viewer_options import describe_viewer_processes
from sonic_ros.launching.world_options import validate_world_options
from sonic_ros.parameters.ros_arguments import RosArguments
from sonic_ros.pipeline.composition import StageSpec

_ROS_NAME_PATTERN = re.compile(r"/?([A-Za-z_]\w*(/[A-Za-z_]\w*)*/?)?", re.ASCII)


def _print_warning(text: str) -> None:
    print(f"sonic: warning: {text}", file=sys.stderr, flush=True)


def _select_model(options: Options, settings: GraphSettings) -> None:
    """Set the default `options.model`, validate every model file, and print the model's label."""
    from sonic_ros.launching.loading import load_model  # a standalone watchdog needs no inference library
    from sonic_ros.policy.model import get_default_simulation_model

    hint = ""
    if not options.model and options.is_simulated:
        options.model = get_default_simulation_model(needs_planner=not options.planner)
        hint = {
            "starter": " For NVIDIA's SONIC, an 860 MB download, use model:=sonic (--model sonic).",
            "sonic": " For the small embedded one, use model:=starter (--model starter).",
        }[options.model]
    options.model = options.model or "sonic"
    print(f"Model: {load_model(options, settings).spec.label}.{hint}", flush=True)


def _validate_options(options: Options) -> None:
    for name in ("namespace", "robot_prefix"):
        value = getattr(options, name)
        if not _ROS_NAME_PATTERN.fullmatch(value):
            raise create_namespace_error(value, name)
    if options.record not in ("", "true"):
        path = Path(options.record).expanduser()
        if path.exists() or path.suffix != ".mcap" or not os.access(path.parent, os.W_OK):
            raise InputError(
                f"{path}: cannot record to this path. "
                "Set record to true, or to a new .mcap file in an existing, writable directory."
            )


def _apply_placement(options: Options, specs: list[StageSpec]) -> None:
    """Add to `options.remote` what the components file moves to the host."""
    hosted_names = {spec.name for spec in specs if spec.container == "host"}
    if options.command == "host" and not hosted_names:
        raise InputError("--remote is empty; expected planner, policy or planner,policy.")
    names_by_part = {"planner": {"planner"}, "policy": {"encoder", "decoder"}}
    options.remote = ",".join(part for part, names in names_by_part.items() if names <= hosted_names)


def _apply_remap_rules(options: Options, specs: list[StageSpec]) -> TopicRemappings:
    """Move a `__ns` rule into `options.namespace`, and add the rules that keep the processes connected."""
    arguments = RosArguments.parse(options.ros_arguments)
    outer_namespace, rules = extract_namespace(arguments.remap_rules)
    if not options.namespace.startswith("/") and outer_namespace:
        options.namespace = f"{outer_namespace}/{options.namespace}".strip("/")
    elif outer_namespace not in ("", "/", options.absolute_namespace):
        _print_warning(
            f"the namespace {options.namespace} is absolute, so it replaces {outer_namespace}. "
            "Remove its leading / to nest it."
        )
    remappings = TopicRemappings(options, list_component_rules(specs) + rules)
    arguments.remap_rules = remappings.derive_peer_rules() + rules
    options.ros_arguments = arguments.to_list()
    options.command_namespaces = remappings.list_command_namespaces()
    return remappings


def _apply_parameters(options: Options) -> GraphSettings:
    """Validate every parameter source, set `options.use_sim_time`, and warn about entries without effect."""
    parameters = resolve_parameters(options)
    frame_prefix = parameters.settings.monitor.frame_prefix
    if not _ROS_NAME_PATTERN.fullmatch(frame_prefix):
        raise InputError(
            f"monitor.frame_prefix is {frame_prefix!r}; expected auto, or letters, digits, _ and /, as in g1/."
        )
    options.use_sim_time |= parameters.use_sim_time and options.is_simulated
    for warning in parameters.warnings:
        _print_warning(warning)
    return parameters.settings


def _configure_dds(options: Options, remappings: TopicRemappings) -> dict[str, str]:
    """Select the interface, and return the DDS variables of every process."""
    is_real_robot = options.command in ("real", "watchdog")
    if is_real_robot:
        options.interface = options.interface or dds.find_robot_interface()
    remapped_topics = remappings.list_remapped_robot_topics()
    descriptions = ", ".join(f"{source} to {target}" for source, target in remapped_topics)
    has_default_prefix = options.is_simulated and not options.robot_prefix
    if remapped_topics and has_default_prefix and dds.reaches_other_hosts(options.interface):
        raise InputError(
            f"This simulation's DDS settings may reach other hosts, and it remaps {descriptions}, which "
            "could be a real robot's. Use interface:=lo (--interface lo), or set robot_prefix instead."
        )
    if options.external_simulator:
        environment = dds.get_loopback_environment()
        topic = options.get_robot_topic("lowstate")
        print(
            f"External simulator: expecting {topic} on lo, in DDS domain {dds.get_domain_id()}.", flush=True
        )
    else:
        uses_robot_topics = is_real_robot or bool(options.robot_prefix or remapped_topics)
        environment = dds.get_environment(options.interface, uses_robot_topics=uses_robot_topics)
    if options.is_simulated:
        options.listener_environment = dds.get_listener_environment(environment)
    if is_real_robot:
        print(f"Middleware: {environment['RMW_IMPLEMENTATION']} on {options.interface}.", flush=True)
    if remapped_topics:
        print(f"The robot's topics are remapped: {descriptions}.", flush=True)
    return environment


def _describe_optional_processes(options: Options) -> list[Process]:
    """Validate the arguments of the world, the sensors and the viewer, and return the processes that they add."""
    if options.command in ("host", "watchdog"):
        return []
    processes: list[Process] = []
    if options.has_builtin_simulator:
        validate_world_options(options)
        processes = describe_sensor_processes(options)
    return processes + describe_viewer_processes(options)


def _describe_processes(options: Options, settings: GraphSettings) -> list[Process]:
    namespace = options.absolute_namespace
    if options.command in ("host", "watchdog"):
        return [Process(name=options.command, namespace=namespace, is_essential=True)]
    processes = [Process(name="controller", namespace=namespace, is_essential=True)]
    if options.has_builtin_simulator:
        processes.append(Process(name="simulator", namespace=namespace, is_essential=True))
    processes.append(Process(name="monitor", namespace=namespace))
    # In lockstep the simulation stops with the controller, and a dry run has no motors to damp.
    if not options.lockstep and not options.dry_run:
        processes.append(Process(name="watchdog", namespace=namespace))
    return processes + describe_external_nodes(options, settings.monitor)


def plan_processes(options: Options) -> list[Process]:
    """Validate all input, replace the values of `options` by the effective ones, and return the processes to start.

    Raises:
        InputError: An option, a ROS argument, a file or a DDS setting is invalid.
    """
    _validate_options(options)
    specs = load_component_specs(options)
    _apply_placement(options, specs)
    check_custom_specs(specs, "host" if options.command == "host" else "controller")
    remappings = _apply_remap_rules(options, specs)
    settings = _apply_parameters(options)
    if options.external_simulator:
        apply_external_simulator(options)
    optional_processes = _describe_optional_processes(options)
    if options.command == "real" and options.model in ("starter", "zero", "random"):
        _select_model(options, settings)  # raises; this error takes precedence over network errors
    environment = _configure_dds(options, remappings)
    if options.command != "watchdog":
        _select_model(options, settings)
    environment |= get_log_environment()
    # OpenBLAS worker threads would busy-wait and compete with the control loop.
    environment |= {"PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1"}
    processes = _describe_processes(options, settings) + optional_processes
    for process in processes:
        process.environment = environment | process.environment
    return processes
