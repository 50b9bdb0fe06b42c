"""Text descriptions of a model, for `sonic check`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonic_ros.inference.cache import compute_digest
from sonic_ros.inference.graphs import read_signature
from sonic_ros.planning.velocity_limits import read_velocity_range
from sonic_ros.policy.config import format_layout_table
from sonic_ros.policy.exports.export_spec import ExportModelSpec
from sonic_ros.policy.exports.terms import ExportTerm
from sonic_ros.policy.model import GENERATED_MODEL_NAMES, STARTER_DIRECTORY, ModelFiles
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.policy.releases import HUB_REPOSITORY
from sonic_ros.robot.joints import CONTROL_RATE, NAMES


def _describe_origin(path: Path, files: ModelFiles) -> str:
    snapshot = next((directory for directory in path.parents if directory.parent.name == "snapshots"), None)
    if snapshot and snapshot.parents[1].name == f"models--{HUB_REPOSITORY.replace('/', '--')}":
        return f"huggingface.co/{HUB_REPOSITORY}, revision {snapshot.name}"
    if path.parent == STARTER_DIRECTORY:
        return "embedded in sonic_ros"
    if files.name in GENERATED_MODEL_NAMES and path.parent == files.decoder.parent:
        return "generated"
    return "a local file"


def _get_decoder_role(files: ModelFiles) -> str:
    return "policy" if files.is_mjlab_export else "decoder"


def describe_files(files: ModelFiles) -> Iterator[str]:
    """Yield lines with the path, SHA-256, size and origin of each file, including external weight files."""
    network_paths = {
        "encoder": files.encoder,
        _get_decoder_role(files): files.decoder,
        "planner": files.planner,
    }
    entries = [
        (role, path)
        for role, network_path in network_paths.items()
        if network_path
        for path in read_signature(network_path).files
    ]
    if files.config != files.decoder:
        entries.append(("config", files.config))
    for role, path in entries:
        yield f"{role}: {path}"
        yield f"  sha256 {compute_digest([path])}, {path.stat().st_size} bytes, {_describe_origin(path, files)}"


def _describe_term_options(term: ExportTerm, gait_period: float) -> Iterator[str]:
    if term.frame_count > 1:
        yield f"{term.frame_count} frames"
    if term.source.uses_odometry:
        yield "from the odometry"
    if term.name in ("phase", "sin_phase", "cos_phase"):
        yield f"a period of {gait_period:g} s"
    if term.clip_range is not None:
        yield f"clipped to {term.clip_range.tolist()}"
    if term.scale is not None:
        yield f"scaled by {np.unique(term.scale).tolist()}"


def _describe_export(model_spec: ExportModelSpec) -> Iterator[str]:
    observation_spec = model_spec.observation_spec
    run_path = model_spec.metadata.get("run_path")
    if run_path:
        yield f"training run: {run_path}"
    yield f"rate: {CONTROL_RATE} Hz, which the policy must have been trained at"
    if model_spec.follows_velocity:
        yield "follows cmd_vel"
        velocity_range = read_velocity_range(model_spec.metadata, model_spec.files.decoder)
        if velocity_range:
            yield (
                f"its command ranges limit cmd_vel to vx {-velocity_range.backward + 0.0:g} to "
                f"{velocity_range.forward:g} m/s, vy ±{velocity_range.sideways:g} m/s, "
                f"wz ±{velocity_range.turn:g} rad/s"
            )
    if model_spec.assumptions:
        yield f"assumed, since no file states them: {'; '.join(model_spec.assumptions)}"
    if model_spec.tracks_motion:
        motion_label = "the provided clip"
        if model_spec.embedded_clips:
            motion_label = f"its embedded motion, {len(model_spec.embedded_clips[0])} frames"
        yield f"tracks {motion_label}, with the anchor link {observation_spec.anchor_link}"
    for term in observation_spec.terms:
        options = ", ".join(_describe_term_options(term, observation_spec.gait_period))
        if options:
            yield f"{term.name}: {options}"
    yield f"  {'joint, in policy order':34}{'kp':>8}{'kd':>8}{'default':>8}{'scale':>8}"
    action_map = model_spec.action_map
    columns = (action_map.kp, action_map.kd, action_map.default_pose, action_map.scale)
    for motor_index in observation_spec.motor_indices:
        yield f"  {NAMES[motor_index]:34}" + "".join(f"{column[motor_index]:8.3f}" for column in columns)


def describe_model_spec(model_spec: ModelSpec) -> Iterator[str]:
    """Yield lines with the model's input layouts, encoder modes, gains, restrictions and issues."""
    config = model_spec.config
    terms_by_role = {
        _get_decoder_role(model_spec.files): config.decoder_terms,
        "encoder": config.encoder_terms,
    }
    for role, terms in terms_by_role.items():
        if terms:
            yield f"{role} input, {sum(term.size for term in terms)} values:"
            yield from format_layout_table(terms).splitlines()
    for mode_id, mode in config.modes.items():
        term_names = [term.name for term in config.encoder_terms if term.name in mode.term_names]
        yield f"encoder mode {mode_id}, {mode.name}: {', '.join(term_names)}"
    if isinstance(model_spec, ExportModelSpec):
        yield from _describe_export(model_spec)
    else:
        yield "gains, default pose and action scale: SONIC's"
    if model_spec.requires_external_tokens:
        yield "no encoder: requires external tokens"
    if model_spec.is_simulation_only:
        yield "for simulation only"
    for issue in model_spec.issues:
        yield f"FAIL  {issue.message}" if issue.is_error else f"warning: {issue.message}"
