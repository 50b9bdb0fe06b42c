"""A model's validated files, input layouts and capabilities. `loader.py` creates one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sonic_ros.arrays import Tensor
from sonic_ros.errors import InputError
from sonic_ros.inference.cache import compute_digest
from sonic_ros.inference.engine import PolicyEngine
from sonic_ros.inference.graphs import read_signature
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reference import Reference
from sonic_ros.policy.actions import ActionMap
from sonic_ros.policy.config import ObservationConfig
from sonic_ros.policy.issues import ModelIssue
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.observation_writer import ObservationWriter, find_history_columns
from sonic_ros.robot import joints
from sonic_ros.text import escape_text

USE_SONIC_HINT = "The released model can: use model:=sonic (--model sonic)."
_TRAINING_RANGE_MARGIN = 0.15  # rad by which a clip may exceed the joint range in a model's metadata
# Upstream's encoder mode IDs for models that have no encoder modes.
NO_ENCODER_MODE = -1
NO_TOKEN_MODE = -2


@dataclass(frozen=True)
class ModelSpec:
    """Everything that the controller needs to know about a model.

    The capabilities are cached, since the tick reads them.

    Attributes:
        metadata: The merged ONNX metadata of the decoder and the encoder.
        follows_velocity: Whether the policy takes a velocity command directly, without a planner.
        embedded_clips: The motions that are stored in the model's graph.
        issues: The defects in the model's files that did not prevent it from loading.
    """

    files: ModelFiles
    config: ObservationConfig
    metadata: dict[str, str] = field(default_factory=dict)
    action_map: ActionMap = field(default_factory=ActionMap)
    follows_velocity: bool = False
    embedded_clips: tuple[Motion, ...] = ()
    issues: tuple[ModelIssue, ...] = ()

    @property
    def has_errors(self) -> bool:
        """Whether one of `issues` makes `sonic check` fail."""
        return any(issue.is_error for issue in self.issues)

    @property
    def label(self) -> str:
        """The model's display name."""
        return escape_text(self.metadata.get("label", self.files.name))

    @property
    def is_simulation_only(self) -> bool:
        """Whether the metadata forbids running the model on a real robot."""
        return self.metadata.get("simulation_only") == "true"

    @cached_property
    def token_size(self) -> int:
        """Number of values in the decoder's token; 0 if it takes none."""
        return int(self.config.token_slice.stop - self.config.token_slice.start)

    @cached_property
    def accepts_tokens(self) -> bool:
        """Whether the decoder's input contains a token."""
        return self.token_size > 0

    @cached_property
    def has_encoder(self) -> bool:
        """Whether the model computes tokens from the reference."""
        return bool(self.config.encoder_terms)

    @cached_property
    def has_encoder_modes(self) -> bool:
        """Whether the config defines at least one encoder mode."""
        return bool(self.config.modes)

    @cached_property
    def requires_external_tokens(self) -> bool:
        """Whether the model is a decoder without its encoder, which can track no reference."""
        return self.accepts_tokens and not self.has_encoder

    @property
    def input_modes(self) -> list[int]:
        """The valid values of element 0 of the encoder's input; empty if that element is not a mode."""
        has_mode_input = self.has_encoder and self.config.encoder_terms[0].name.startswith("encoder_mode")
        return list(self.config.modes) if has_mode_input else []

    def compute_fingerprint(self) -> int:
        """Return a 32-bit hash of the encoder and the decoder, including their external weight files.

        Hosts compare it, as `Observation.model`, to verify that they run the same model.
        """
        network_paths = filter(None, (self.files.encoder, self.files.decoder))
        paths = [path for network_path in network_paths for path in read_signature(network_path).files]
        return int(compute_digest(paths)[:8], 16)

    def require_encoder(self) -> None:
        """Raise `InputError` if the model requires external tokens."""
        if self.requires_external_tokens:
            encoder_path = str(self.files.decoder).replace("_decoder.onnx", "_encoder.onnx")
            raise InputError(
                f"{encoder_path}: it does not exist, so the model cannot track a clip or a plan. "
                "Copy the encoder to that path."
            )

    def open_engine(
        self,
        backend: str,
        *,
        decoder_backend: str = "",
        fp16: bool = False,
        with_encoder: bool = True,
        with_decoder: bool = True,
    ) -> PolicyEngine:
        """Open the networks on an inference backend.

        Args:
            backend: Name of the backend, or "auto".
            decoder_backend: Overrides `backend` for the decoder.
            fp16: Request half precision, even if the config does not.
            with_encoder: False if the encoder runs in another process.
            with_decoder: False if the decoder runs in another process.
        """
        from sonic_ros.inference.backends.loader import open_policy  # ONNX Runtime is slow to import

        config = self.config
        return open_policy(
            self.files.encoder if with_encoder and self.has_encoder else None,
            self.files.decoder if with_decoder else None,
            token_slice=config.token_slice,
            modes=self.input_modes,
            backend=backend,
            decoder_backend=decoder_backend or None,
            fp16=fp16 or config.encoder_fp16,
            history_columns=find_history_columns(config),
        )

    def create_observation_writer(
        self, reference: Reference, encoder_input: Tensor, decoder_input: Tensor
    ) -> ObservationWriter:
        """Create the writer that fills the two flat input buffers."""
        return ObservationWriter(self.config, reference, encoder_input, decoder_input)

    def get_mode_rejection_reason(self, motion: Motion, mode: int) -> str:
        """Return why `motion` cannot be tracked in the encoder mode `mode`, or "" if it can."""
        modes = self.config.modes
        if modes and mode not in modes:
            return f"{self.config.path} has no encoder mode {mode}. Its modes are {list(modes)}."
        if modes and str(mode) not in self.metadata.get("encoder_modes", str(mode)).split(","):
            return f"The model {self.files.name} cannot track in encoder mode {modes[mode].name}. {USE_SONIC_HINT}"
        for term in self.config.get_active_terms(mode):
            for array_name in term.family.needs:
                if getattr(motion, array_name) is None:
                    return (
                        f"{motion.name} has no {array_name}, which the model's {term.name} needs. Provide it."
                    )
        return ""

    def select_encoder_mode(
        self, motion: Motion, requested_mode: int = 0, *, allow_fallback: bool = True
    ) -> int:
        """Return the ID of an encoder mode in which `motion` can be tracked.

        Args:
            motion: Must have the arrays that the mode's terms need.
            requested_mode: The preferred mode. Ignored if the model has no encoder modes.
            allow_fallback: If the requested mode is unusable, return the first usable one.

        Raises:
            InputError: No permitted mode is usable.
        """
        if not self.has_encoder_modes:
            requested_mode = NO_ENCODER_MODE if self.accepts_tokens else NO_TOKEN_MODE
        fallback_modes = list(self.config.modes) if allow_fallback else []
        for mode in [requested_mode, *fallback_modes]:
            if not self.get_mode_rejection_reason(motion, mode):
                return mode
        raise InputError(self.get_mode_rejection_reason(motion, requested_mode))

    def validate_clip(self, clip: Motion) -> Motion:
        """Check that the model can track `clip`, set its `encoder_mode`, and return it.

        Raises:
            InputError: No encoder mode is usable, or a joint leaves the range that the model was trained on.
        """
        clip.encoder_mode = self.select_encoder_mode(clip)
        if "trained_joint_lower" in self.metadata and clip.joint_pos is not None:
            lower_limits = np.array(self.metadata["trained_joint_lower"].split(","), float)
            upper_limits = np.array(self.metadata["trained_joint_upper"].split(","), float)
            min_angles = clip.joint_pos.min(0)[joints.TO_HARDWARE]
            max_angles = clip.joint_pos.max(0)[joints.TO_HARDWARE]
            violations = np.maximum(lower_limits - min_angles, max_angles - upper_limits)
            joint_index = int(violations.argmax())
            if violations[joint_index] > _TRAINING_RANGE_MARGIN:
                raise InputError(
                    f"{clip.name}: the model {self.files.name} cannot track it, as {joints.NAMES[joint_index]} goes "
                    f"{violations[joint_index]:.2f} rad beyond the range that it was trained on. {USE_SONIC_HINT}"
                )
        return clip
