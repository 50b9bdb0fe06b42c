"""The components of a launch: config/components.yaml, the user's components file and the `remote` option."""

import dataclasses
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.launching.options import Options
from sonic_ros.launching.process import CONTAINER_NAMES
from sonic_ros.launching.share import find_share_file
from sonic_ros.parameters.rcl_parser import check_arguments
from sonic_ros.pipeline.components_file import load_components_file, read_components_file
from sonic_ros.pipeline.composition import (
    BUILDER_NAME,
    WRITER_NAME,
    StageSpec,
    load_plugin,
    merge_stage_entries,
)

_CONTROLLER_ONLY_NAMES = (WRITER_NAME, BUILDER_NAME, "reporter")
_REMOTE_PARTS = {"encoder": "policy", "decoder": "policy", "planner": "planner"}


def _load_builtin_specs() -> dict[str, StageSpec]:
    return merge_stage_entries({}, read_components_file(find_share_file("config/components.yaml")))


def _is_parameter_value(value: Any) -> bool:
    types = set(map(type, value if isinstance(value, list) else [value]))
    return len(types) == 1 and types <= {bool, int, float, str}


def _validate_spec(spec: StageSpec) -> None:
    if spec.container not in CONTAINER_NAMES:
        raise InputError(
            f"{spec.name}.container is {spec.container!r:.60}; expected {' or '.join(CONTAINER_NAMES)}."
        )
    if spec.name in _CONTROLLER_ONLY_NAMES and spec.container != "controller":
        raise InputError(f"{spec.name} must run in the container controller. Remove its container key.")
    if spec.name in CONTAINER_NAMES:
        raise InputError(f"{spec.name} is the name of a container's node. Rename the component.")
    for source, target in spec.remappings.items():
        if source.startswith("__") or ":" in source or not check_arguments(["-r", f"{source}:={target}"]):
            raise InputError(
                f"{spec.name}.remappings has {source!r:.60}: {target!r:.60}; expected two topic or service names "
                "of letters, digits, _ and /."
            )
    for name, value in spec.parameters.items():
        if not _is_parameter_value(value):
            raise InputError(
                f"The parameter {name} of {spec.name} is {value!r:.60}; expected a boolean, a number, a string, "
                "or a non-empty list of one of these types."
            )


def load_component_specs(options: Options) -> list[StageSpec]:
    """Return the components of both containers in load order, and make the user's plugins importable.

    Raises:
        InputError: The components file is invalid.
    """
    specs = _load_builtin_specs()
    if options.components:
        path = Path(options.components).expanduser()
        entries = load_components_file(path)
        try:
            specs = merge_stage_entries(specs, entries)
            for spec in specs.values():
                _validate_spec(spec)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return [
        dataclasses.replace(spec, container="host")
        if _REMOTE_PARTS.get(name) in options.remote_parts
        else spec
        for name, spec in specs.items()
    ]


def select_custom_specs(specs: list[StageSpec]) -> list[StageSpec]:
    """Return the `specs` that add a component or replace a built-in one."""
    builtin_plugins = {name: spec.plugin for name, spec in _load_builtin_specs().items()}
    return [spec for spec in specs if spec.plugin != builtin_plugins.get(spec.name)]


def check_custom_specs(specs: list[StageSpec], container: str) -> None:
    """Import the user's plugins that run in `container`. Those of the other container may be on another host.

    Raises:
        InputError: A plugin cannot be imported, or is not a component.
    """
    for spec in select_custom_specs(specs):
        if spec.container == container:
            try:
                load_plugin(spec.plugin)
            except InputError as error:
                raise InputError(f"Cannot load {spec.name}. {error}") from None
