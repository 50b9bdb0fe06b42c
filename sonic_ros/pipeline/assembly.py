"""Creates and connects stages without a container."""

from collections.abc import Mapping
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.parameters.fields import assign_values
from sonic_ros.pipeline.bus import Bus
from sonic_ros.pipeline.composition import (
    BUILDER_NAME,
    WRITER_NAME,
    StageSpec,
    create_load_error,
    load_plugin,
    merge_stage_entries,
)
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.stage import BusClient, LocalHost, Stage, StageOptions
from sonic_ros.pipeline.stages.decoder import DecoderStage
from sonic_ros.pipeline.stages.encoder import EncoderStage
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.pipeline.stages.observation_builder import ObservationBuilderStage
from sonic_ros.pipeline.stages.planner import PlannerStage
from sonic_ros.pipeline.stages.reporter import ReporterStage
from sonic_ros.planning.modes import MODES
from sonic_ros.planning.planner import PlannerSpec

_BUILTIN_SPECS = {
    name: StageSpec(name=name, plugin=stage_class)
    for name, stage_class in (
        (WRITER_NAME, LowCmdWriterStage),
        (BUILDER_NAME, ObservationBuilderStage),
        ("encoder", EncoderStage),
        ("decoder", DecoderStage),
        ("planner", PlannerStage),
        ("reporter", ReporterStage),
    )
}


def _select_specs(resources: StageResources, entries: Mapping[str, Any]) -> list[StageSpec]:
    specs = merge_stage_entries(_BUILTIN_SPECS, entries)
    planner_plugin = specs["planner"].plugin
    has_user_planner = not (planner_plugin is PlannerStage or str(planner_plugin).startswith("sonic_ros."))
    if "reporter" not in entries:
        del specs["reporter"]  # its records cost time on each tick
    if resources.planner_spec is None and has_user_planner:
        resources.planner_spec = PlannerSpec(resources.settings.planning.mode_count or len(MODES))
    elif resources.planner_spec is None:
        del specs["planner"]
    return list(specs.values())


def _create_stage(spec: StageSpec, bus: Bus, resources: StageResources) -> BusClient:
    is_builtin = spec.name in _BUILTIN_SPECS and spec.plugin is _BUILTIN_SPECS[spec.name].plugin
    host = LocalHost(spec.name, spec.remappings, {} if is_builtin else spec.parameters)
    try:
        if is_builtin:
            assign_values(resources.settings, spec.parameters)
        options = StageOptions(bus=bus, resources=resources, host=host)
        stage: BusClient = load_plugin(spec.plugin).from_stage_options(options)
        host.check_overrides()
        if isinstance(stage, Stage) and not is_builtin:  # the others also have ordinary ROS topics
            host.check_remappings()
    except Exception as error:
        if is_builtin and not isinstance(error, InputError):
            raise
        raise create_load_error(spec, error) from error
    return stage


def assemble_stages(bus: Bus, resources: StageResources, entries: Mapping[str, Any]) -> dict[str, BusClient]:
    """Create the built-in stages with `entries` applied, connect them, and return them by name.

    The built-in planner is created only if `resources` has a planner spec, and the reporter only if `entries` names it.

    Raises:
        InputError: An entry is invalid, a stage fails to load, or a subscription has no publisher.
    """
    stages: dict[str, BusClient] = {}
    try:
        for spec in _select_specs(resources, entries):
            stages[spec.name] = _create_stage(spec, bus, resources)
        bus.connect(stages[WRITER_NAME])
        bus.check_connections()
    except BaseException:
        for stage in stages.values():
            stage.close()
        raise
    return stages
