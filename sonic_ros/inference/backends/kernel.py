"""The compiled functions that run a `QuantisedPerceptron`. Their time is that of reading the weights.

A block's rows are divided into chunks. A helper thread, if there is one and it is running, computes them from
the middle to the end and then from the middle to the start, into an array of its own. The caller computes them
from the start, and then from the end, until only chunks that the helper has finished remain, and copies those.
So the caller never waits, a helper that is descheduled cannot corrupt a later result, and the result does not
depend on which thread computed a row. Both threads mostly read at ascending addresses, which is a third faster.
"""

# mypy: disable-error-code="untyped-decorator"

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from numpy.typing import NDArray

from sonic_ros.arrays import Tensor
from sonic_ros.inference import cache
from sonic_ros.inference.backends import intrinsics, quantised
from sonic_ros.inference.backends.intrinsics import (
    load_acquire,
    multiply_rows,
    post_semaphore,
    store_release,
    wait_semaphore,
)
from sonic_ros.inference.backends.quantised import RESIDUAL_STEP_COUNT, STREAM_COUNT, QuantisedPerceptron

# Indices into `Workspace.signals`. The two threads write to different cache lines.
JOB_INDEX = 0  # `_NO_JOB`, or (sequence number * block count + block index) * 2 + uses_residuals
SEQUENCE_INDEX = 1
SEMAPHORE_INDEX = 2  # the address of the helper's semaphore, or 0 without a helper
STOP_INDEX = 3  # non-zero ends the helper
PROGRESS_INDEX = (
    16  # the helper's sequence number * `_CHUNK_LIMIT` + the number of chunks that it has finished
)
SIGNAL_COUNT = 32

_NO_JOB = 0
_CHUNK_LIMIT = 1 << 20
_CHUNK_WEIGHT_COUNT = 1 << 15  # at most this much work is done twice in each block: about 5 µs
_MAX_POLL_COUNT = 200_000  # about 0.1 ms: the helper sleeps if the caller is descheduled between two blocks
_TOKEN_MARGIN_SIGMAS = 6.0
_TANH_ERROR = 5e-7  # the largest error of ONNX Runtime's tanh, with the float32 rounding around it

_OPTIONS = {"error_model": "numpy", "nogil": True}


class Workspace(NamedTuple):
    """The mutable state of one perceptron.

    Attributes:
        values: The inputs and outputs of all blocks. Only the caller writes it.
        helper_values: The same layout. Only the helper writes it.
        variances: The estimated variance that each block last added to the output's error. For the history
            block, a negative value means that its sums in `values` are invalid.
        signals: The variables that the threads share.
    """

    values: Tensor
    helper_values: Tensor
    variances: NDArray[np.float64]
    signals: NDArray[np.int64]


def allocate_workspace(perceptron: QuantisedPerceptron) -> Workspace:
    """Return the initial state for `perceptron`."""
    return Workspace(
        np.zeros_like(perceptron.biases),
        np.zeros_like(perceptron.biases),
        np.full(len(perceptron.blocks), -1.0),
        np.zeros(SIGNAL_COUNT, np.int64),
    )


