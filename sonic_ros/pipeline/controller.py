"""The Python API: the pipeline's stages on a bus of their own, without ROS and without a clock."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from sonic_ros.errors import InputError
from sonic_ros.inference.engine import PolicyEngine
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.pipeline.assembly import assemble_stages
from sonic_ros.pipeline.bus import Bus
from sonic_ros.pipeline.command_handler import TOKEN_SOURCE
from sonic_ros.pipeline.composition import BUILDER_NAME, WRITER_NAME
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.stages.lowcmd_writer import OPERATOR_GUARD, LowCmdWriterStage
from sonic_ros.pipeline.stages.observation_builder import ObservationBuilderStage
from sonic_ros.pipeline.tick import run_tick
from sonic_ros.planning.modes import Locomotion
from sonic_ros.planning.planner import PlannerSpec, read_planner_spec
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import find_model
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.state import DAMPING, MotorCommand, RobotState


class Controller:
    """Runs a SONIC policy with its guards. Use `load` and `step`.

    Args:
        model_spec: The model's observations, action map and capabilities.
        engine: Runs the model's encoder and decoder.
        settings: Thresholds and limits.
        clips: The clips that an operator can select.
        active: Run the policy from the first tick, without `prepare` and `start`.
        planner_spec: That of the model's planner, or None to run without one.
        planner_backend: The planner's inference backend.
        lockstep: See `load`.
        stages: See `load`.

    Attributes:
        stages: Every stage, by name.
        machine: The state machine. Its `fault` is the violation that latched damping.
        guards: Its `violations` are the current ones.
        reference: The motion that the policy tracks.

    Raises:
        InputError: `stages` is invalid, or one of them fails to load.
    """

    def __init__(
        self,
        model_spec: ModelSpec,
        engine: PolicyEngine,
        settings: Settings,
        clips: Sequence[Motion] | ClipLibrary = (),
        *,
        active: bool = False,
        planner_spec: PlannerSpec | None = None,
        planner_backend: str = "auto",
        lockstep: bool = False,
        stages: Mapping[str, Any] | None = None,
    ) -> None:
        self.model_spec = model_spec
        self.engine = engine
        self.settings = settings
        resources = StageResources(
            model_spec=model_spec,
            settings=settings,
            clips=clips,
            planner_spec=planner_spec,
            planner_backend=planner_backend,
            lockstep=lockstep,
        )
        resources.policy_engine = engine
        self.bus = Bus(model_spec)
        self.stages = assemble_stages(self.bus, resources, stages or {})
        writer = self.stages[WRITER_NAME]
        builder = self.stages[BUILDER_NAME]
        assert isinstance(writer, LowCmdWriterStage)
        if not isinstance(builder, ObservationBuilderStage):
            self.close()
            raise InputError(
                f"Controller sends its commands to {BUILDER_NAME}, so the plugin that replaces it must be a "
                "subclass of ObservationBuilderStage."
            )
        self.writer = writer
        self.builder = builder
        self.commands = builder.commands
        self.machine = writer.machine
        self.guards = writer.guards
        self.reference = builder.reference_manager.tracker.reference
        if active:
            writer.activate()
            builder.reference_manager.set_policy_active(True)

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        backend: str = "auto",
        obs_config: str | Path = "",
        planner: str | Path = "",
        settings: Settings | None = None,
        lockstep: bool = False,
        stages: Mapping[str, Any] | None = None,
    ) -> "Controller":
        """Create a controller whose policy runs from the first `step`. The robot stands until it is commanded.

        Args:
            model: A model's name, its directory, or upstream's `--cp` prefix.
            backend: The inference backend; `onnxruntime` runs the unmodified graphs.
            obs_config: Replaces the model's observation config.
            planner: Replaces the model's planner; "none" disables it.
            settings: Thresholds and limits. None selects the defaults.
            lockstep: Plan inside `step`, for a simulation that waits for it. Otherwise a thread plans.
            stages: Stages to add, replace or remap, in the format of a components file. A `plugin` may also
                be the class itself.

        Raises:
            InputError: The model, the planner, the backend or a stage cannot be used.
        """
        model_spec = load_model_spec(find_model(model, obs_config=obs_config, planner=planner))
        settings = settings or Settings()
        planner_path = model_spec.files.planner
        return cls(
            model_spec,
            model_spec.open_engine(backend),
            settings,
            active=True,
            planner_spec=read_planner_spec(planner_path, settings.planning.mode_count)
            if planner_path
            else None,
            planner_backend=backend,
            lockstep=lockstep,
            stages=stages,
        )

    def close(self) -> None:
        """Close every stage. This stops the planner's thread, which frees its memory."""
        for stage in self.stages.values():
            stage.close()

    @property
    def tick(self) -> int:
        """The index of the next tick."""
        return self.bus.tick

    def step(self, state: RobotState, now: float | None = None) -> MotorCommand:
        """Run one tick. Call it at 50 Hz.

        Args:
            state: The latest state of the robot.
            now: Monotonic time, in s. None counts 20 ms for each tick.

        Returns:
            The command, in hardware order. After a fault it is damping, and `machine.fault` holds the cause.
        """
        run_tick(self.bus, self.writer, state, self.bus.tick * CONTROL_PERIOD if now is None else now)
        return self.writer.command or DAMPING

    def get_warnings(self) -> list[str]:
        """Return the current warnings, each as `name: description`."""
        warnings = [f"{violation.guard}: {violation.cause}" for violation in self.guards.violations.values()]
        warnings += self.builder.get_warnings()
        return warnings + [f"component: {description}" for description in self.bus.warnings.values()]

    # Commands. Each raises `InputError` if it is invalid, and `CommandRejectedError` if it is not allowed now.

    def play(self, clip: str | Path | Motion, fps: float | None = None) -> None:
        """Play a clip once, then return to its first frame.

        Args:
            clip: A motion, a bundled clip's name, or a path. Of a directory of clips, the first is played.
            fps: The frame rate in Hz, for a format that does not store it.
        """
        motion = clip if isinstance(clip, Motion) else load_clips(clip, fps)[0]
        self.commands.play_clip(self.model_spec.validate_clip(motion))

    def walk(self, vx: float = 0.0, vy: float = 0.0, wz: float = 0.0, *, sender: Hashable = None) -> None:
        """Follow a velocity in the robot's frame until `cmd_vel.timeout`, 0.5 s by default.

        Args:
            vx: Forwards, in m/s.
            vy: To the left, in m/s.
            wz: The yaw rate, in rad/s.
            sender: Identifies the caller as a stream, which a halt blocks until it sends a neutral command.
        """
        self.commands.command_velocity(Velocity(vx, vy, wz), sender)

    def move(self, command: Locomotion, *, sender: Hashable = None) -> None:
        """Follow a full planner command until `reference.locomotion_timeout`, 1 s by default."""
        self.commands.command_locomotion(command, sender)

    def feed_token(self, token: ArrayLike, source: str = TOKEN_SOURCE, *, sender: Hashable = None) -> None:
        """Decode `token` instead of the encoder's output until `stream.token_timeout`, 0.3 s by default."""
        self.commands.feed_token(source, token, sender)

    def halt(self) -> None:
        """Come to rest, still balancing, and block every stream that is sending. A ramp runs to its end."""
        self.commands.halt_robot()

    def resume(self) -> None:
        """Unblock the streams that a halt, a reset or a start has blocked."""
        self.commands.resume_streams()

    def damp(self, cause: str = "damping was requested", guard: str = OPERATOR_GUARD) -> None:
        """Latch damping until `reset`. `cause` and `guard` become the fields of `machine.fault`."""
        self.writer.damp(cause, guard)

    def prepare(self) -> None:
        """Take ownership of the motors, and ramp to the default pose. It needs a state from an earlier `step`."""
        self.writer.prepare()

    def start(self, *, automatic: bool = False) -> None:
        """Run the policy, from the tick after next, and block every stream that is already sending.

        Args:
            automatic: A simulation starts without an operator, so no stream is blocked.
        """
        self.commands.start_policy(automatic=automatic)

    def reset(self) -> None:
        """Go from damping to waiting, and discard every command."""
        self.commands.reset_controller()
