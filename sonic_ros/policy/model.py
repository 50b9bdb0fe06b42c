"""Resolves a model's name or path to its files."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import yaml

from sonic_ros.errors import InputError
from sonic_ros.files import get_cache_directory, write_atomically
from sonic_ros.policy.hub import download_files, find_cached_files
from sonic_ros.policy.releases import PLANNER_FILENAME, RELEASES, build_observation_config

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
GeneratedModelName = Literal["zero", "random"]
GENERATED_MODEL_NAMES: tuple[GeneratedModelName, ...] = ("zero", "random")
MODEL_NAMES = (*RELEASES, "starter", *GENERATED_MODEL_NAMES)
ENCODER_FILENAME = "model_encoder.onnx"
DECODER_FILENAME = "model_decoder.onnx"
CONFIG_FILENAME = "observation_config.yaml"
LOCAL_PLANNER_FILENAME = "planner.onnx"


class ModelFiles(NamedTuple):
    """The paths of a model's files.

    Attributes:
        name: The name or path that the user specified.
        decoder: The decoder, or the only network of an mjlab export.
        config: The observation config. For an mjlab export, its deploy.yaml or, without one, its network.
    """

    name: str
    decoder: Path
    encoder: Path | None
    config: Path
    planner: Path | None
    is_mjlab_export: bool = False


def _list_release_filenames(release_name: str) -> list[str]:
    directory = RELEASES[release_name].directory
    return [
        str(Path(directory, filename)) for filename in (CONFIG_FILENAME, ENCODER_FILENAME, DECODER_FILENAME)
    ]


def get_default_simulation_model(*, needs_planner: bool = True) -> str:
    """Return "sonic" if it is cached, with its planner if `needs_planner`, and otherwise "starter"."""
    if not find_cached_files(_list_release_filenames("sonic")):
        return "starter"
    if needs_planner and not find_cached_files([PLANNER_FILENAME]):
        return "starter"
    return "sonic"


def generate_model(
    weight_type: str, release_name: str, output_directory: Path, *, seed: int = 0, with_planner: bool = False
) -> None:
    """Write full-size untrained networks, and their observation config.

    Args:
        weight_type: One of `generate.WEIGHT_TYPES`.
        release_name: The release whose graph shapes and config are reproduced.
        output_directory: Created if it does not exist.
        seed: Seeds the weights.
        with_planner: Also write a planner, of 730 MB.

    Raises:
        InputError: `seed` is negative, or one of the files exists or cannot be written.
    """
    from sonic_ros.inference.generate import write_networks, write_planner

    if seed < 0:
        raise InputError(f"The seed is {seed}; expected 0 or more.")
    planner_filenames = [LOCAL_PLANNER_FILENAME] if with_planner else []
    for filename in (ENCODER_FILENAME, DECODER_FILENAME, CONFIG_FILENAME, *planner_filenames):
        path = output_directory / filename
        if path.exists():
            raise InputError(f"{path}: it exists, and will not be overwritten. Specify an empty directory.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        write_networks(weight_type, release_name, output_directory, seed)
        if with_planner:
            write_planner(weight_type, output_directory / LOCAL_PLANNER_FILENAME, seed)
        config_text = yaml.safe_dump(build_observation_config(release_name), sort_keys=False)
        (output_directory / CONFIG_FILENAME).write_text(config_text)
    except OSError as error:
        raise InputError(
            f"{output_directory}: cannot write the model ({error.strerror}). Specify another directory."
        ) from None


def _get_or_generate_model(name: GeneratedModelName) -> Path:
    """Return the cache directory of a generated model, after generating it if necessary."""
    directory = get_cache_directory() / "models" / name
    config_path = directory / CONFIG_FILENAME
    if not config_path.exists():
        # The config is moved last, so its presence marks the directory as complete.
        with write_atomically(config_path) as temporary_path:
            generate_model(name, "sonic", temporary_path.parent)
            for filename in (ENCODER_FILENAME, DECODER_FILENAME):
                temporary_path.with_name(filename).replace(directory / filename)
    return directory


def _find_planner(directory: Path) -> Path | None:
    """Search beside the networks, and then where upstream's download script saves the planner."""
    upstream_path = directory.resolve().parent.parent / "planner/target_vel/V2" / PLANNER_FILENAME
    candidate_paths = (directory / LOCAL_PLANNER_FILENAME, directory / PLANNER_FILENAME, upstream_path)
    return next(filter(Path.exists, candidate_paths), None)


def _find_export_files(name: str, network_path: Path) -> ModelFiles:
    run_directory = network_path.absolute().parent.parent
    candidate_paths = (network_path.parent / "deploy.yaml", run_directory / "params/deploy.yaml")
    config_path = next(filter(Path.exists, candidate_paths), network_path)
    return ModelFiles(name, network_path, None, config_path, None, is_mjlab_export=True)


def _find_network(directory: Path) -> Path:
    """Return a network of the only policy in `directory`."""
    for pattern in (DECODER_FILENAME, "*_decoder.onnx", "*_encoder.onnx", "*.onnx", "exported/*.onnx"):
        paths = sorted(directory.glob(pattern))
        if len(paths) > 1:
            raise InputError(
                f"{directory}: it contains {', '.join(path.name for path in paths)}. Specify one of them."
            )
        if paths:
            return paths[0]
    return directory / DECODER_FILENAME


def _find_local_files(name: str, path: Path) -> ModelFiles:
    path = _find_network(path) if path.is_dir() else path
    prefix = re.sub(r"_(de|en)coder\.onnx$", "", str(path))
    if prefix.lower().endswith(".onnx") or (prefix == str(path) and path.is_file()):
        return _find_export_files(name, path)
    decoder_path = Path(f"{prefix}_decoder.onnx")
    encoder_path = Path(f"{prefix}_encoder.onnx")
    if not decoder_path.exists():
        raise InputError(
            f"{name}: this is not a model, since {decoder_path} does not exist. Specify a directory that contains "
            f"{DECODER_FILENAME}, a prefix of `_decoder.onnx`, an mjlab export's .onnx file, "
            f"or one of: {', '.join(MODEL_NAMES)}."
        )
    return ModelFiles(
        name,
        decoder_path,
        encoder_path if encoder_path.exists() else None,
        decoder_path.parent / CONFIG_FILENAME,
        _find_planner(decoder_path.parent),
    )


def find_model(model: str | Path, *, obs_config: str | Path = "", planner: str | Path = "") -> ModelFiles:
    """Locate, download or generate a model.

    Args:
        model: One of `MODEL_NAMES`, a directory, upstream's `--cp` prefix, or an mjlab export's `.onnx` file.
        obs_config: Replaces the model's own observation config, or an export's deploy.yaml.
        planner: Replaces the model's own planner. "none" disables the planner.

    Raises:
        InputError: `model` does not exist, is ambiguous, or cannot be downloaded.
    """
    name = str(model)
    if name in RELEASES:
        config_path, encoder_path, decoder_path = download_files(_list_release_filenames(name))
        planner_path = None if planner else download_files([PLANNER_FILENAME])[0]
        files = ModelFiles(name, decoder_path, encoder_path, config_path, planner_path)
    elif name in GENERATED_MODEL_NAMES:
        files = _find_local_files(name, _get_or_generate_model(name))
    else:
        files = _find_local_files(name, STARTER_DIRECTORY if name == "starter" else Path(model).expanduser())
    if obs_config:
        files = files._replace(config=Path(obs_config).expanduser())
    if planner:
        files = files._replace(planner=None if planner == "none" else Path(planner).expanduser())
    return files
