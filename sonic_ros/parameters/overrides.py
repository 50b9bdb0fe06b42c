"""Selects the values of a ROS parameter file or `-p` argument that apply to our nodes.

Each parameter has the value that ROS gives to the node that declares it, in every process that uses it. ROS
ignores undeclared parameters; here one is an error if it is intended for our nodes, and otherwise a warning.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.text import escape_text

WRITER_GROUPS = ("guards", "gains", "robot")
WATCHDOG_NODE_NAME = "watchdog"
ROBOT_WATCHDOG_NODE_NAME = "robot_watchdog"
NODE_NAMES = (
    "observation_builder",
    "lowcmd_writer",
    "monitor",
    "encoder",
    "decoder",
    "planner",
    "reporter",
    "controller",
    "host",
    "simulator",
    WATCHDOG_NODE_NAME,
    ROBOT_WATCHDOG_NODE_NAME,
)
_RCLPY_PARAMETERS = ("use_sim_time", "start_type_description_service")  # declared on every node
_MISSPELLING_SIMILARITY = 0.8  # difflib ratio; one swap of letters in a five-letter name gives 0.8
_MAX_LISTED_NAMES = 5


class ParameterSource(NamedTuple):
    """A parameter file, a `-p` argument, or the parameters of a components file.

    Attributes:
        label: The source's name in messages.
        sections: The values by node name pattern and parameter name.
        is_shared: Whether it may be intended for other packages' nodes, as a parent launch file's parameters are.
    """

    label: str
    sections: Mapping[str, Mapping[str, Any]]
    is_shared: bool = False


@dataclass
class ParameterOverrides:
    """The values that one source sets for one namespace.

    Attributes:
        values: The values by parameter name. Types and ranges are not checked.
        use_sim_time: Whether `use_sim_time` is true for any of our nodes; None if it is set for none.
        warnings: One line for each part of the source that has no effect.
    """

    values: dict[str, Any] = field(default_factory=dict)
    use_sim_time: bool | None = None
    warnings: list[str] = field(default_factory=list)


def get_declaring_node(parameter_name: str) -> str:
    """Return the name of the node that declares a parameter."""
    group = parameter_name.partition(".")[0]
    if group in WRITER_GROUPS:
        return "lowcmd_writer"
    return "monitor" if group == "monitor" else "observation_builder"


def _match_nodes(section_name: str, prefix: str, node_names: Collection[str]) -> list[str]:
    """Apply the rule of rclpy and rclcpp: `/*` matches one token of a node's full name, and `/**` any number."""
    pattern = re.compile(("/" + section_name.removeprefix("/")).replace("/*", r"(/\w+)"))
    return [node_name for node_name in node_names if pattern.fullmatch(prefix + node_name)]


def _is_similar(name: str, candidates: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(name.lower(), candidates, cutoff=_MISSPELLING_SIMILARITY))


def _has_close_match(name: str, known_names: Collection[str]) -> bool:
    """Return whether `name` is one of `known_names` with a misspelling, or at the wrong indentation level."""
    groups = {known_name.partition(".")[0] for known_name in known_names}
    group, separator, _ = name.partition(".")
    return (
        group in groups
        or (bool(separator) and _is_similar(group, groups))
        or any(
            known_name.endswith(f".{name}") or name.endswith(f".{known_name}") for known_name in known_names
        )
        or _is_similar(name, [*known_names, *_RCLPY_PARAMETERS])
    )


def _is_in_known_group(name: str, known_names: Collection[str]) -> bool:
    """Return whether `name` is in one of the groups of `known_names`, or is one of them with a misspelled group."""
    groups = {known_name.partition(".")[0] for known_name in known_names}
    group, separator, key = name.partition(".")
    similar_groups = difflib.get_close_matches(group.lower(), groups, cutoff=_MISSPELLING_SIMILARITY)
    return bool(separator) and (
        group in groups or any(f"{similar_group}.{key}" in known_names for similar_group in similar_groups)
    )


