"""Creates a container with the components that the launch options list for it."""

import logging
from collections.abc import Sequence
from typing import Any

from sonic_ros.launching.composition import load_component_specs, select_custom_specs
from sonic_ros.launching.loading import load_model
from sonic_ros.nodes.composition.component import ContainerContext
from sonic_ros.nodes.composition.container import Container
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.pipeline.composition import StageSpec
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.planning.modes import MODES
from sonic_ros.planning.planner import PlannerSpec

_PLANNER_NAME = "planner"


def _create_resources(runtime: Runtime, specs: list[StageSpec]) -> StageResources:
    options = runtime.options
    logging.disable(logging.WARNING)  # the launcher has loaded the same files, and printed their warnings
    try:
        model = load_model(options, runtime.settings)
    finally:
        logging.disable(logging.NOTSET)
    hosted_names = {spec.name for spec in specs if spec.container == "host"}
    planner_spec = model.planner_spec
    if planner_spec is None and any(spec.name == _PLANNER_NAME for spec in select_custom_specs(specs)):
        planner_spec = PlannerSpec(model.settings.planning.mode_count or len(MODES))
    return StageResources(
        model_spec=model.spec,
        settings=model.settings,
        clips=model.clips,
        planner_spec=planner_spec,
        backend=options.backend,
        decoder_backend=options.decoder_backend,
        planner_backend=options.planner_backend,
        fp16=options.fp16,
        lockstep=options.lockstep,
        model_fingerprint=model.spec.compute_fingerprint() if hosted_names - {_PLANNER_NAME} else 0,
        is_planner_remote=_PLANNER_NAME in hosted_names,
    )


def create_container(
    runtime: Runtime, name: str, stage_hosts: Sequence[type[StageComponent[Any]]] = ()
) -> tuple[Container, list[StageSpec]]:
    """Return an empty container, and the components to load into it. The built-in planner needs a planner file.

    Args:
        runtime: The process.
        name: "controller" or "host".
        stage_hosts: See `Container`.

    Raises:
        InputError: The model or the components file is invalid.
    """
    node = runtime.create_node(name)
    specs = load_component_specs(runtime.options)
    resources = _create_resources(runtime, specs)
    if resources.planner_spec is None:
        specs = [spec for spec in specs if spec.name != _PLANNER_NAME]
    context = ContainerContext(runtime, CallQueue(), any(spec.container != name for spec in specs))
    return Container(node, context, resources, stage_hosts), [
        spec for spec in specs if spec.container == name
    ]
