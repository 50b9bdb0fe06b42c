"""The list of stages: its entries and their plugins.

`config/components.yaml`, a user's components file and `Controller.load(stages=...)` share one format: a mapping
from each name to its `plugin`, `container`, `parameters` and `remappings`, all of them optional.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from sonic_ros.errors import InputError, format_suggestion

ENTRY_POINT_GROUP = "sonic_ros.components"
WRITER_NAME = "lowcmd_writer"
BUILDER_NAME = "observation_builder"
_NODE_NAME_PATTERN = re.compile(r"[A-Za-z_]\w{0,254}", re.ASCII)
_PLUGIN_PATTERN = re.compile(r"[\w.]+:[\w.]+")
_ENTRY_TYPES: dict[str, Any] = {
    "plugin": (str, type),
    "container": str,
    "parameters": Mapping,
    "remappings": Mapping,
}


@dataclass(frozen=True, kw_only=True)
class StageSpec:
    """One entry of the list.

    Attributes:
        name: The node's name.
        plugin: `module:Class`, the name of an entry point in `sonic_ros.components`, or the class itself.
        container: The process that runs it. It has no effect without ROS.
        parameters: By dotted name.
        remappings: From the topic names in the stage's code to the actual ones.
    """

    name: str
    plugin: str | type
    container: str = "controller"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    remappings: Mapping[str, str] = field(default_factory=dict)


def _flatten_parameters(parameters: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat_parameters = {}
    for key, value in parameters.items():
        if isinstance(value, Mapping):
            flat_parameters.update(_flatten_parameters(value, f"{prefix}{key}."))
        else:
            flat_parameters[f"{prefix}{key}"] = value
    return flat_parameters


def _validate_entry(name: object, entry: object) -> None:
    if not (isinstance(name, str) and _NODE_NAME_PATTERN.fullmatch(name)):
        raise InputError(f"{name!r:.60} is not a valid component name. Use letters, digits and _.")
    if not isinstance(entry, Mapping):
        raise InputError(f"{name} is {entry!r:.60}; expected a mapping of {', '.join(_ENTRY_TYPES)}.")
    for key, value in entry.items():
        if key not in _ENTRY_TYPES:
            raise InputError(f"{name} has the unknown key {key!r:.60}. Use {', '.join(_ENTRY_TYPES)}.")
        if not isinstance(value, _ENTRY_TYPES[key]):
            expected = "a mapping" if _ENTRY_TYPES[key] is Mapping else "a string"
            raise InputError(f"{name}.{key} is {value!r:.60}; expected {expected}.")
    for source, target in entry.get("remappings", {}).items():
        if not (isinstance(source, str) and isinstance(target, str) and source and target):
            raise InputError(
                f"{name}.remappings has {source!r:.60}: {target!r:.60}; expected two topic names."
            )


def validate_stage_entries(entries: Mapping[Any, Any]) -> None:
    """Raise `InputError` if a name, a key or the type of a value is invalid."""
    for name, entry in entries.items():
        _validate_entry(name, entry)


def merge_stage_entries(specs: Mapping[str, StageSpec], entries: Mapping[Any, Any]) -> dict[str, StageSpec]:
    """Return `specs` with `entries` applied: an entry overrides the spec of the same name, or adds one.

    Parameters and remappings are merged key by key.

    Raises:
        InputError: An entry is malformed, is new and has no plugin, or replaces `lowcmd_writer`.
    """
    validate_stage_entries(entries)
    merged_specs = dict(specs)
    for name, entry in entries.items():
        if name not in specs and "plugin" not in entry:
            raise InputError(
                f"{name} is not a built-in component, so it needs `plugin: module:Class`. "
                f"{format_suggestion(name, specs)}"
            )
        spec = specs.get(name) or StageSpec(name=name, plugin=entry["plugin"])
        plugin = entry.get("plugin", spec.plugin)
        if name == WRITER_NAME and plugin != spec.plugin:
            raise InputError(
                f"{WRITER_NAME} cannot be replaced, since it runs the guards. Remove its plugin."
            )
        merged_specs[name] = dataclasses.replace(
            spec,
            plugin=plugin,
            container=entry.get("container", spec.container),
            parameters={**spec.parameters, **_flatten_parameters(entry.get("parameters", {}))},
            remappings={**spec.remappings, **entry.get("remappings", {})},
        )
    return merged_specs


def _find_entry_point(plugin: str) -> EntryPoint:
    if _PLUGIN_PATTERN.fullmatch(plugin):
        return EntryPoint(plugin, plugin, ENTRY_POINT_GROUP)
    installed_plugins = entry_points(group=ENTRY_POINT_GROUP)
    if plugin not in installed_plugins.names:
        hint = (
            format_suggestion(plugin, installed_plugins.names) if installed_plugins else "None is installed."
        )
        raise InputError(
            f"The plugin {plugin!r:.100} is neither module:Class nor an entry point in {ENTRY_POINT_GROUP}. {hint}"
        )
    return installed_plugins[plugin]


def create_load_error(spec: StageSpec, error: BaseException) -> InputError:
    """Return the error to report when creating the stage or component of `spec` has raised `error`."""
    cause = error if isinstance(error, InputError) else f"It raised {type(error).__name__}: {error}"
    return InputError(f"Cannot load {spec.name or spec.plugin}. {cause}")


def load_plugin(plugin: str | type) -> Any:
    """Import and return a subclass of `Stage` or of `Component`.

    Raises:
        InputError: The plugin cannot be imported, or is another kind of object.
    """
    plugin_class = plugin
    if isinstance(plugin, str):
        entry_point = _find_entry_point(plugin)
        try:
            plugin_class = entry_point.load()
        except (Exception, SystemExit) as error:  # a user's module can raise anything
            raise InputError(f"Cannot import the plugin {plugin}: {type(error).__name__}: {error}") from error
    if not (isinstance(plugin_class, type) and hasattr(plugin_class, "from_stage_options")):
        raise InputError(f"The plugin {plugin} is not a subclass of Stage or Component.")
    return plugin_class
