"""Operations that numba's language lacks, written in LLVM's target-independent IR. Call them from jitted code."""

# mypy: disable-error-code="untyped-decorator"

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sonic_ros.inference.backends.quantised import ALIGNMENT, RESIDUAL_STEP_COUNT, STREAM_COUNT

_LANE_COUNT = 16  # LLVM splits a vector into the registers that the CPU has
_PREFETCH_DISTANCE = 512  # weights
_PREFETCH_LOCALITY = 0  # non-temporal: each weight is read once, and should not evict the rest of the tick

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_INT32_VECTOR = ir.VectorType(_INT32, _LANE_COUNT)

_Definition = tuple[Any, Callable[..., Any]]  # an intrinsic's signature and its code generator

# Returns 0, or -1 if a signal interrupts it. The argument is the address of a `sem_t`.
wait_semaphore = types.ExternalFunction("sem_wait", types.intc(types.uintp))
post_semaphore = types.ExternalFunction("sem_post", types.intc(types.uintp))


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load_vector(builder: Any, pointer: Any, element_type: Any) -> Any:
    vector_pointer = builder.bitcast(pointer, ir.VectorType(element_type, _LANE_COUNT).as_pointer())
    return builder.load(vector_pointer, align=1)


def _emit_prefetch(builder: Any, pointer: Any) -> None:
    """Prefetch ahead of `pointer`. A prefetch never faults, even past the end of the array."""
    function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], function_type)
    address = builder.bitcast(builder.gep(pointer, [_INT64(_PREFETCH_DISTANCE)]), _BYTE_POINTER)
    builder.call(prefetch, [address, _INT32(0), _INT32(_PREFETCH_LOCALITY), _INT32(1)])  # a read, of data


def _emit_lane_sum(builder: Any, vector: Any) -> Any:
    lane_count = _LANE_COUNT
    while lane_count > 1:
        lane_count //= 2
        mask_type = ir.VectorType(_INT32, lane_count)
        halves = [
            builder.shuffle_vector(vector, vector, mask_type(list(range(start, start + lane_count))))
            for start in (0, lane_count)
        ]
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, _INT32(0))


def _emit_dot_products(
    builder: Any, weights: Any, residuals: Any, row_stride: Any, x: Any, column_count: Any
) -> list[Any]:
    """Emit the loop of `multiply_rows`. `residuals` is None for 16 bits."""
    accumulators = [cgutils.alloca_once_value(builder, _FLOAT_VECTOR(None)) for _ in range(STREAM_COUNT)]
    with cgutils.for_range_slice(builder, _INT64(0), column_count, _INT64(ALIGNMENT)) as (first_column, _):
        for lane_offset in range(0, ALIGNMENT, _LANE_COUNT):
            column = builder.add(first_column, _INT64(lane_offset))
            x_vector = _load_vector(builder, builder.gep(x, [column]), ir.FloatType())
            for row, accumulator in enumerate(accumulators):
                index = builder.add(column, builder.mul(row_stride, _INT64(row)))
                levels = None
                for array, bit_count in ((weights, 16), (residuals, 8)):
                    if array is None:
                        continue
                    pointer = builder.gep(array, [index])
                    if lane_offset == 0:
                        _emit_prefetch(builder, pointer)
                    part = builder.sext(_load_vector(builder, pointer, ir.IntType(bit_count)), _INT32_VECTOR)
                    if levels is not None:
                        factor = _INT32_VECTOR([RESIDUAL_STEP_COUNT] * _LANE_COUNT)
                        part = builder.add(builder.mul(levels, factor), part)
                    levels = part
                products = builder.fmul(builder.sitofp(levels, _FLOAT_VECTOR), x_vector, flags=["contract"])
                builder.store(
                    builder.fadd(builder.load(accumulator), products, flags=["contract"]), accumulator
                )
    return [_emit_lane_sum(builder, builder.load(accumulator)) for accumulator in accumulators]


@intrinsic
def multiply_rows(
    _context: Any, weights: Any, residuals: Any, offset: Any, row_stride: Any, x: Any
) -> _Definition:
    """Return the dot products of `x` with `STREAM_COUNT` rows. No bounds are checked.

    Args:
        weights: int16.
        residuals: int8, or None. With them, each weight is `RESIDUAL_STEP_COUNT * weight + residual`.
        offset: The index of the first row's first weight.
        row_stride: The distance between the rows, in weights.
        x: float32. Its length is a multiple of `ALIGNMENT`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weight_pointer = _get_pointer(context, builder, weights, arguments[0], arguments[2])
        residual_pointer = None
        if residuals != types.none:
            residual_pointer = _get_pointer(context, builder, residuals, arguments[1], arguments[2])
        x_array = context.make_array(x)(context, builder, arguments[4])
        sums = _emit_dot_products(
            builder, weight_pointer, residual_pointer, arguments[3], x_array.data, x_array.nitems
        )
        return context.make_tuple(builder, signature.return_type, sums)

    return_type = types.UniTuple(types.float32, STREAM_COUNT)
    return return_type(weights, residuals, types.int64, types.int64, x), generate_code


@intrinsic
def load_acquire(_context: Any, array: Any, index: Any) -> _Definition:
    """Atomically read an int64. Everything written before the matching `store_release` is then visible."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_get_pointer(context, builder, array, *arguments), "acquire", 8)

    return types.int64(array, types.int64), generate_code


@intrinsic
def store_release(_context: Any, array: Any, index: Any, value: Any) -> _Definition:
    """Atomically write an int64, after all earlier writes of this thread."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        builder.store_atomic(
            arguments[2], _get_pointer(context, builder, array, *arguments[:2]), "release", 8
        )

    return types.void(array, types.int64, types.int64), generate_code
