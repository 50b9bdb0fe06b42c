"""Follows velocity and planner commands: through the planner, or by a policy that observes the velocity."""

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.motion.motion import create_standing_motion
from sonic_ros.motion.reference import JOINT_MODE, TELEOP_MODE
from sonic_ros.planning.modes import MODES, Locomotion, get_mode
from sonic_ros.planning.plan_scheduler import PlanScheduler
from sonic_ros.planning.velocity import Velocity, VelocitySettings, compute_locomotion
from sonic_ros.planning.velocity_limits import LimitedVelocity, limit_velocity, read_velocity_range
from sonic_ros.policy.model_spec import USE_SONIC_HINT, ModelSpec
from sonic_ros.reference.command_arbiter import CommandArbiter
from sonic_ros.reference.overlay import Overlay
from sonic_ros.reference.reference_settings import ReferenceSettings
from sonic_ros.reference.tracker import Tracker, assign_encoder_mode
from sonic_ros.robot.rotations import compute_yaw
from sonic_ros.robot.state import RobotState

VELOCITY_SOURCE = "cmd_vel"
LOCOMOTION_SOURCE = "locomotion"
_PLANNER_RETRY_DELAY = 1.0  # s after a planner failure, for the robot to stabilize


def replace_undefined_mode(command: Locomotion) -> Locomotion:
    """Return `command` in the idle mode if its own is above the last of `MODES`."""
    return command._replace(mode=0) if command.mode >= len(MODES) else command


