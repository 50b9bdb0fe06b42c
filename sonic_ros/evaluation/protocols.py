"""What an episode does to evaluate a clip or a velocity command."""

import numpy as np

from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.episode_result import EpisodeResult
from sonic_ros.motion.motion import Motion
from sonic_ros.planning.velocity import Velocity
from sonic_ros.reference.locomotion import VELOCITY_SOURCE
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from sonic_ros.safety.state_machine import Severity

HOLD_TIME = 2.0  # s on a clip's first frame, and again on its last
_RETURN_TIME = 2  # s for the blend from a clip's last frame to its first, and for a walk to begin


def count_played_frames(clip: Motion, seconds: float | None) -> int:
    """Return the number of frames in the first `seconds` of `clip`, or in all of it for None."""
    return len(clip) if seconds is None else min(len(clip), max(1, round(seconds * CONTROL_RATE)))


def track_clip(
    episode: Episode,
    clip: Motion,
    seconds: float | None = None,
    *,
    from_standing: bool = True,
    encoder_mode: int | None = None,
) -> EpisodeResult:
    """Start the policy on the first frame, hold it, play the clip, and hold the last frame.

    After an embedded motion the first frame is held instead, to which the controller returns on the robot.

    Args:
        episode: An episode that has not run yet.
        clip: The reference motion.
        seconds: Duration to play; by default the whole clip. A whole clip is followed by `Episode.check_drift`.
        from_standing: If False, the robot starts in the first frame and no frame is held, as in training. The
            controller must then be active.
        encoder_mode: The ID of the mode in which the clip is tracked; by default the first usable one.

    Raises:
        InputError: The model cannot track the clip, or not in `encoder_mode`.
    """
    controller = episode.controller
    reference = controller.reference
    frame_count = count_played_frames(clip, seconds)
    controller.model_spec.validate_clip(clip)
    if encoder_mode is not None:
        clip.encoder_mode = controller.model_spec.select_encoder_mode(
            clip, encoder_mode, allow_fallback=False
        )
    if not from_standing:
        controller.commands.play_clip(clip)
        episode.reset_to_clip(clip)
        episode.run(frame_count * CONTROL_PERIOD)
        result = episode.compute_result()
        if frame_count == len(clip):
            episode.check_drift(_RETURN_TIME)
        return result
    controller.builder.reference_manager.switch.track_motion(clip)
    episode.start_policy()
    episode.run(HOLD_TIME)
    travels_on_first_frame = episode.is_travelling()
    if not episode.is_interrupted:
        controller.commands.play_clip(clip)
    episode.run((frame_count - 1) * CONTROL_PERIOD)
    holds_last_frame = clip not in controller.model_spec.embedded_clips
    if holds_last_frame:
        reference.is_playing = False
    if frame_count < len(clip):
        return episode.compute_result()
    episode.run(HOLD_TIME)
    result = episode.compute_result()  # `check_drift` adds to this object
    episode.check_drift()
    if travels_on_first_frame and holds_last_frame and reference.motion is clip:
        reference.is_playing = True  # the controller then returns to the first frame, as it does on the robot
        episode.check_drift(_RETURN_TIME)
    return result


def follow_velocity(episode: Episode, velocity: Velocity, seconds: float = 20.0) -> EpisodeResult:
    """Start the policy, and command `velocity` for `seconds`.

    The `cmd_vel.*` limits are raised to the command. The model's own range still applies, which `guards` reports.
    """
    controller = episode.controller
    limits = controller.settings.cmd_vel
    limits.max_forward = max(limits.max_forward, velocity.vx)
    limits.max_backward = max(limits.max_backward, -velocity.vx)
    limits.max_sideways = max(limits.max_sideways, abs(velocity.vy))
    limits.max_turn = max(limits.max_turn, abs(velocity.wz))

    def send_velocity() -> None:
        if not controller.machine.get_rejection_reason(Severity.HALT):
            controller.walk(*velocity)

    episode.start_policy()
    episode.run(seconds, send_velocity)
    result = episode.compute_result()
    for warning in controller.builder.get_warnings():
        source, _, description = warning.partition(": ")
        if source == VELOCITY_SOURCE:
            result.guards[source] = description
    if result.velocity:
        result.velocity_error = np.subtract(result.velocity, velocity).tolist()
    result.mpjpe_world = None  # a plan has no absolute position
    return result
