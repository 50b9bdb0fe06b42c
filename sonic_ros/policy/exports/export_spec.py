"""The `ModelSpec` of an export: one network, no encoder, and its own gains and default pose."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.errors import InputError
from sonic_ros.inference.backends.loader import open_graph
from sonic_ros.inference.engine import PolicyEngine, SequentialPolicyEngine
from sonic_ros.inference.graphs import Signature, read_signature
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reference import Reference
from sonic_ros.planning.velocity_limits import VELOCITY_RANGE_KEY, read_velocity_range
from sonic_ros.policy.actions import ActionMap
from sonic_ros.policy.config import ObservationConfig, format_layout_table
from sonic_ros.policy.exports.deploy_yaml import read_deploy_yaml
from sonic_ros.policy.exports.embedded_motion import read_embedded_motion
from sonic_ros.policy.exports.gains import find_asymmetric_gains, validate_gains
from sonic_ros.policy.exports.holosoma_metadata import is_holosoma_export, parse_holosoma_metadata
from sonic_ros.policy.exports.merge import merge_metadata
from sonic_ros.policy.exports.metadata import JOINT_FIELD_KEYS, TERM_LIST_KEYS, ExportMetadata
from sonic_ros.policy.exports.mjlab_metadata import parse_mjlab_metadata
from sonic_ros.policy.exports.terms import (
    DEFAULT_GAIT_PERIOD,
    ExportObservationSpec,
    ExportObservationWriter,
    create_export_term,
)
from sonic_ros.policy.family import Family, Term
from sonic_ros.policy.issues import append_errors
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.model_spec import USE_SONIC_HINT, ModelSpec
from sonic_ros.policy.observation_writer import ObservationWriter
from sonic_ros.robot.joints import NUM_JOINTS
from sonic_ros.robot.kinematics import get_link_names

_REQUIRED_JOINT_FIELDS = ("motor_indices", "kp", "kd", "default_pose", "scale")


@dataclass(frozen=True, kw_only=True)
class ExportActionMap(ActionMap):
    """An action map with the target offset and limits that deploy.yaml may specify.

    Attributes:
        offset: Target for a zero action: (29,) rad in hardware order.
        limits: Lower and upper target limits: (2, 29) rad in hardware order.
    """

    offset: Floats
    limits: Floats

    def compute_targets(self, action: Floats) -> Floats:
        """Convert `action`, in the policy's joint order, to clipped targets in rad and hardware order."""
        targets = self.offset + self.scale * action[self.action_indices]
        return targets.clip(self.limits[0], self.limits[1]).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class ExportModelSpec(ModelSpec):
    """The specification of an export.

    Attributes:
        observation_spec: How the terms that `config` lists are computed.
        assumptions: The properties that no file states, and for which the producer's defaults are used.
    """

    observation_spec: ExportObservationSpec
    assumptions: tuple[str, ...] = ()

    @cached_property
    def tracks_motion(self) -> bool:
        """Whether any term reads the reference motion."""
        return any(term.source.needs for term in self.observation_spec.terms)

    def open_engine(
        self,
        backend: str,
        *,
        decoder_backend: str = "",
        fp16: bool = False,
        with_encoder: bool = True,
        with_decoder: bool = True,
    ) -> PolicyEngine:
        """Open the network as the decoder. See `ModelSpec.open_engine`."""
        if not (self.embedded_clips and with_decoder):
            return super().open_engine(
                backend, decoder_backend=decoder_backend, fp16=fp16, with_decoder=with_decoder
            )
        # The action does not depend on `time_step`, which stays zero.
        input_size = sum(term.size for term in self.config.decoder_terms)
        probe_input = np.random.default_rng(0).standard_normal(input_size)
        graph = open_graph(
            self.files.decoder, backend=decoder_backend or backend, fp16=fp16, probes=[{"obs": probe_input}]
        )
        empty_buffer = np.zeros(0, np.float32)
        return SequentialPolicyEngine(
            encoder_input=empty_buffer,
            decoder_input=graph.inputs["obs"].reshape(-1),
            token=empty_buffer,
            action=graph.outputs["actions"].reshape(-1),
            description=graph.description,
            encoder_functions={None: lambda: None},
            decoder_function=graph.run,
        )

    def create_observation_writer(
        self, reference: Reference, encoder_input: Tensor, decoder_input: Tensor
    ) -> ObservationWriter:
        """Create the writer that fills `decoder_input` with the export's terms."""
        return ExportObservationWriter(self.observation_spec, self.config, reference, decoder_input)

    def validate_clip(self, clip: Motion) -> Motion:
        """Check that the model can track `clip`, set its `encoder_mode`, and return it.

        Raises:
            InputError: The policy observes no motion, embeds another motion, or needs an array that `clip` lacks.
        """
        if not self.tracks_motion:
            raise InputError(
                f"{clip.name}: the model {self.files.name} observes no motion, so it cannot track a clip. "
                f"{USE_SONIC_HINT}"
            )
        if self.embedded_clips and clip not in self.embedded_clips:
            raise InputError(
                f"{clip.name}: the model {self.files.name} was trained only on its embedded motion. "
                "Omit the clip to play that motion."
            )
        return super().validate_clip(clip)


