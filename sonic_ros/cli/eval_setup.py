"""Turns the options of `sonic eval` into its models, its goals and its manifest."""

import argparse
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.evaluation.conditions import Conditions, Criteria
from sonic_ros.evaluation.provenance import (
    compute_model_hash,
    compute_plugin_hashes,
    compute_scene_hash,
    get_version,
)
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.sources import ListedGoal, iter_source_goals
from sonic_ros.launching.settings import GraphSettings
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY
from sonic_ros.motion.options import get_requested_orders
from sonic_ros.parameters.fields import assign_from_source, iter_parameters
from sonic_ros.parameters.overrides import NODE_NAMES, ParameterSource
from sonic_ros.parameters.sections import read_sections
from sonic_ros.pipeline.components_file import read_components_file
from sonic_ros.pipeline.settings import Settings
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import ModelFiles, find_model, get_default_simulation_model
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.sim.config import WorldConfig, parse_start_pose, resolve_scene
from sonic_ros.sim.validation import validate_world
from sonic_ros.text import escape_text

_DEFAULT_VELOCITIES = (Velocity(0.5, 0, 0), Velocity(0, 0.3, 0), Velocity(0.5, 0, 0.5))

logger = logging.getLogger(__name__)


def load_models(args: argparse.Namespace) -> dict[str, ModelSpec]:
    """Return each `--model` by a unique name, in order."""
    needs_planner = bool(args.velocity or not args.motion)  # the released planner is a large download
    model_specs = {}
    name_counts: Counter[str] = Counter()
    for model in args.model or [""]:
        files = find_model(
            model or get_default_simulation_model(needs_planner=needs_planner),
            obs_config=args.obs_config,
            planner=args.planner if needs_planner else "none",
        )
        name = escape_text(files.name)
        name_counts[name] += 1
        model_spec = load_model_spec(files)
        model_spec.require_encoder()
        model_specs[name if name_counts[name] == 1 else f"{name} #{name_counts[name]}"] = model_spec
    return model_specs


def _can_walk(model_spec: ModelSpec) -> bool:
    return model_spec.follows_velocity or bool(model_spec.files.planner)


def _list_velocities(velocities: Iterable[Velocity]) -> list[list[ListedGoal]]:
    return [
        [ListedGoal.from_name(velocity, "velocity {:g}, {:g}, {:g}".format(*velocity))]
        for velocity in velocities
    ]


def _list_default_goals(model_spec: ModelSpec) -> list[list[ListedGoal]]:
    sources = []
    if model_spec.embedded_clips:
        sources.append([ListedGoal.from_name(None, model_spec.embedded_clips[0].name)])
    if not model_spec.files.is_mjlab_export:
        sources.append(sorted(iter_source_goals(BUNDLED_CLIPS_DIRECTORY), key=lambda goal: goal.sort_key))
    if _can_walk(model_spec) and not model_spec.embedded_clips:
        sources += _list_velocities(_DEFAULT_VELOCITIES)
    if not sources:
        raise InputError(
            f"The model {model_spec.files.name} has no embedded motion. Specify the one it tracks with --motion."
        )
    return sources


def list_goals(
    args: argparse.Namespace, model_specs: Iterable[ModelSpec], velocities: list[Velocity]
) -> list[Iterable[ListedGoal]]:
    """Return the goals of each source. Those of `--motion` are listed when they are consumed."""
    if not args.motion and not velocities:
        first_sources, *other_sources = map(_list_default_goals, model_specs)
        if any(sources != first_sources for sources in other_sources):
            raise InputError("The models have different default tasks. Specify --motion or --velocity.")
        return list(first_sources)
    for model_spec in model_specs:
        if not _can_walk(model_spec) and any(velocity.is_moving for velocity in velocities):
            raise InputError(
                f"The model {model_spec.files.name} has no planner and no velocity input. "
                "Specify a --motion, or a planner with --planner."
            )
    if args.encoder_mode is not None and not args.motion:
        raise InputError("--encoder-mode applies only to clips. Specify a --motion, or omit it.")
    return [*map(iter_source_goals, args.motion), *_list_velocities(velocities)]


def _find_encoder_mode(model_spec: ModelSpec, requested_mode: str | None) -> int | None:
    if requested_mode is None:
        return None
    modes = model_spec.config.modes
    for mode_id, mode in modes.items():
        if requested_mode in (str(mode_id), mode.name):
            return mode_id
    names = ", ".join(f"{mode.name} ({mode_id})" for mode_id, mode in modes.items()) or "none"
    raise InputError(
        f"--encoder-mode is {requested_mode!r}; the modes of {model_spec.files.name} are: {names}."
    )


