"""Loads and validates the files that the options name. The launcher does this before it starts any process."""

from typing import NamedTuple

from sonic_ros.errors import InputError
from sonic_ros.inference.backends.registry import validate_backend, validate_planner_backend
from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import GraphSettings, load_settings
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.planning.modes import MODES
from sonic_ros.planning.planner import PlannerSpec, read_planner_spec
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import GENERATED_MODEL_NAMES, find_model
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.policy.releases import RELEASES

_SIMULATION_ONLY_MESSAGE = (
    "is for simulation only, and must not drive a real robot. Use model:=sonic (--model sonic)."
)


class LoadedModel(NamedTuple):
    """The validated inputs of a launch.

    Attributes:
        settings: The ROS parameter values.
        spec: The specification of the encoder and decoder.
        clips: The clips of `Options.motion`, of which only the first file has been read and validated for `spec`.
        planner_spec: The specification of the local or remote planner; None if there is no planner.
    """

    settings: GraphSettings
    spec: ModelSpec
    clips: ClipLibrary | tuple[()]
    planner_spec: PlannerSpec | None


def load_model(options: Options, settings: GraphSettings | None = None) -> LoadedModel:
    """Load the settings, model and clips that `options` names, without opening an inference engine.

    Args:
        options: The launch options.
        settings: The result of `load_settings`, if the caller already has it.

    Raises:
        InputError: An option or file is invalid, or a simulation-only model is requested for a real robot.
    """
    settings = settings or load_settings(options)
    for backend in filter(None, (options.backend, options.decoder_backend)):
        validate_backend(backend)
    if options.planner_backend:
        validate_planner_backend(options.planner_backend)
    is_real_robot = options.command == "real"
    if is_real_robot and options.model in ("starter", *GENERATED_MODEL_NAMES):
        raise InputError(f"The model {options.model} {_SIMULATION_ONLY_MESSAGE}")
    is_planner_local = ("planner" in options.remote_parts) == (options.command == "host")
    should_skip_download = not is_planner_local and options.model in RELEASES and not options.planner
    files = find_model(
        options.model,
        obs_config=options.obs_config,
        planner="none" if should_skip_download else options.planner,
    )
    model_spec = load_model_spec(files)
    if is_real_robot and model_spec.is_simulation_only:
        raise InputError(f"The model in {files.decoder.parent} {_SIMULATION_ONLY_MESSAGE}")
    clips: ClipLibrary | tuple[()] = ()
    if options.motion:
        model_spec.require_encoder()
        clips = ClipLibrary.open(
            options.motion, options.fps or None, model_spec.validate_clip, lockstep=options.lockstep
        )
    mode_count = settings.planning.mode_count
    planner_spec = read_planner_spec(files.planner, mode_count) if files.planner else None
    if "planner" in options.remote_parts and planner_spec is None:
        if is_planner_local:
            raise InputError(f"The model {options.model} has no planner to host. Specify one with --planner.")
        planner_spec = PlannerSpec(mode_count or len(MODES))
    return LoadedModel(settings, model_spec, clips, planner_spec)
