"""What the stages of one process share: the model, the settings and the inference engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sonic_ros.inference.engine import PolicyEngine
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.motion import Motion
from sonic_ros.pipeline.settings import Settings
from sonic_ros.planning.planner import PlannerSpec
from sonic_ros.policy.model_spec import ModelSpec


@dataclass(kw_only=True, eq=False)
class StageResources:
    """The validated inputs from which stages are built.

    Attributes:
        model_spec: The model's files, observation layout, action map and capabilities.
        settings: The parameters of the built-in stages.
        clips: The clips that an operator can select.
        planner_spec: None if there is no planner.
        backend: The inference backend's name.
        decoder_backend: Overrides `backend` for the decoder, unless it is empty.
        planner_backend: Overrides `backend` for the planner, unless it is empty.
        fp16: Allow half precision on a GPU.
        lockstep: The robot is a simulation that waits for each tick, so the planner needs no thread.
        model_fingerprint: Identifies the model to networks in another process; 0 if there are none.
        is_planner_remote: Plan requests can be lost, and are therefore repeated.
    """

    model_spec: ModelSpec
    settings: Settings
    clips: Sequence[Motion] | ClipLibrary = ()
    planner_spec: PlannerSpec | None = None
    backend: str = "auto"
    decoder_backend: str = ""
    planner_backend: str = ""
    fp16: bool = False
    lockstep: bool = False
    model_fingerprint: int = 0
    is_planner_remote: bool = False

    @property
    def is_policy_engine_open(self) -> bool:
        """A stage of this process uses `policy_engine`."""
        return "policy_engine" in vars(self)

    @cached_property
    def policy_engine(self) -> PolicyEngine:
        """The encoder and the decoder, opened on first use. They share an engine so that a GPU can fuse them."""
        return self.model_spec.open_engine(self.backend, decoder_backend=self.decoder_backend, fp16=self.fp16)