@numba.njit(**_OPTIONS)
def _get_chunk_row_count(block: Any) -> int:
    return int(max(_CHUNK_WEIGHT_COUNT // (block.column_count * STREAM_COUNT), 1) * STREAM_COUNT)


@numba.njit(**_OPTIONS)
def _count_chunks(block: Any) -> int:
    return int(-(-block.row_count // _get_chunk_row_count(block)))


@numba.njit(**_OPTIONS)
def _get_first_row(block: Any, chunk_index: int) -> int:
    return int(min(chunk_index * _get_chunk_row_count(block), block.row_count))


@numba.njit(**_OPTIONS)
def _get_helper_range(chunk_count: int, finished_count: int) -> tuple[int, int]:
    """Return the start and the stop of the first `finished_count` chunks that the helper computes."""
    start = min(chunk_count // 2, chunk_count - finished_count)
    return start, start + finished_count


@numba.njit(**_OPTIONS)
def _compute_chunk(
    perceptron: QuantisedPerceptron,
    block: Any,
    uses_residuals: bool,
    chunk_index: int,
    values: Tensor,
    output: Tensor,
) -> None:
    x = values[block.input_offset : block.input_offset + block.column_count]
    row_stride = block.row_count // STREAM_COUNT * block.column_count
    for row in range(
        _get_first_row(block, chunk_index), _get_first_row(block, chunk_index + 1), STREAM_COUNT
    ):
        offset = block.weight_offset + row // STREAM_COUNT * block.column_count
        if uses_residuals:
            sums = multiply_rows(perceptron.weights, perceptron.residuals, offset, row_stride, x)
        else:
            sums = multiply_rows(perceptron.weights, None, offset, row_stride, x)
        level_size = np.float32(1 / RESIDUAL_STEP_COUNT if uses_residuals else 1)
        for stream in range(STREAM_COUNT):
            index = block.output_offset + row + stream
            z = sums[stream] * level_size * perceptron.row_scales[index] + perceptron.biases[index]
            if block.adds_history:
                z += values[index - block.row_count]
            if block.has_activation:
                z /= np.float32(1) + np.exp(-z)
            output[index] = z * perceptron.column_scales[index]


@numba.njit(**_OPTIONS)
def _compute_block(
    perceptron: QuantisedPerceptron,
    workspace: Workspace,
    block_index: int,
    uses_residuals: bool,
    wakes_helper: bool,
) -> None:
    block = perceptron.blocks[block_index]
    signals = workspace.signals
    values = workspace.values
    sequence = signals[SEQUENCE_INDEX] + 1
    signals[SEQUENCE_INDEX] = sequence
    store_release(signals, JOB_INDEX, (sequence * len(perceptron.blocks) + block_index) * 2 + uses_residuals)
    if wakes_helper and signals[SEMAPHORE_INDEX]:
        post_semaphore(np.uintp(signals[SEMAPHORE_INDEX]))
    chunk_count = _count_chunks(block)
    start = 0  # of the chunks that the caller has not computed
    stop = chunk_count
    while start < stop:
        finished_count = max(load_acquire(signals, PROGRESS_INDEX) - sequence * _CHUNK_LIMIT, 0)
        helper_start, helper_stop = _get_helper_range(chunk_count, finished_count)
        if not helper_start <= start < helper_stop:
            _compute_chunk(perceptron, block, uses_residuals, start, values, values)
            start += 1
        elif stop > helper_stop:
            stop -= 1
            _compute_chunk(perceptron, block, uses_residuals, stop, values, values)
        else:
            break
    for row in range(_get_first_row(block, start), _get_first_row(block, stop)):
        values[block.output_offset + row] = workspace.helper_values[block.output_offset + row]


@numba.njit(fastmath={"reassoc"}, **_OPTIONS)  # vectorises the sum, without assuming finite values
def _compute_squared_norm(x: Tensor) -> float:
    total = 0.0
    for index in range(len(x)):
        total += float(x[index]) ** 2
    return total


def _run_blocks(
    perceptron: QuantisedPerceptron,
    workspace: Workspace,
    input_buffer: Tensor,
    input_indices: NDArray[np.int64],
    block_count: int,
    max_variance: float,
    output_buffer: Tensor,
) -> None:
    """Run the first `block_count` blocks. The history block is skipped if its input has not changed.

    Args:
        perceptron: The weights.
        workspace: Its state.
        input_buffer: The network's input.
        input_indices: Replaces the start of `perceptron.input_indices`.
        block_count: The number of blocks to run.
        max_variance: The estimated variance of the output's error that 16-bit blocks may add up to. Each block
            gets a share in proportion to its size, and reads its residuals if it would exceed that.
        output_buffer: Receives the start of the last block's output.
    """
    blocks = perceptron.blocks
    values = workspace.values
    variances = workspace.variances
    is_history_current = blocks[0].is_history != 0 and variances[0] >= 0
    for index in range(len(input_indices)):
        if input_indices[index] >= 0:
            value = input_buffer[input_indices[index]] * perceptron.column_scales[index]
            if index < blocks[0].column_count and value != values[index]:
                is_history_current = False
            values[index] = value
    first_block_index = 1 if is_history_current else 0
    for block_index in range(first_block_index, block_count):
        block = blocks[block_index]
        squared_norm = _compute_squared_norm(
            values[block.input_offset : block.input_offset + block.column_count]
        )
        weight_fraction = (
            block.row_count * block.column_count / (len(perceptron.weights) - block.weight_offset)
        )
        allowed_variance = (max_variance - variances[:block_index].sum()) * weight_fraction
        uses_residuals = squared_norm * block.int16_error_gain > allowed_variance
        variances[block_index] = squared_norm * block.int24_error_gain
        if not uses_residuals:
            variances[block_index] += squared_norm * block.int16_error_gain
        _compute_block(perceptron, workspace, block_index, uses_residuals, block_index == first_block_index)
    store_release(workspace.signals, JOB_INDEX, _NO_JOB)
    for index in range(len(output_buffer)):
        output_buffer[index] = values[blocks[-1].output_offset + index]


def _serve_jobs(perceptron: QuantisedPerceptron, workspace: Workspace) -> None:
    """Run as the helper until `STOP_INDEX` is set. It sleeps between runs, and never takes the GIL."""
    signals = workspace.signals
    job = _NO_JOB
    while not load_acquire(signals, STOP_INDEX):
        wait_semaphore(np.uintp(signals[SEMAPHORE_INDEX]))
        poll_count = 0
        while poll_count < _MAX_POLL_COUNT:
            current_job = load_acquire(signals, JOB_INDEX)
            if current_job == _NO_JOB:
                break
            if current_job == job:
                poll_count += 1
                continue
            job = current_job
            poll_count = 0
            sequence, block_index = divmod(job // 2, len(perceptron.blocks))
            block = perceptron.blocks[block_index]
            chunk_count = _count_chunks(block)
            for finished_count in range(1, chunk_count + 1):
                start, stop = _get_helper_range(chunk_count, finished_count)
                chunk_index = start if start < chunk_count // 2 else stop - 1
                _compute_chunk(
                    perceptron, block, job % 2 == 1, chunk_index, workspace.values, workspace.helper_values
                )
                store_release(signals, PROGRESS_INDEX, sequence * _CHUNK_LIMIT + finished_count)
                if load_acquire(signals, JOB_INDEX) != job:
                    break


def _quantise_token(token: Tensor, fsq: Tensor, variances: NDArray[np.float64]) -> bool:
    """Apply FSQ in place, or return False if a value is NaN or within its error of a rounding boundary."""
    latent_margin = _TOKEN_MARGIN_SIGMAS * np.sqrt(variances.sum())
    for index in range(len(token)):
        scale = abs(fsq[1, index])
        bounded = np.tanh(np.float64(token[index]) + fsq[0, index])
        level = bounded * fsq[1, index] - fsq[2, index]
        max_slope = min(1 - bounded**2 + latent_margin, 1)  # of tanh, within the margin
        if not abs(level - np.rint(level)) < 0.5 - scale * (max_slope * latent_margin + _TANH_ERROR):
            return False
        token[index] = np.rint(level) / fsq[3, index]
    return True


class Kernel(NamedTuple):
    """The compiled forms of this module's functions of the same names."""

    run_blocks: Callable[..., None]
    serve_jobs: Callable[..., None]
    quantise_token: Callable[..., bool]


@functools.cache
def load_kernel() -> Kernel:
    """Return the compiled kernel. Numba does not validate its cache files, so they are in a cache entry."""
    source_path = Path(__file__)
    cpu_identity = (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    key = (
        source_path,
        source_path.stat().st_mtime_ns,
        cache.compute_digest([source_path, Path(intrinsics.__file__), Path(quantised.__file__)]),
        numba.__version__,
        sys.version,
        cpu_identity,
    )
    return _compile_kernel(cache.get_or_build_entry("kernel", key, _compile_kernel))


def _compile_kernel(cache_directory: Path) -> Kernel:
    """Load the kernel from numba's files in `cache_directory`, or compile it and write them."""
    floats = numba.float32[::1]
    doubles = numba.float64[::1]
    integers = numba.int64[::1]
    blocks = numba.from_dtype(quantised.BLOCK_DTYPE)[::1]
    perceptron = numba.types.NamedTuple(
        (blocks, numba.int16[::1], numba.int8[::1], integers, floats, floats, floats), QuantisedPerceptron
    )
    workspace = numba.types.NamedTuple((floats, floats, doubles, integers), Workspace)
    run_signature = (perceptron, workspace, floats, integers, numba.int64, numba.float64, floats)
    compile_function = functools.partial(numba.njit, cache=True, **_OPTIONS)
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_directory)
    try:
        return Kernel(
            compile_function(run_signature)(_run_blocks),
            compile_function((perceptron, workspace))(_serve_jobs),
            compile_function((floats, numba.float32[:, ::1], doubles), nogil=False)(_quantise_token),
        )
    finally:
        numba.config.CACHE_DIR = previous_directory
