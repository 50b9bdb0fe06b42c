"""Sources that command the whole body on every tick: streamed frames, and tokens that replace the encoder."""

from collections.abc import Callable
from typing import Final

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.errors import InputError
from sonic_ros.motion.blend import compute_fade_weight
from sonic_ros.motion.reference import JOINT_MODE, SMPL_MODE
from sonic_ros.motion.stream import Chunk, Stream, bind_motion_to_rows, create_empty_motion
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.policy.releases import RELEASES
from sonic_ros.reference.command_arbiter import NO_SOURCE, CommandArbiter, Timeout
from sonic_ros.reference.locomotion import LocomotionController
from sonic_ros.reference.motion_switch import MotionSwitch
from sonic_ros.reference.reference_settings import ReferenceSettings, StreamSettings
from sonic_ros.reference.token_blend import TokenBlend
from sonic_ros.reference.tracker import Tracker
from sonic_ros.robot.joints import CONTROL_PERIOD

_RELEASED_TOKEN_LIMIT = 2.0  # the released encoders' tokens lie within ±1
_GENERIC_TOKEN_LIMIT = 100.0  # other models' tokens may hold angles and speeds


class StreamHandler:
    """Applies streamed frames and external tokens to the reference.

    Attributes:
        token_blend: Blends the encoder's token in at a handover.
    """

    def __init__(
        self,
        model_spec: ModelSpec,
        tracker: Tracker,
        switch: MotionSwitch,
        locomotion: LocomotionController,
        arbiter: CommandArbiter,
        reference_settings: ReferenceSettings,
        settings: StreamSettings,
    ) -> None:
        self.token_blend: Final = TokenBlend(tracker.reference, reference_settings.blend_time)
        self._tracker = tracker
        self._reference = tracker.reference
        self._switch = switch
        self._locomotion = locomotion
        self._arbiter = arbiter
        self._reference_settings = reference_settings
        self._stream: Stream | None = None
        self._last_token: Tensor | None = None  # that of the policy's latest tick
        self._lookahead_frames = 0  # observed beyond the cursor on that tick
        self._model_spec = model_spec
        self._settings = settings
        self._encoder_mode_cache: dict[tuple[frozenset[str], int], int] = {}
        is_released_model = model_spec.files.name in RELEASES
        self._token_limit = _RELEASED_TOKEN_LIMIT if is_released_model else _GENERIC_TOKEN_LIMIT
        self._received_token: Floats = np.zeros(0)
        self._blend_start_token: Floats | None = None
        self._blend_elapsed_time = 0.0  # s
        self._deferred_calls: list[Callable[[], None]] = []
        self._deferred_source = NO_SOURCE

    @property
    def is_token_missing(self) -> bool:
        """The decoder would run on a zero token, which encodes no commanded pose."""
        if self._last_token is not None or self._tracker.external_token is not None:
            return False
        return self._model_spec.requires_external_tokens and not self._settings.start_without_token

    @property
    def is_tracking_stream(self) -> bool:
        """The reference's motion consists of streamed frames."""
        return self._stream is not None and self._stream.motion is self._reference.motion

    def advance_stream(self, lookahead_frames: int) -> None:
        """Advance the cursor by one frame, if `lookahead_frames` beyond it have arrived."""
        assert self._stream is not None
        self._reference.cursor = self._stream.advance_cursor(self._reference.cursor, lookahead_frames)

    def record_skipped_tick(self) -> None:
        """Count a tick on which the reference was held, so that the stream can catch up."""
        if self._stream:
            self._stream.underrun_ticks += 1

    def discard_last_token(self) -> None:
        """Do not blend from the latest tick's token, which precedes a reset."""
        self._last_token = None

    def _select_encoder_mode(self, chunk: Chunk, requested_mode: int) -> int:
        cache_key = (chunk.array_names, requested_mode)
        if cache_key not in self._encoder_mode_cache:
            model_spec = self._model_spec
            if model_spec.follows_velocity or model_spec.requires_external_tokens:
                raise InputError("this model has no encoder to track frames with; use a model that has one")
            motion = bind_motion_to_rows(create_empty_motion(), chunk.rows, chunk.array_names)
            self._encoder_mode_cache[cache_key] = model_spec.select_encoder_mode(
                motion, requested_mode, allow_fallback=self._reference_settings.encoder_fallback
            )
        return self._encoder_mode_cache[cache_key]

    def _skip_lag(self, stream: Stream) -> None:
        """Skip the frames that a stall has left unplayed when the next chunk arrives, if they exceed `max_lag`."""
        reference = self._reference
        lag_frames = min(
            stream.underrun_ticks, stream.count_playable_frames(reference.cursor, self._lookahead_frames)
        )
        if lag_frames * CONTROL_PERIOD > self._settings.max_lag:
            reference.request_blend()
            reference.cursor += lag_frames
            stream.underrun_ticks -= lag_frames

    def _defer_call(self, source: str, timeout: Timeout, callback: Callable[[], None]) -> bool:
        """Return whether `callback` was deferred until the policy's first tick has made a token to blend from."""
        is_starting = self._last_token is None and self._tracker.robot_state is not None
        if not (is_starting and self._reference_settings.blend_time and self._model_spec.has_encoder):
            return False
        is_new_stream = self._arbiter.active_source != source
        self._arbiter.acquire_control(source, timeout, exclusive=True)
        if is_new_stream:
            self._deferred_calls.clear()
        self._deferred_source = source
        self._deferred_calls.append(callback)
        return True

    def _merge_chunk(self, stream: Stream, chunk: Chunk) -> int:
        """Merge `chunk` into `stream`, or restart that if `chunk` is discontinuous. Return the frames added."""
        reference = self._reference
        if chunk.catch_up:
            self._skip_lag(stream)
        remaining_frame_count = len(stream.motion) - reference.cursor
        cursor = stream.merge_chunk(chunk, reference.cursor)
        if cursor is None:
            reference.select_motion(stream.motion)
            stream.reset(chunk)
            return len(chunk.rows)
        reference.cursor = cursor
        return len(stream.motion) - cursor - remaining_frame_count

    def feed_frames(
        self, source: str, chunk: Chunk, encoder_mode: int = JOINT_MODE, heading_increment: float = 0.0
    ) -> None:
        """Acquire exclusive control for `source`, and play `chunk` after the frames that it has sent before.

        The whole reference is rotated by `heading_increment` rad to the left.

        Raises:
            InputError: The model cannot track the chunk in `encoder_mode`.
            CommandRejectedError: Another source is active, or a guard requires a halt.
        """
        self._play_chunk(source, chunk, encoder_mode)
        self._reference.heading_offset += heading_increment

    def _play_chunk(self, source: str, chunk: Chunk, encoder_mode: int) -> None:
        reference = self._reference
        mode = self._select_encoder_mode(chunk, encoder_mode)
        if mode == SMPL_MODE and self._defer_call(
            source, lambda: self._settings.timeout, lambda: self._play_chunk(source, chunk, encoder_mode)
        ):
            return
        is_continuation = self._arbiter.active_source == source and not self._locomotion.is_planner_enabled
        self._arbiter.acquire_control(source, lambda: self._settings.timeout, exclusive=True)
        stream = self._stream
        if (
            is_continuation
            and stream
            and stream.motion is reference.motion
            and stream.motion.encoder_mode == mode
        ):
            new_frame_count = self._merge_chunk(stream, chunk)
        else:
            new_frame_count = len(chunk.rows)
            stream = Stream(chunk, mode)
            self._stream = stream
            self._switch.track_motion(stream.motion)
        reference.is_playing = True
        # The next chunk is not due until this one has been played.
        playable_frame_count = stream.count_playable_frames(reference.cursor, self._lookahead_frames)
        playback_time = max(new_frame_count, playable_frame_count) * CONTROL_PERIOD
        self._arbiter.acquire_control(source, lambda: self._settings.timeout + playback_time, exclusive=True)

    def _validate_token(self, token: Floats) -> None:
        expected_size = self._model_spec.token_size
        if not expected_size:
            raise InputError("this model takes no tokens; use a SONIC model")
        if token.size != expected_size:
            raise InputError(f"the token has {token.size} values; this model takes {expected_size}")
        if not np.abs(token).max() <= self._token_limit:
            raise InputError(
                f"the token is not finite, or is beyond ±{self._token_limit:g}; check the sender"
            )

    def feed_token(self, source: str, token: Floats) -> None:
        """Acquire exclusive control for `source`, and decode `token` until the next one arrives.

        Raises:
            InputError: The model takes no tokens, or `token` has the wrong size or is out of range.
            CommandRejectedError: Another source is active, or a guard requires a halt.
        """
        self._validate_token(token)
        if self._defer_call(
            source, lambda: self._settings.token_timeout, lambda: self.feed_token(source, token)
        ):
            return
        is_handover = self._arbiter.active_source != source or self._tracker.external_token is None
        self._arbiter.acquire_control(source, lambda: self._settings.token_timeout, exclusive=True)
        if is_handover:
            self._switch.clear_commands()
            should_blend = self._reference_settings.blend_time and self._last_token is not None
            self._blend_start_token = np.array(self._last_token) if should_blend else None
            self._blend_elapsed_time = 0.0
        self._reference.is_playing = self._settings.leftovers
        self._received_token = token.ravel()
        self._tracker.token_hold.record_token(self._received_token)
        self._update_external_token()

    def _update_external_token(self) -> None:
        token = self._received_token
        if self._blend_start_token is not None:
            progress = self._blend_elapsed_time / self._reference_settings.blend_time
            token = token + compute_fade_weight(np.array(progress)) * (self._blend_start_token - token)
        self._tracker.set_external_token(token)

    def write_token(self, token: Tensor, encoder_mode: int | None) -> None:
        """Write the external token, or the token to blend from, before the networks run.

        Args:
            token: The engine's token buffer.
            encoder_mode: None if the encoder does not run on this tick.
        """
        self.token_blend.update(
            token, self._last_token, encoder_mode, is_stepping=self._tracker.token_hold.is_stepping
        )
        if self._tracker.external_token is not None:
            token[:] = self._tracker.external_token

    def finish_tick(self, token: Tensor, lookahead_frames: int) -> None:
        """Advance the blend, and run the deferred calls. Call it after each tick of the policy.

        Args:
            token: The token that the decoder used.
            lookahead_frames: The number of frames beyond the cursor that the policy observed.
        """
        self._last_token = token
        self._lookahead_frames = lookahead_frames
        if self._blend_start_token is not None and self._tracker.external_token is not None:
            self._blend_elapsed_time += CONTROL_PERIOD
            if self._blend_elapsed_time >= self._reference_settings.blend_time:
                self._blend_start_token = None
            self._update_external_token()
        # A halt or a timeout may have ended the stream since its calls were deferred.
        if self._arbiter.active_source == self._deferred_source and not self._arbiter.lock_reason:
            for callback in self._deferred_calls:
                callback()
        self._deferred_calls.clear()
