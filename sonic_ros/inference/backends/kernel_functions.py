"""The run functions that bind the CPU kernel to a network's buffers."""

import functools

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Tensor
from sonic_ros.inference.backends import kernel
from sonic_ros.inference.backends.helper_thread import HelperThread
from sonic_ros.inference.backends.quantised import QuantisedPerceptron
from sonic_ros.inference.network import Network, RunFunction
from sonic_ros.inference.selfcheck import TOLERANCE
from sonic_ros.inference.threads import get_thread_limit

MAX_ACTION_SIGMA = TOLERANCE / 5  # of the estimated error, which is that of the most sensitive output
MIN_HELPER_WEIGHT_COUNT = 1 << 21  # fewer weights are read in little more time than a thread needs to wake


class _PerceptronFunction:
    """A perceptron with its state and its helper thread. The GIL is released while it runs."""

    def __init__(self, perceptron: QuantisedPerceptron, network: Network, max_sigma: float) -> None:
        (input_buffer,) = network.inputs.values()
        (output_buffer,) = network.outputs.values()
        self._kernel = kernel.load_kernel()
        self._perceptron = perceptron
        self._workspace = kernel.allocate_workspace(perceptron)
        self._output_buffer = output_buffer.reshape(-1)
        self._max_variance = max_sigma**2
        self._run_kernel = functools.partial(
            self._kernel.run_blocks, perceptron, self._workspace, input_buffer.reshape(-1)
        )
        has_helper = get_thread_limit() > 1 and perceptron.weights.size >= MIN_HELPER_WEIGHT_COUNT
        self._helper = HelperThread(perceptron, self._workspace) if has_helper else None

    @property
    def description(self) -> str:
        """Where the kernel runs."""
        return "on two CPU threads" if self._helper else "on the CPU"

    def __call__(self) -> None:
        self._run_blocks(self._perceptron.input_indices, len(self._perceptron.blocks), self._output_buffer)

    def _run_blocks(self, input_indices: NDArray[np.int64], block_count: int, output_buffer: Tensor) -> None:
        if self._helper:
            self._helper.avoid_caller_core()
        self._run_kernel(input_indices, block_count, self._max_variance, output_buffer)


class DecoderFunction(_PerceptronFunction):
    """Runs a decoder with 16-bit weights, and with 24-bit ones in the layers where an input requires them."""

    def __init__(self, perceptron: QuantisedPerceptron, network: Network) -> None:
        super().__init__(perceptron, network, MAX_ACTION_SIGMA)
        first_block = perceptron.blocks[0]
        history_size = first_block["column_count"] if first_block["is_history"] else 0
        source_indices = {-1: -1, **dict(network.history_columns)}
        self._history_source_indices = np.array(
            [source_indices[index] for index in perceptron.input_indices[:history_size]], np.int64
        )

    def precompute_history(self) -> None:
        """Compute the first layer's sums over the next tick's history columns, from this tick's input."""
        if self._history_source_indices.size:
            self._run_blocks(self._history_source_indices, 1, self._output_buffer[:0])


class EncoderFunction(_PerceptronFunction):
    """Runs one mode of an encoder with 24-bit weights, and returns exactly the tokens of `fallback_function`.

    Args:
        perceptron: The layers before FSQ.
        network: The encoder.
        fsq: As `Perceptron.quantiser`.
        fallback_function: Runs instead if a value is so near a rounding boundary that the summation order could
            change its level.
    """

    def __init__(
        self, perceptron: QuantisedPerceptron, network: Network, fsq: Tensor, fallback_function: RunFunction
    ) -> None:
        super().__init__(perceptron, network, 0.0)
        self._fsq = fsq
        self._fallback_function = fallback_function

    def __call__(self) -> None:
        """Compute the token."""
        super().__call__()
        if not self._kernel.quantise_token(self._output_buffer, self._fsq, self._workspace.variances):
            self._fallback_function()
