"""Writes the observation terms directly into the engine's input buffers."""

from collections.abc import Set
from typing import NamedTuple

from sonic_ros.arrays import Tensor
from sonic_ros.motion.reference import Reference
from sonic_ros.policy.config import ObservationConfig, iter_term_slices
from sonic_ros.policy.family import ObservationContext, Term, TermReader, create_rest_state
from sonic_ros.policy.history import History
from sonic_ros.policy.terms import TOKEN_TERM_NAME
from sonic_ros.robot.state import RobotState


class _BufferWriter(NamedTuple):
    """The terms of one input buffer, with every view precomputed."""

    history_terms: list[tuple[Tensor, Tensor]]  # destination, history window
    computed_terms: list[tuple[Tensor, TermReader, int, int]]  # destination, reader, frame count, step

    def copy_history(self) -> None:
        for destination, history_window in self.history_terms:
            destination[...] = history_window

    def write_terms(self, context: ObservationContext) -> None:
        self.copy_history()
        for destination, read_term, frame_count, step in self.computed_terms:
            destination[...] = read_term(context, frame_count, step)


class ObservationWriter:
    """Computes a model's observation on each tick.

    Args:
        config: The layouts of the two buffers.
        reference: The tracked motion.
        encoder_input: The encoder's flat input buffer.
        decoder_input: The decoder's flat input buffer.

    Attributes:
        context: What the terms read.
        decoder_writer: Writes the decoder's terms, except for the token.
        lookahead_frames: Number of motion frames, from the cursor on, that the last observation spanned.
    """

    def __init__(
        self, config: ObservationConfig, reference: Reference, encoder_input: Tensor, decoder_input: Tensor
    ) -> None:
        terms = (*config.decoder_terms, *config.encoder_terms)
        self.history = History(max((term.span for term in terms if term.history_column), default=1))
        self.context = ObservationContext(reference, self.history, create_rest_state())
        self._encoder_input = encoder_input
        decoder_term_names = {term.name for term in config.decoder_terms} - {TOKEN_TERM_NAME}
        self.decoder_writer = self._create_buffer_writer(
            config.decoder_terms, decoder_input, decoder_term_names
        )
        self._encoder_writers = {
            mode_id: self._create_buffer_writer(config.encoder_terms, encoder_input, mode.term_names)
            for mode_id, mode in config.modes.items()
        }
        self._lookahead_by_mode = {
            mode_id: _compute_lookahead(config.get_active_terms(mode_id)) for mode_id in (None, *config.modes)
        }
        self._last_encoder_mode: int | None = None
        self.lookahead_frames = 0

    def reset(self) -> None:
        """Clear the history, when the policy restarts."""
        self.history.clear()

    def write_observation(self, state: RobotState, last_action: Tensor, encoder_mode: int | None) -> None:
        """Fill the encoder's input, and the decoder's except for the token. Call it once per tick.

        Args:
            state: With joints in hardware order.
            last_action: The previous tick's action: (29,) in policy order.
            encoder_mode: ID of the encoder mode, or None to leave the encoder's input unchanged.
        """
        context = self.context
        context.state = state
        context.base_quat = tuple(state.quat.tolist())
        self.history.append_state(state, context.base_quat, last_action)
        context.reference.update_alignment(context.base_quat)
        self.decoder_writer.write_terms(context)
        if encoder_mode is not None:
            if encoder_mode != self._last_encoder_mode:
                self._encoder_input[:] = 0
                self._last_encoder_mode = encoder_mode
            self._encoder_writers[encoder_mode].write_terms(context)
        self.lookahead_frames = self._lookahead_by_mode[encoder_mode]

    def _create_buffer_writer(
        self, terms: tuple[Term, ...], buffer: Tensor, active_names: Set[str]
    ) -> _BufferWriter:
        writer = _BufferWriter([], [])
        for term, term_slice in iter_term_slices(terms):
            destination = buffer[term_slice].reshape(term.frame_count, *term.family.shape)
            if term.name not in active_names:
                continue
            if term.history_column:
                history_window = self.history.get_window(term.history_column, term.frame_count, term.step)
                writer.history_terms.append((destination, history_window))
            else:
                writer.computed_terms.append((destination, term.family.read, term.frame_count, term.step))
        return writer


def find_history_columns(config: ObservationConfig) -> tuple[tuple[int, int], ...]:
    """Return each index of the decoder's input whose value is known a tick ahead, with its index on that tick."""
    pairs = []
    for term, term_slice in iter_term_slices(config.decoder_terms):
        if term.history_column and term.step == 1:
            frame_size = term.size // term.frame_count
            pairs += [
                (index, index + frame_size) for index in range(term_slice.start, term_slice.stop - frame_size)
            ]
    return tuple(pairs)


def _compute_lookahead(terms: list[Term]) -> int:
    return max((term.span for term in terms if term.family.limits_stream_playback), default=0)