def _format_names(names: Collection[str]) -> str:
    text = ", ".join(list(names)[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


class _OverrideResolver:
    def __init__(
        self,
        source: ParameterSource,
        namespace: str,
        known_names: Collection[str],
        custom_nodes: Collection[str],
    ) -> None:
        self._sections = source.sections
        self._is_shared = source.is_shared
        self._custom_nodes = set(custom_nodes)
        self._node_names = list(dict.fromkeys((*NODE_NAMES, *custom_nodes)))
        self._known_names = known_names
        self._namespace = "/" + namespace.strip("/")
        self._prefix = self._namespace.rstrip("/") + "/"
        self._overrides = ParameterOverrides()

    def resolve_overrides(self) -> ParameterOverrides:
        matched_nodes = {
            section_name: _match_nodes(section_name, self._prefix, self._node_names)
            for section_name in self._sections
        }
        if not self._is_shared and not any(matched_nodes.values()):
            raise InputError(
                f"no section applies to our nodes in the namespace {self._namespace}; the sections are: "
                f"{_format_names(self._sections) or 'none'}. Set --namespace to match, or put the values under "
                "`/**:` and `ros__parameters:`."
            )
        for node_name in self._node_names:
            node_values: dict[str, Any] = {}
            for section_name, values in self._sections.items():
                if node_name in matched_nodes[section_name]:
                    node_values.update(values)
            self._apply_node_values(node_name, node_values)
        for section_name, node_names in matched_nodes.items():
            if node_names:
                self._check_matched_section(section_name, node_names)
            else:
                self._check_unmatched_section(section_name)
        return self._overrides

    def _apply_node_values(self, node_name: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name in self._known_names and get_declaring_node(name) == node_name:
                self._overrides.values[name] = value
            elif name in _RCLPY_PARAMETERS and not isinstance(value, bool):
                raise InputError(f"{name} is {value!r:.60}, but must be true or false.")
        if "use_sim_time" in values:
            self._overrides.use_sim_time = self._overrides.use_sim_time or values["use_sim_time"]

    def _is_misspelled(self, name: str, section_name: str, node_names: list[str]) -> bool:
        """Return whether the unknown parameter `name` is intended for a built-in node."""
        if self._custom_nodes.issuperset(node_names):
            return False
        if not section_name.endswith("*"):
            return True
        if self._is_shared:
            return _is_in_known_group(name, self._known_names)
        return _has_close_match(name, self._known_names)

    def _check_matched_section(self, section_name: str, node_names: list[str]) -> None:
        ignored_names = []
        for name, value in self._sections[section_name].items():
            if name in self._known_names:
                declaring_node = get_declaring_node(name)
                if declaring_node not in node_names and self._overrides.values.get(name) != value:
                    raise InputError(
                        f"{name} is in the section {section_name}, but is a parameter of {declaring_node}, whose "
                        f"value all our processes use. Move it to the section {self._prefix}{declaring_node} or /**."
                    )
            elif name in _RCLPY_PARAMETERS:
                if name == "start_type_description_service" and not value:
                    ignored_names.append(name)
            elif not self._is_misspelled(name, section_name, node_names):
                if not self._custom_nodes.issuperset(node_names):
                    ignored_names.append(name)
            elif any(known_name.startswith(f"{name}.") for known_name in self._known_names):
                raise InputError(
                    f"{name} is a group, but has the value {value!r:.60}. "
                    "Indent its parameters below it with spaces."
                )
            else:
                raise InputError(
                    f"There is no parameter {name} (section {section_name}). "
                    f"{format_suggestion(name, [*self._known_names, 'use_sim_time'])} "
                    "If it is for another node, move it to that node's section."
                )
        if ignored_names:
            node_qualifier = "the built-in" if self._custom_nodes else "our"
            self._overrides.warnings.append(
                f"{node_qualifier} nodes do not use {_format_names(ignored_names)} (section {section_name})."
            )

    def _check_unmatched_section(self, section_name: str) -> None:
        names = [name for name in self._sections[section_name] if name in self._known_names]
        if not names:
            return
        message = (
            f"the section {section_name} matches none of our nodes in the namespace {self._namespace}, "
            f"so its {_format_names(names)} will not apply."
        )
        node_name = section_name.rpartition("/")[2]
        is_namespace_missing = section_name in NODE_NAMES
        is_misspelled = node_name not in NODE_NAMES and _is_similar(node_name, NODE_NAMES)
        if (is_namespace_missing or is_misspelled) and not self._overrides.values.keys() >= set(names):
            raise InputError(f"{message} Rename the section to /**/{get_declaring_node(names[0])} or /**.")
        self._overrides.warnings.append(message)


def resolve_overrides(
    source: ParameterSource, namespace: str, known_names: Collection[str], custom_nodes: Collection[str] = ()
) -> ParameterOverrides:
    """Select the values of `source` that apply to our nodes.

    Args:
        source: The parameters.
        namespace: The ROS namespace of our nodes; empty for the root namespace.
        known_names: The names of all our parameters.
        custom_nodes: The names of the user's components, which may have any parameter.

    Raises:
        InputError: No section of an unshared source applies, or a value intended for our nodes would be ignored.
    """
    try:
        overrides = _OverrideResolver(source, namespace, known_names, custom_nodes).resolve_overrides()
    except InputError as error:
        raise InputError(escape_text(f"{source.label}: {error}")) from None
    overrides.warnings = [escape_text(f"{source.label}: {warning}") for warning in overrides.warnings]
    return overrides