def _read_export_metadata(files: ModelFiles, signature: Signature) -> ExportMetadata:
    if is_holosoma_export(signature):
        metadata = parse_holosoma_metadata(files.decoder, signature)
    else:
        metadata = parse_mjlab_metadata(files.decoder, signature.metadata)
    if files.config != files.decoder:
        metadata = merge_metadata(metadata, read_deploy_yaml(files.config), files.config)
    return metadata


def _require_fields(path: Path, metadata: ExportMetadata) -> None:
    missing_keys = [
        JOINT_FIELD_KEYS[name] for name in _REQUIRED_JOINT_FIELDS if name not in metadata.joint_fields
    ]
    if not metadata.term_options:
        missing_keys.append(TERM_LIST_KEYS)
    if missing_keys:
        onnx_keys = ", ".join(keys.onnx_key for keys in missing_keys)
        yaml_keys = ", ".join(keys.yaml_key for keys in missing_keys)
        raise InputError(
            f"{path}: its metadata lacks {onnx_keys}. Export it with mjlab's exporter, or set "
            f"{yaml_keys} in a deploy.yaml beside it or in ../params/."
        )


def _build_action_map(metadata: ExportMetadata) -> ExportActionMap:
    fields = metadata.joint_fields
    action_indices = np.argsort(fields["motor_indices"].values)
    validate_gains(fields)
    default_pose = fields["default_pose"].require_size(NUM_JOINTS)
    scale = fields["scale"].require_size(NUM_JOINTS, 1)
    offset = fields["offset"].require_size(NUM_JOINTS, 1) if "offset" in fields else default_pose
    limits: Floats = np.array([-np.inf, np.inf])
    if "clip" in fields:
        limits = fields["clip"].require_size(2 * NUM_JOINTS, allow_infinite=True)
    return ExportActionMap(
        default_pose=default_pose[action_indices],
        scale=np.broadcast_to(scale, NUM_JOINTS)[action_indices],
        kp=fields["kp"].values,
        kd=fields["kd"].values,
        action_indices=action_indices,
        offset=np.broadcast_to(offset, NUM_JOINTS)[action_indices],
        limits=np.resize(limits, (NUM_JOINTS, 2))[action_indices].T,
    )


def _build_observation_spec(path: Path, metadata: ExportMetadata) -> ExportObservationSpec:
    anchor_link = metadata.anchor_link
    if anchor_link not in get_link_names():
        raise InputError(f"{path}: its anchor body, {anchor_link}, is not a link of the G1. Export it again.")
    gait_period = DEFAULT_GAIT_PERIOD
    period_fields = [options["period"] for options in metadata.term_options.values() if "period" in options]
    if period_fields:
        period_field = min(period_fields, key=lambda numeric_field: numeric_field.is_assumed)
        gait_period = float(period_field.require_size(1)[0])
        if gait_period <= 0:
            raise InputError(
                f"{period_field.source} is {gait_period:g}; expected a value above 0. Set the gait period in seconds."
            )
    return ExportObservationSpec(
        terms=tuple(
            create_export_term(name, options, metadata.term_list_source)
            for name, options in metadata.term_options.items()
        ),
        motor_indices=metadata.joint_fields["motor_indices"].values.astype(np.intp),
        default_pose=metadata.joint_fields["default_pose"].values,
        anchor_link=anchor_link,
        gait_period=gait_period,
        fills_history_with_zeros=metadata.fills_history_with_zeros,
    )


