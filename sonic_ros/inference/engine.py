"""The engine interfaces and their implementations. Buffers are allocated once, and callers write into them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sonic_ros.arrays import Tensor
from sonic_ros.inference.network import Arrays, Mode, RunFunction
from sonic_ros.robot.joints import NUM_JOINTS

Allocator = Callable[[tuple[int, ...], DTypeLike], NDArray[Any]]  # has the signature of `np.zeros`


class EncoderModeError(ValueError):
    """Element 0 of the encoder's input is not one of the model's encoder modes."""


class PolicyEngine(Protocol):
    """A model's encoder and decoder. All buffers are one-dimensional.

    Attributes:
        encoder_input: Element 0 is the encoder mode. Empty if the model has no encoder.
        decoder_input: The token and the other observation terms.
        token: A view of the token's slice of `decoder_input`. Empty if the model has no token.
        action: The decoder's output, in policy order.
        description: The backends in use, and the reasons why others were skipped.
    """

    encoder_input: Tensor
    decoder_input: Tensor
    token: Tensor
    action: Tensor
    description: str

    def encode(self) -> None:
        """Compute `token` from `encoder_input`."""

    def decode(self) -> None:
        """Compute `action` from `decoder_input`, which includes `token`."""


@runtime_checkable
class HistoryPrecomputer(Protocol):
    """An engine or a run function that can do part of the next tick's work before its state arrives."""

    def precompute_history(self) -> None:
        """Shorten the next decoding, if its history continues the current input's. No result depends on it."""


class GraphEngine(Protocol):
    """A single graph with fixed shapes, such as the planner.

    Attributes:
        inputs: Buffers by tensor name, with the graph's shapes and dtypes.
        outputs: Buffers by tensor name, with the graph's shapes and dtypes.
        metadata: The ONNX file's metadata properties.
        description: The backend in use, and the reasons why others were skipped.
    """

    inputs: Arrays
    outputs: Arrays
    metadata: dict[str, str]
    description: str

    def run(self) -> None:
        """Compute `outputs` from `inputs`."""


class PolicyBuffers(NamedTuple):
    """The buffers of a `PolicyEngine`, which documents them."""

    encoder_input: Tensor
    decoder_input: Tensor
    token: Tensor
    action: Tensor


def allocate_policy_buffers(
    *,
    encoder_input_size: int,
    decoder_input_size: int,
    token_slice: slice,
    action_size: int = NUM_JOINTS,
    allocator: Allocator = np.zeros,
) -> PolicyBuffers:
    """Allocate a policy's zeroed float32 buffers.

    Args:
        encoder_input_size: 0 if there is no encoder.
        decoder_input_size: 0 if there is no decoder.
        token_slice: The slice of the decoder's input that `token` is a view of.
        action_size: 0 if there is no decoder.
        allocator: Allocates each non-empty buffer, for example in pinned memory.
    """
    encoder_input, decoder_input, action = (
        allocator((size,), np.float32) if size else np.zeros(0, np.float32)
        for size in (encoder_input_size, decoder_input_size, action_size)
    )
    return PolicyBuffers(encoder_input, decoder_input, decoder_input[token_slice], action)


@dataclass(eq=False, kw_only=True)
class BufferedGraphEngine:
    """A `GraphEngine` whose `run_function` is bound to its buffers."""

    inputs: Arrays
    outputs: Arrays
    metadata: dict[str, str]
    description: str
    run_function: RunFunction

    def run(self) -> None:
        """Compute `outputs` from `inputs`."""
        self.run_function()


@dataclass(eq=False, kw_only=True)
class SequentialPolicyEngine:
    """A `PolicyEngine` that runs the encoder in `encode` and the decoder in `decode`.

    Attributes:
        encoder_functions: The encoder for each mode. The only key is None if the input has no mode.
        decoder_function: Computes `action` from `decoder_input`.
    """

    encoder_input: Tensor
    decoder_input: Tensor
    token: Tensor
    action: Tensor
    description: str
    encoder_functions: Mapping[Mode, RunFunction]
    decoder_function: RunFunction

    def encode(self) -> None:
        """Compute `token`. Raise `ValueError` if the encoder mode is unknown."""
        self._get_encoder_function()()

    def decode(self) -> None:
        """Compute `action`."""
        self.decoder_function()

    def precompute_history(self) -> None:
        """Shorten the next `decode`, if the decoder's backend can."""
        if isinstance(self.decoder_function, HistoryPrecomputer):
            self.decoder_function.precompute_history()

    def _get_encoder_function(self) -> RunFunction:
        mode = None if None in self.encoder_functions else self.encoder_input.item(0)
        try:
            # 1.0 matches the key 1; 0.9 and NaN match no key.
            return self.encoder_functions[mode]  # type: ignore[index]
        except KeyError:
            raise EncoderModeError(
                f"Encoder mode {mode:g} is not one of {list(self.encoder_functions)}."
            ) from None


@dataclass(eq=False, kw_only=True)
class FusedPolicyEngine(SequentialPolicyEngine):
    """A `PolicyEngine` whose `encoder_functions` run the decoder too, which saves a GPU round trip.

    Fill `decoder_input` before `encode`. Then `decode` runs again only if that buffer has changed, for example
    because the token was blended.
    """

    _decoded_input: bytes | None = field(default=None, init=False)

    def encode(self) -> None:
        """Compute `token` and `action`. Raise `ValueError` if the encoder mode is unknown."""
        self._decoded_input = None
        self._get_encoder_function()()
        self._decoded_input = self.decoder_input.tobytes()

    def decode(self) -> None:
        """Compute `action`, unless `encode` has just computed it from the same input."""
        if self._decoded_input != self.decoder_input.tobytes():
            self.decoder_function()
        self._decoded_input = None