def _read_parameters(path: Path | None) -> dict[str, Any]:
    """Return the controller's parameters that the file sets, and warn of its other values."""
    if path is None:
        return {}
    sections = read_sections(path)
    values = assign_from_source(GraphSettings(), ParameterSource(str(path), sections), "").values
    controller_names = {parameter.name for parameter in iter_parameters(Settings())}
    parameters = {name: value for name, value in values.items() if name in controller_names}
    ignored_names = sorted({name for section in sections.values() for name in section} - parameters.keys())
    if ignored_names:
        logger.warning(
            "%s: `sonic eval` ignores %s. It reads the controller's own parameters in the root namespace; "
            "put those of your components in the --components file.",
            path,
            ", ".join(ignored_names),
        )
    return parameters


def _read_stages(path: Path | None, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a components file. As in a launch, `parameters` override a built-in's own."""
    entries = read_components_file(path) if path else {}
    for name, entry in entries.items():
        if name in NODE_NAMES and isinstance(entry, dict) and isinstance(entry.get("parameters"), dict):
            entry["parameters"] = _override_values(entry["parameters"], parameters)
    return entries


def _override_values(
    values: Mapping[str, Any], overrides: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    return {
        key: _override_values(value, overrides, f"{prefix}{key}.")
        if isinstance(value, dict)
        else overrides.get(f"{prefix}{key}", value)
        for key, value in values.items()
    }


def _make_paths_absolute(files: ModelFiles) -> ModelFiles:
    """A Dask worker has another working directory."""
    return ModelFiles._make(value.absolute() if isinstance(value, Path) else value for value in files)


def create_evaluations(
    args: argparse.Namespace, model_specs: Mapping[str, ModelSpec]
) -> dict[str, Evaluation]:
    """Return the evaluation of each model, by its name. The caller sets their `run_count`."""
    parameters = _read_parameters(args.params_file)
    stages = _read_stages(args.components, parameters)
    world = WorldConfig(resolve_scene(args.scene), parse_start_pose(args.start_pose), args.self_collision)
    scene_hash = compute_scene_hash(world)
    validate_world(world)
    evaluations = {}
    for name, model_spec in model_specs.items():
        if args.batch_size > 1 and not model_spec.has_encoder:
            raise InputError(f"The model {name} has no encoder, and cannot be batched. Omit --batch-size.")
        evaluations[name] = Evaluation(
            files=_make_paths_absolute(model_spec.files),
            model_hash=compute_model_hash(model_spec.files),
            backend=args.backend,
            batch_size=args.batch_size if model_spec.has_encoder else 1,
            stages=stages,
            components_file=args.components and args.components.absolute(),
            parameters=parameters,
            encoder_mode=_find_encoder_mode(model_spec, args.encoder_mode),
            fps=args.fps,
            orders=get_requested_orders(args),
            conditions=Conditions(
                world=world,
                scene_hash=scene_hash,
                push_speed=args.push,
                delay=args.delay / 1000,
                noise_scale=args.noise,
                payload_mass=args.payload,
            ),
            criteria=Criteria(
                max_joint_rms=args.max_joint_rms,
                max_velocity_error=args.max_velocity_error,
                require_tracking=args.require_tracking,
            ),
        )
    return evaluations


def build_manifest(args: argparse.Namespace, evaluations: Mapping[str, Evaluation]) -> dict[str, Any]:
    """Return everything that a row depends on, besides its goal. Conditions are named after their options."""
    evaluation = next(iter(evaluations.values()))
    option_names: tuple[str, ...] = (
        "backend",
        "start",
        "seconds",
        "push",
        "delay",
        "noise",
        "payload",
        "seed",
        "repeats",
    )
    option_names += ("encoder_mode", "fps", "joint_order", "quat_order")
    conditions = {name: getattr(args, name) for name in option_names}
    conditions |= {
        name: None if value == math.inf else value for name, value in asdict(evaluation.criteria).items()
    }
    world = evaluation.conditions.world
    conditions |= {
        "scene": world.scene,
        "scene_hash": evaluation.conditions.scene_hash or None,
        "start_pose": world.start_pose or None,
        "self_collision": world.has_self_collision,
        "plugin_hashes": compute_plugin_hashes(args.components, evaluation.stages) if args.components else {},
    }
    return {
        "version": get_version(),
        "models": {name: evaluation.model_hash for name, evaluation in evaluations.items()},
        "conditions": conditions | {"parameters": evaluation.parameters, "components": evaluation.stages},
    }