def _validate_signature(path: Path, signature: Signature, terms: tuple[Term, ...]) -> None:
    inputs = signature.inputs
    outputs = signature.outputs
    has_single_input_and_output = len(inputs) == len(outputs) == 1
    has_tracking_interface = set(inputs) == {"obs", "time_step"} and "actions" in outputs
    if not (has_single_input_and_output or has_tracking_interface):
        raise InputError(
            f"{path}: it has the inputs {list(inputs)} and the outputs {list(outputs)}. Export a policy without "
            "recurrent state or further inputs: `obs` to `actions`, with `time_step` if it embeds a motion."
        )
    input_size = inputs.get("obs", next(iter(inputs.values()))).size
    output_size = outputs.get("actions", next(iter(outputs.values()))).size
    total_term_size = sum(term.size for term in terms)
    if input_size != total_term_size:
        raise InputError(
            f"{path} takes {input_size} values, but its terms add up to {total_term_size}. Older exporters "
            "record no history or scale: set each term's `history_length` and `scale` under `observations` in a "
            f"deploy.yaml beside it.\n{format_layout_table(terms)}"
        )
    if output_size != NUM_JOINTS:
        raise InputError(
            f"{path} outputs {output_size} actions. Use a policy that drives all 29 joints of the G1."
        )


def _intersect_velocity_ranges(path: Path, signature: Signature, metadata: ExportMetadata) -> dict[str, str]:
    """Return the metadata entry of the range that is within every stated one, or nothing if none is stated."""
    ranges = list(filter(None, (read_velocity_range(signature.metadata, path), *metadata.velocity_ranges)))
    return {VELOCITY_RANGE_KEY: ",".join(map(str, np.min(ranges, axis=0).tolist()))} if ranges else {}


def _list_assumptions(metadata: ExportMetadata) -> tuple[str, ...]:
    option_fields = [option for options in metadata.term_options.values() for option in options.values()]
    fields = (*metadata.joint_fields.values(), *option_fields)
    sources = [numeric_field.source for numeric_field in fields if numeric_field.is_assumed]
    if metadata.are_terms_assumed:
        sources.append(metadata.term_list_source)
    return tuple(dict.fromkeys(sources))


def _build_export_spec(files: ModelFiles, signature: Signature, metadata: ExportMetadata) -> ExportModelSpec:
    _require_fields(files.decoder, metadata)
    action_map = _build_action_map(metadata)
    observation_spec = _build_observation_spec(files.decoder, metadata)
    # These have nothing to read, since `ExportObservationWriter` writes them.
    terms = tuple(
        Term(term.name, Family((term.source.size,), lambda *_: (), term.source.needs), term.frame_count)
        for term in observation_spec.terms
    )
    _validate_signature(files.decoder, signature, terms)
    embedded_clips: tuple[Motion, ...] = ()
    if "time_step" in signature.inputs:
        embedded_clips = (
            read_embedded_motion(
                files.decoder, signature, observation_spec.motor_indices, observation_spec.anchor_link
            ),
        )
    return ExportModelSpec(
        files,
        ObservationConfig(files.config, terms),
        signature.metadata | _intersect_velocity_ranges(files.decoder, signature, metadata),
        action_map,
        follows_velocity=any(term.source.reads_velocity for term in observation_spec.terms),
        embedded_clips=embedded_clips,
        issues=(*metadata.issues, *find_asymmetric_gains(metadata.joint_fields)),
        observation_spec=observation_spec,
        assumptions=_list_assumptions(metadata),
    )


def load_export_spec(files: ModelFiles) -> ExportModelSpec:
    """Read the specification of an export from its ONNX metadata and its deploy.yaml.

    Raises:
        InputError: A required field is missing or invalid, the policy is unsupported, or `files` has a planner.
    """
    if files.planner:
        raise InputError(f"{files.planner}: the model {files.name} takes no planner. Omit the planner.")
    signature = read_signature(files.decoder)
    metadata = _read_export_metadata(files, signature)
    try:
        return _build_export_spec(files, signature, metadata)
    except InputError as error:
        raise InputError(append_errors(str(error), metadata.issues)) from None
