"""Quantises a perceptron to the format that the CPU kernel reads, and estimates the resulting error.

A weight is `row_scale * column_scale * (int16 + int8 / 256)`. The int8 residuals are a separate array, which
the kernel reads only for a block whose error would otherwise be too large.

A block is a layer, or one of the two column groups of the first layer: the history columns, which are known
one tick ahead, and the others. The inputs and the outputs of all blocks share one array, `values`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.inference.transforms.perceptron import DenseLayer, Perceptron

FORMAT_VERSION = 3  # part of the cache key
ALIGNMENT = 32  # rows and columns are padded to a multiple, so that a row is whole 64-byte cache lines
STREAM_COUNT = 4  # rows that are read at once. They are far apart, so the CPU prefetches each separately.
RESIDUAL_STEP_COUNT = 256
_MAX_LEVEL = np.iinfo(np.int16).max - 1  # leaves room for rounding
# Standard deviation of the difference between two float32 summation orders, relative to that of the sum.
_FLOAT32_NOISE = 5e-7
_GAIN_PROBE_SCALES = (1, 1, 1, 1, 4, 4, 4, 4)

BLOCK_DTYPE = np.dtype(
    [
        ("row_count", np.int64),
        ("column_count", np.int64),
        ("weight_offset", np.int64),
        ("input_offset", np.int64),  # in `values`
        ("output_offset", np.int64),  # in `values`
        ("is_history", np.int64),  # its output is a partial sum, which the next block adds to its own
        ("adds_history", np.int64),
        ("has_activation", np.int64),
        # The variance of the network's output error, per unit of the squared norm of the block's input.
        ("int16_error_gain", np.float64),
        ("int24_error_gain", np.float64),  # includes float32 rounding
    ]
)

ScalarT = TypeVar("ScalarT", bound=np.generic)


class QuantisedPerceptron(NamedTuple):
    """The arrays of all blocks, concatenated.

    Attributes:
        blocks: Of `BLOCK_DTYPE`, in execution order.
        weights: For each block (STREAM_COUNT, row_count / STREAM_COUNT, column_count), flattened. Element
            [i, j] is row `j * STREAM_COUNT + i`.
        residuals: In the layout of `weights`.
        input_indices: For each of the first elements of `values`, its index in the network's input, or -1 for
            padding.
        column_scales: For each element of `values`, the factor by which it is stored multiplied.
        row_scales: For each element of `values` that a block outputs, the step of that row's weights.
        biases: In the layout of `row_scales`.
    """

    blocks: NDArray[np.void]
    weights: NDArray[np.int16]
    residuals: NDArray[np.int8]
    input_indices: NDArray[np.int64]
    column_scales: Tensor
    row_scales: Tensor
    biases: Tensor

    def save_arrays(self, directory: Path) -> None:
        """Write one file for each array."""
        for name, array in self._asdict().items():
            np.save(directory / f"{name}.npy", array)


def load_perceptron(directory: Path) -> QuantisedPerceptron | None:
    """Read the files of `save_arrays`, or return None if there are none."""
    if not (directory / "weights.npy").exists():
        return None
    # Not memory-mapped: NumPy's own allocations use huge pages, which the kernel reads a fifth faster.
    return QuantisedPerceptron(*(np.load(directory / f"{name}.npy") for name in QuantisedPerceptron._fields))


def quantise_perceptron(perceptron: Perceptron, history_indices: Sequence[int] = ()) -> QuantisedPerceptron:
    """Quantise the layers of a perceptron.

    Args:
        perceptron: Its weights are finite.
        history_indices: The indices in the network's input that form the history block.
    """
    layers = perceptron.layers
    input_indices = perceptron.input_indices
    is_history_column = np.isin(input_indices, history_indices)
    has_history = is_history_column.any() and not is_history_column.all()
    column_masks = [is_history_column, ~is_history_column] if has_history else [slice(None)]
    input_groups = [_pad_to_alignment(input_indices[mask], -1) for mask in column_masks]
    input_size = sum(map(len, input_groups))
    first_weights = layers[0].weights
    block_layers = [(0, first_weights[:, mask]) for mask in column_masks]
    block_layers += [(index, weights) for index, (weights, _) in enumerate(layers) if index]
    value_count = input_size + sum(len(_pad_to_alignment(layers[index].biases)) for index, _ in block_layers)

    column_scales = np.ones(value_count, np.float32)
    row_scales = np.zeros(value_count, np.float32)
    biases = np.zeros(value_count, np.float32)
    sensitivities = _compute_sensitivities(layers)
    blocks = np.zeros(len(block_layers), BLOCK_DTYPE)
    weight_arrays: list[NDArray[np.int16]] = []
    residual_arrays = []
    output_offset = input_size
    for block_index, (layer_index, weights) in enumerate(block_layers):
        matrix = _quantise_matrix(_pad_to_alignment(weights))
        block = blocks[block_index]
        block["row_count"] = len(matrix.row_scales)
        block["column_count"] = len(matrix.column_scales)
        block["weight_offset"] = sum(map(len, weight_arrays))
        block["output_offset"] = output_offset
        block["is_history"] = has_history and block_index == 0
        block["adds_history"] = has_history and block_index == 1
        block["has_activation"] = layer_index < len(layers) - 1 and not block["is_history"]
        if layer_index:
            block["input_offset"] = blocks[block_index - 1]["output_offset"]
        elif block["adds_history"]:
            block["input_offset"] = len(input_groups[0])
        for name, variances in (("int16", matrix.int16_variances), ("int24", matrix.int24_variances)):
            block[f"{name}_error_gain"] = (sensitivities[layer_index] @ variances[: len(weights)]).max()
        column_scales[block["input_offset"] :][: block["column_count"]] = matrix.column_scales
        row_scales[output_offset:][: block["row_count"]] = matrix.row_scales
        if not block["is_history"]:
            biases[output_offset:][: len(weights)] = layers[layer_index].biases
        weight_arrays.append(matrix.weights)
        residual_arrays.append(matrix.residuals)
        output_offset += block["row_count"]
    return QuantisedPerceptron(
        blocks,
        np.concatenate(weight_arrays),
        np.concatenate(residual_arrays),
        np.concatenate(input_groups),
        column_scales,
        row_scales,
        biases,
    )


class _QuantisedMatrix(NamedTuple):
    """One block. The variances are those of each row's error, for a scaled input of norm 1."""

    weights: NDArray[np.int16]
    residuals: NDArray[np.int8]
    column_scales: Tensor
    row_scales: Tensor
    int16_variances: Floats
    int24_variances: Floats