class LocomotionController:
    """Owns the velocity command and the plan scheduler."""

    def __init__(
        self,
        model_spec: ModelSpec,
        tracker: Tracker,
        overlay: Overlay,
        arbiter: CommandArbiter,
        settings: ReferenceSettings,
        velocity_settings: VelocitySettings,
    ) -> None:
        self._model_spec = model_spec
        self._tracker = tracker
        self._reference = tracker.reference
        self._overlay = overlay
        self._arbiter = arbiter
        self._settings = settings
        self._velocity_settings = velocity_settings
        self._policy_velocity_range = read_velocity_range(model_spec.metadata, model_spec.files.decoder)
        self._requested_velocity: Velocity | None = None  # before any limit
        self._limited_velocity: LimitedVelocity | None = None
        self._scheduler: PlanScheduler | None = None
        self._planner_failure = ""
        self._planner_retry_time = 0.0
        self._should_play_first_plan = False

    def get_warnings(self) -> list[str]:
        """Return each deviation of the robot from its command, as `name: description`."""
        warnings = []
        if self._planner_failure:
            warnings.append(f"planner: {self._planner_failure}")
        if self._limited_velocity is not None and self._limited_velocity.warning:
            warnings.append(f"{VELOCITY_SOURCE}: {self._limited_velocity.warning}")
        scheduler = self._scheduler
        if scheduler and scheduler.command.mode >= scheduler.spec.mode_count:
            mode_name = get_mode(scheduler.command.mode).name
            warnings.append(
                f"planner: it has no mode {mode_name}, so the robot stands; see planning.mode_count"
            )
        return warnings

    def clear_commands(self) -> None:
        """Disable the planner, and clear the velocity command."""
        if self._scheduler:
            self._scheduler.set_enabled(False)
        self.clear_velocity()

    # Velocity

    def _limit_velocity(self, velocity: Velocity) -> LimitedVelocity:
        if self._scheduler is None:
            return limit_velocity(velocity, self._velocity_settings, self._policy_velocity_range)
        planner_spec = self._scheduler.spec
        return limit_velocity(
            velocity, self._velocity_settings, planner_spec.velocity_range, planner_spec.has_mode
        )

    def update_velocity_limits(self) -> None:
        """Apply the current `cmd_vel.*` limits, which can change at run time, to the velocity command."""
        velocity = self._requested_velocity
        self._limited_velocity = None if velocity is None else self._limit_velocity(velocity)

    def get_velocity(self) -> Velocity | None:
        """Return the commanded velocity within the limits, or None if there is no velocity command."""
        return None if self._limited_velocity is None else self._limited_velocity.velocity

    def clear_velocity(self) -> None:
        """Clear the velocity command. The planner keeps its own command."""
        self._requested_velocity = None
        self._limited_velocity = None

    def command_velocity(self, velocity: Velocity) -> None:
        """Acquire control, and follow `velocity` until `cmd_vel.timeout`."""
        velocity.validate()
        # Many nodes publish zeros indefinitely. A zero stops a walk, but neither acquires nor renews control.
        if velocity.is_moving:
            if not self._model_spec.follows_velocity:
                self.require_planner()
            self._arbiter.acquire_control(VELOCITY_SOURCE, lambda: self._velocity_settings.timeout)
            if not self._model_spec.follows_velocity:
                self.start_planner()
        if self._arbiter.active_source == VELOCITY_SOURCE:
            self._requested_velocity = velocity
            self.update_velocity_limits()

    # Planner

    def attach_scheduler(self, scheduler: PlanScheduler) -> None:
        """Use `scheduler` for all plans. Without one, planner commands are rejected."""
        self._scheduler = scheduler

    @property
    def has_planner(self) -> bool:
        """A scheduler is attached."""
        return self._scheduler is not None

    @property
    def is_planner_enabled(self) -> bool:
        """The planner has been started. Its first plan may still be pending."""
        return self._scheduler is not None and self._scheduler.is_enabled

    @property
    def is_tracking_plan(self) -> bool:
        """The reference's motion is the planner's."""
        return bool(self._scheduler and self._scheduler.trajectory)

    @property
    def can_start_planner(self) -> bool:
        """There is a planner, and it has not failed within the last second."""
        return self._scheduler is not None and self._arbiter.now >= self._planner_retry_time

    @property
    def planner_failure(self) -> str:
        """Why the planner was stopped, or ""."""
        return self._planner_failure

    def _get_scheduler(self) -> PlanScheduler:
        if self._scheduler is None:
            raise CommandRejectedError("this model runs without a planner; specify one with planner:=FILE")
        return self._scheduler

    def require_planner(self) -> None:
        """Raise `CommandRejectedError` if there is no planner."""
        self._get_scheduler()

    def is_mode_selectable(self, mode: int) -> bool:
        """Return False if the planner's file lists its modes, and `mode` is not one of them."""
        known_modes = self._scheduler.spec.known_modes if self._scheduler else None
        return known_modes is None or mode in known_modes

    def get_planner_command(self) -> Locomotion:
        """Return the planner's current command. Raises like `require_planner`."""
        return self._get_scheduler().command

    def is_neutral_command(self, command: Locomotion) -> bool:
        """Return whether `command` requests the posture and facing in which a halt leaves the robot."""
        if self.is_tracking_plan:
            return command.is_close(self.get_planner_command().get_rest_command())
        return command.is_close(Locomotion()) and not self._tracker.is_robot_low

    def start_planner(self, *, play: bool = True) -> None:
        """Enable the planner, and pause playback until its first plan arrives.

        Args:
            play: Play the first plan. If False, playback stays paused until `follow_plan`.

        Raises:
            CommandRejectedError: There is no planner, or it has failed within the last second.
        """
        scheduler = self._get_scheduler()
        if scheduler.is_enabled:
            return
        if not self.can_start_planner:
            raise CommandRejectedError(self._planner_failure)
        # A plan has the same arrays, so a model that cannot track it fails here and not during a tick.
        assign_encoder_mode(self._model_spec, create_standing_motion())
        scheduler.set_enabled(True)
        self._reference.is_playing = False
        self._should_play_first_plan = play

    def follow_plan(self) -> None:
        """Play the planner's motion, if there is one, in place of an external token."""
        tracker = self._tracker
        if self.is_tracking_plan:
            if tracker.external_token is not None:
                tracker.request_blend()
                tracker.token_hold.reset()
            tracker.set_external_token(None)
            self._reference.is_playing = True

    def check_planner_command(self, command: Locomotion) -> None:
        """Check that `command` can be executed.

        Raises:
            InputError: The command is invalid, or the planner does not support its mode.
            CommandRejectedError: There is no planner.
        """
        command.validate()
        supported_modes = self._get_scheduler().spec.known_modes
        if supported_modes is not None and command.mode not in supported_modes:
            mode_names = ", ".join(get_mode(mode).name for mode in sorted(supported_modes))
            raise InputError(
                f"This planner cannot {get_mode(command.mode).name}; it supports {mode_names}. {USE_SONIC_HINT}"
            )

    def set_planner_command(self, command: Locomotion) -> None:
        """Set the planner's command, and start the planner if necessary. This skips arbitration.

        As upstream, an undefined mode is validated as idle, but the replan conditions see its own number.
        """
        self.check_planner_command(replace_undefined_mode(command))
        self.start_planner()
        self._get_scheduler().command = command
        self.follow_plan()

    def command_locomotion(self, command: Locomotion) -> None:
        """Acquire control, and follow the planner command until `locomotion_timeout`."""
        self.check_planner_command(command)
        self._arbiter.acquire_control(LOCOMOTION_SOURCE, lambda: self._settings.locomotion_timeout)
        self.set_planner_command(command)

    def plan_rest(self) -> None:
        """Replace the planner's command by the one that stops in the same posture."""
        scheduler = self._get_scheduler()
        scheduler.command = scheduler.command.get_rest_command()

    # Once per tick, after the command has been sent

    def request_plan(self, tick: int, state: RobotState) -> None:
        """Convert a velocity command into the planner's command, and request a plan if one is due."""
        scheduler = self._scheduler
        if scheduler is None:
            return
        velocity = self.get_velocity()
        if velocity is not None and scheduler.trajectory:
            plan_yaw = compute_yaw(scheduler.trajectory.motion.body_quat[self._reference.cursor, 0].tolist())
            scheduler.command = compute_locomotion(velocity, scheduler.command, plan_yaw)
        scheduler.request_plan(tick, state.q)

    def merge_plan(self, tick: int) -> bool:
        """Merge a plan that has arrived. Return False if the planner has aborted, so the robot must come to rest."""
        scheduler = self._get_scheduler()
        is_first_plan = scheduler.trajectory is None
        scheduler.merge_plan(tick)
        if is_first_plan and scheduler.trajectory:
            tracker = self._tracker
            tracker.request_blend()
            self._planner_failure = ""
            is_teleop_active = self._overlay.is_teleop_active
            if is_teleop_active:
                tracker.set_encoder_mode(JOINT_MODE)  # the previous motion may be played again
            self._reference.select_motion(assign_encoder_mode(self._model_spec, scheduler.trajectory.motion))
            if is_teleop_active:
                tracker.set_encoder_mode(TELEOP_MODE)
            if self._should_play_first_plan:
                self.follow_plan()
        if scheduler.has_aborted:
            self._planner_failure = scheduler.failure_reason
            self._planner_retry_time = self._arbiter.now + _PLANNER_RETRY_DELAY
        return not scheduler.has_aborted

    def advance_plan(self, state: RobotState) -> None:
        """Advance the cursor in the current plan by one frame."""
        self._get_scheduler().advance_cursor(state.q)
