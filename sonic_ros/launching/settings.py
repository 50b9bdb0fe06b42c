"""Every ROS parameter: the controller's settings, and those of the other nodes."""

import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sonic_ros.launching.composition import load_component_specs, select_custom_specs
from sonic_ros.launching.options import Options
from sonic_ros.launching.share import find_share_file
from sonic_ros.parameters.fields import assign_from_source, iter_parameters, setting
from sonic_ros.parameters.overrides import ParameterSource
from sonic_ros.parameters.ros_arguments import RosArguments
from sonic_ros.parameters.sections import read_sections
from sonic_ros.pipeline.composition import StageSpec
from sonic_ros.pipeline.settings import Settings


@dataclass(kw_only=True)
class RobotSettings:
    """The `robot.*` parameters, for the handover from Unitree's controller."""

    accept_variant: int = setting(
        -1,
        "An unlisted mode_machine to accept. The robot must have 29 joints and an unlocked waist.",
        low=-1,
        high=255,
    )
    release_attempts: int = setting(
        5, "Maximum number of release requests to Unitree's controller, at intervals of 1 s.", low=1, high=30
    )


@dataclass(kw_only=True)
class MonitorSettings:
    """The `monitor.*` parameters."""

    frame_prefix: str = setting(
        "auto", "Prefix of every TF frame. auto uses the namespace, which keeps frames unique; '' adds none."
    )
    odometry: bool = setting(True, "Publish odom. Disable to use an external odometry source.")
    odometry_tf: bool = setting(
        True, "With odom, publish odom -> base_link. Disable if a filter publishes that transform."
    )
    description: bool = setting(
        True, "Publish robot_description and the link transforms. Disable to use a custom URDF."
    )
    ghost_offset: float = setting(
        0.0, "Offset of the reference model to the robot's left, in m.", low=-5.0, high=5.0, live=True
    )
    diagnostics_period: float = setting(1.0, "Period of /diagnostics, in s.", low=0.1, high=10.0, live=True)

    def get_frame_prefix(self, namespace: str) -> str:
        """Return the prefix of TF frames in `namespace`: empty, or a name with a trailing slash."""
        name = (namespace if self.frame_prefix == "auto" else self.frame_prefix).strip("/")
        return f"{name}/" if name else ""


@dataclass(kw_only=True)
class GraphSettings(Settings):
    """The controller's settings, plus the parameter groups that only the ROS nodes use."""

    robot: RobotSettings = field(default_factory=RobotSettings)
    monitor: MonitorSettings = field(default_factory=MonitorSettings)


@dataclass
class ResolvedParameters:
    """The result of applying every parameter source of a launch.

    Attributes:
        settings: The values of our parameters.
        use_sim_time: The value of that parameter, false if no source sets it.
        foreign_sections: The other parameters, for the user's components, by node name pattern.
        warnings: One line for each part of a source that has no effect.
    """

    settings: GraphSettings = field(default_factory=GraphSettings)
    use_sim_time: bool = False
    foreign_sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def get_node_sections(self, use_sim_time: bool) -> dict[str, dict[str, Any]]:
        """Return the sections of a parameter file that gives each node its effective values."""
        values = {parameter.name: parameter.value for parameter in iter_parameters(self.settings)}
        wildcard_values = self.foreign_sections.get("/**", {}) | values | {"use_sim_time": use_sim_time}
        return self.foreign_sections | {"/**": wildcard_values}


def _read_sources(options: Options, specs: list[StageSpec]) -> list[ParameterSource]:
    defaults_path = find_share_file("config/sonic.yaml")
    sources = [ParameterSource(str(defaults_path), read_sections(defaults_path))]
    component_sections = {f"/**/{spec.name}": spec.parameters for spec in specs if spec.parameters}
    if component_sections:
        sources.append(ParameterSource(options.components, component_sections))
    if options.params_file:
        path = Path(options.params_file).expanduser()
        sources.append(ParameterSource(str(path), read_sections(path)))
    return sources + RosArguments.parse(options.ros_arguments).read_parameter_sources()


def resolve_parameters(options: Options) -> ResolvedParameters:
    """Apply config/sonic.yaml, the components file, `params_file` and the ROS arguments. A later one overrides.

    Raises:
        InputError: A source is invalid, or has a misspelled name or an invalid value of one of our parameters.
    """
    specs = load_component_specs(options) if options.components else []
    custom_nodes = [spec.name for spec in select_custom_specs(specs)] if specs else []
    resolved = ResolvedParameters()
    own_names = {"use_sim_time", *(parameter.name for parameter in iter_parameters(resolved.settings))}
    for source in _read_sources(options, specs):
        overrides = assign_from_source(resolved.settings, source, options.namespace, custom_nodes)
        resolved.warnings += overrides.warnings
        if overrides.use_sim_time is not None:
            resolved.use_sim_time = overrides.use_sim_time
        if overrides.use_sim_time and not options.is_simulated:
            resolved.warnings.append(
                f"{source.label}: use_sim_time applies only to `sonic sim`; using the system clock."
            )
        if overrides.use_sim_time is False and options.use_sim_time:
            resolved.warnings.append(
                f"{source.label}: use_sim_time stays true, because of the lockstep or use_sim_time argument."
            )
        for section_name, values in source.sections.items():
            foreign_values = {name: value for name, value in values.items() if name not in own_names}
            if foreign_values:
                # rclpy applies the sections in order, so the section of the latest source moves to the end.
                earlier_values = resolved.foreign_sections.pop(section_name, {})
                resolved.foreign_sections[section_name] = earlier_values | foreign_values
    return resolved


def load_settings(options: Options) -> GraphSettings:
    """Return the values of our parameters; see `resolve_parameters`."""
    return resolve_parameters(options).settings


def format_default_parameter_file() -> str:
    """Return the content of config/sonic.yaml, which `make config` writes."""
    lines = [
        "# Every parameter with its default. Copy the entries to override into a file, and pass params_file:=FILE.",
        "/**:",
        "  ros__parameters:",
    ]
    previous_groups: list[str] = []
    previous_description = ""
    for parameter in iter_parameters(GraphSettings()):
        *groups, key = parameter.name.split(".")
        for depth, group in enumerate(groups):
            if groups[: depth + 1] != previous_groups[: depth + 1]:
                lines.append(f"{'  ' * (2 + depth)}{group}:")
        previous_groups = groups
        indent = "  " * (2 + len(groups))
        if parameter.description != previous_description:
            previous_description = parameter.description
            comment = parameter.description + (" Can be changed at run time." if parameter.is_live else "")
            lines += textwrap.wrap(
                comment, 116, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# "
            )
        lines.append(indent + yaml.safe_dump({key: parameter.value}).strip())
    return "\n".join(lines) + "\n"