def _quantise_matrix(weights: Tensor) -> _QuantisedMatrix:
    column_count = weights.shape[1]
    min_scale = np.finfo(np.float32).tiny
    # Without column scales, a few outlier columns would determine the step of every row.
    column_scales = np.sqrt(np.square(weights).mean(axis=0, dtype=np.float64)).astype(np.float32)
    scaled_weights = np.asarray(weights / np.maximum(column_scales, min_scale), np.float32)
    row_scales = np.abs(scaled_weights).max(axis=1) / np.float32(_MAX_LEVEL)
    levels = scaled_weights / np.maximum(row_scales, min_scale)[:, None]
    fine_levels = np.rint(levels * np.float32(RESIDUAL_STEP_COUNT)).astype(np.int32)
    fine_levels = fine_levels.reshape(-1, STREAM_COUNT, column_count).swapaxes(0, 1).ravel()
    coarse_levels = (fine_levels + RESIDUAL_STEP_COUNT // 2) // RESIDUAL_STEP_COUNT
    int16_variances = row_scales.astype(np.float64) ** 2 / 12  # of uniform rounding
    float32_variances = _FLOAT32_NOISE**2 * np.square(scaled_weights).mean(axis=1, dtype=np.float64)
    return _QuantisedMatrix(
        coarse_levels.astype(np.int16),
        (fine_levels - coarse_levels * RESIDUAL_STEP_COUNT).astype(np.int8),
        column_scales,
        row_scales,
        int16_variances,
        int16_variances / RESIDUAL_STEP_COUNT**2 + float32_variances,
    )


def _pad_to_alignment(array: NDArray[ScalarT], fill_value: int = 0) -> NDArray[ScalarT]:
    return np.pad(array, [(0, -length % ALIGNMENT) for length in array.shape], constant_values=fill_value)


def _compute_sensitivities(layers: Sequence[DenseLayer]) -> list[Tensor]:
    """Return the squared Jacobians of the output with respect to each layer's sums, for random inputs.

    Returns:
        For each layer, (probe count * output size, row count).
    """
    rng = np.random.default_rng(0)
    probe_scales = np.array(_GAIN_PROBE_SCALES, np.float32)[:, None]
    x = probe_scales * rng.standard_normal((len(probe_scales), layers[0].weights.shape[1]), np.float32)
    slopes = []
    for weights, bias in layers[:-1]:
        sums = x @ weights.T + bias
        sigmoid = (1 + np.tanh(sums / 2)) / 2  # this form cannot overflow
        slopes.append(sigmoid * (1 + sums * (1 - sigmoid)))
        x = sums * sigmoid
    output_size = layers[-1].biases.size
    jacobian = np.tile(np.eye(output_size, dtype=np.float32), (len(probe_scales), 1))
    sensitivities = [jacobian**2]
    for (weights, _), slope in zip(layers[:0:-1], slopes[::-1], strict=True):
        jacobian = (jacobian @ weights) * slope.repeat(output_size, axis=0)
        sensitivities.append(jacobian**2)
    return sensitivities[::-1]
