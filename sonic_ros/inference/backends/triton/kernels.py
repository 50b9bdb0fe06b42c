"""The Triton kernels. Only `compiler` imports this module, on a cache miss.

With `OVERLAP` (programmatic dependent launch), a kernel starts while its predecessors still run. Before
`gdc_wait` it may read only constants. Every kernel waits, so that its completion implies its predecessors'.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# Adding and subtracting 1.5 * 2**23 rounds a float32 below 2**22 to the nearest integer, with ties to even.
ROUNDING_CONSTANT = tl.constexpr(12582912.0)


@triton.jit
def gather_kernel(addresses, outputs, SIZE: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr):
    """Copy the float32 at each of `SIZE` addresses to `outputs`. A null address gives zero."""
    if OVERLAP:
        gdc_launch_dependents()
    indices = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sources = tl.load(addresses + indices, indices < SIZE, 0)
    if OVERLAP:
        gdc_wait()
    values = tl.load(sources.to(tl.pointer_type(tl.float32)), sources != 0, 0.0)
    tl.store(outputs + indices, values, indices < SIZE)


@triton.jit
def load_row_constants(constants, rows, ROW_COUNT: tl.constexpr, ACTIVATION: tl.constexpr):
    """Return the bias, and FSQ's shift, scale, offset and divisor, which follow it in `constants`."""
    is_row = rows < ROW_COUNT
    bias = tl.load(constants + rows, is_row, 0.0)
    if ACTIVATION == "fsq":
        shift = tl.load(constants + ROW_COUNT + rows, is_row, 0.0)
        scale = tl.load(constants + 2 * ROW_COUNT + rows, is_row, 0.0)
        offset = tl.load(constants + 3 * ROW_COUNT + rows, is_row, 0.0)
        divisor = tl.load(constants + 4 * ROW_COUNT + rows, is_row, 1.0)
        row_constants = (bias, shift, scale, offset, divisor)
    else:
        row_constants = (bias,)  # type: ignore[assignment]
    return row_constants


@triton.jit
def apply_activation(products, row_constants, ACTIVATION: tl.constexpr):
    """Add the bias, and apply "silu", "fsq" or "linear"."""
    values = products + row_constants[0]
    if ACTIVATION == "silu":
        values = values / (1.0 + tl.exp(-values))
    if ACTIVATION == "fsq":
        _, shift, scale, offset, divisor = row_constants
        tanh = 1.0 - 2.0 / (tl.exp(2.0 * (values + shift)) + 1.0)
        level = (tanh * scale - offset + ROUNDING_CONSTANT) - ROUNDING_CONSTANT
        values = tl.div_rn(level, divisor)
    return values


@triton.jit
def dense_kernel(
    weights,
    constants,
    inputs,
    outputs,
    mirror,
    ROW_COUNT: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    COLUMN_BLOCK: tl.constexpr,
    BATCH_SIZE: tl.constexpr,
    OUTPUT_STRIDE: tl.constexpr,
    MIRROR_STRIDE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    OVERLAP: tl.constexpr,
):
    """Compute `outputs = activation(weights @ inputs + bias)` for each sample of a batch.

    A program holds `ROW_BLOCK` whole rows of `weights` (ROW_COUNT, COLUMN_COUNT) in registers, so they are
    read once per batch, and a sample's result does not depend on `BATCH_SIZE`. `inputs` has shape
    (BATCH_SIZE, COLUMN_COUNT). Unless `MIRROR_STRIDE` is 0, `mirror` receives a copy of `outputs`.
    """
    if OVERLAP:
        gdc_launch_dependents()
    rows = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
    columns = tl.arange(0, COLUMN_BLOCK)[None, :]
    is_row = rows < ROW_COUNT
    is_column = columns < COLUMN_COUNT
    block_pointers = weights + rows[:, None] * COLUMN_COUNT + columns
    block = tl.load(block_pointers, is_row[:, None] & is_column, 0.0)
    row_constants = load_row_constants(constants, rows, ROW_COUNT, ACTIVATION)
    if OVERLAP:
        gdc_wait()
    for sample in range(BATCH_SIZE):
        values = tl.load(inputs + sample * COLUMN_COUNT + columns, is_column, 0.0)
        results = apply_activation(tl.sum(block.to(tl.float32) * values, axis=1), row_constants, ACTIVATION)
        tl.store(outputs + sample * OUTPUT_STRIDE + rows, results, is_row)
        if MIRROR_STRIDE != 0:
            tl.store(mirror + sample * MIRROR_STRIDE + rows, results, is_row)


@triton.jit
def activation_kernel(
    constants, values, ROW_COUNT: tl.constexpr, ROW_BLOCK: tl.constexpr, ACTIVATION: tl.constexpr
):
    """Add the bias to `values` and apply the activation, in place. The cuBLAS baseline's epilogue."""
    rows = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
    row_constants = load_row_constants(constants, rows, ROW_COUNT, ACTIVATION)
    products = tl.load(values + rows, rows < ROW_COUNT, 0.0)
    tl.store(values + rows, apply_activation(products, row_constants, ACTIVATION), rows < ROW_COUNT)
