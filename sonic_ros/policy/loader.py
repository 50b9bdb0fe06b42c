"""Loads a `ModelSpec`, and checks the model's files against each other before anything runs."""

import logging
import math
from pathlib import Path

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.inference.graphs import read_signature
from sonic_ros.policy.config import format_layout_table, read_observation_config
from sonic_ros.policy.exports.export_spec import load_export_spec
from sonic_ros.policy.family import Term
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import NUM_JOINTS

logger = logging.getLogger(__name__)


def _validate_network(
    path: Path, terms: tuple[Term, ...], expected_output_size: int, config_path: Path
) -> dict[str, str]:
    """Compare the graph's sizes with the config's, and return its metadata."""
    signature = read_signature(path)
    tensors = [*signature.inputs.values(), *signature.outputs.values()]
    is_float32 = all(tensor.dtype == np.float32 for tensor in tensors)
    if len(signature.inputs) != 1 or len(signature.outputs) != 1 or not is_float32:
        raise InputError(
            f"{path}: it must have one float32 input and one float32 output, and has {list(signature.inputs)} "
            f"and {list(signature.outputs)}. Export it with SONIC's exporter."
        )
    input_size, output_size = (math.prod(tensor.shape) for tensor in tensors)
    config_size = sum(term.size for term in terms)
    if input_size != config_size:
        raise InputError(
            f"{path} takes {input_size} values, but {config_path} lists {config_size} for it. "
            f"Use the config that came with this model.\n{format_layout_table(terms)}"
        )
    if output_size != expected_output_size:
        raise InputError(
            f"{path} outputs {output_size} values; expected {expected_output_size}. "
            "Use the files of one model, for the 29-joint G1."
        )
    return dict(signature.metadata)


def _load_sonic_spec(files: ModelFiles) -> ModelSpec:
    config = read_observation_config(files.config, with_encoder=files.encoder is not None)
    metadata = _validate_network(files.decoder, config.decoder_terms, NUM_JOINTS, files.config)
    token_size = config.token_slice.stop - config.token_slice.start
    if files.encoder and token_size:
        metadata |= _validate_network(files.encoder, config.encoder_terms, token_size, files.config)
    return ModelSpec(files, config, metadata, issues=config.issues)


def load_model_spec(files: ModelFiles, *, log_issues: bool = True) -> ModelSpec:
    """Read the specification of a SONIC model or of an export.

    Args:
        files: The model's files.
        log_issues: Log each of `ModelSpec.issues` as a warning. False if the caller reports them.

    Raises:
        InputError: A file is invalid, or the files do not match each other.
    """
    model_spec = load_export_spec(files) if files.is_mjlab_export else _load_sonic_spec(files)
    if log_issues:
        for issue in model_spec.issues:
            logger.warning("warning: %s", issue.message)
    return model_spec
