"""Converts a numpy function to an ONNX graph, so that training and the model share one implementation.

The function is called once, with a `Tracer` for each array. Shapes are static, all arithmetic is float32,
and only basic operators are emitted. An unsupported numpy feature raises `TypeError`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET_VERSION = 17
IR_VERSION = 8
Array = NDArray[Any]

_OP_TYPES_BY_UFUNC = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "floor": "Floor",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "arcsin": "Asin",
    "arccos": "Acos",
    "arctan": "Atan",
    "minimum": "Min",
    "maximum": "Max",
    "less": "Less",
    "greater": "Greater",
    "equal": "Equal",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "matmul": "MatMul",
}


class _GraphBuilder:
    """Collects nodes and constants, and deduplicates both."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], onnx.NodeProto] = {}
        self.constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def add_constant(self, value: Any, dtype: Any = np.float32) -> str:
        """Add an initializer and return its name."""
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name

    def add_node(
        self, op_type: str, operands: Sequence[Any], shape: Sequence[int], **attributes: Any
    ) -> "Tracer":
        """Add a node whose output has `shape`. An operand is a `Tracer`, a tensor name or a float constant."""
        input_names = [self._resolve_operand(operand) for operand in operands]
        key = (op_type, *input_names, *attributes.items())
        if key not in self.nodes:
            name = f"{op_type}_{len(self.nodes)}"
            self.nodes[key] = helper.make_node(op_type, input_names, [name], name, **attributes)
        return Tracer(self, self.nodes[key].output[0], tuple(shape))

    def _resolve_operand(self, operand: Any) -> str:
        if isinstance(operand, Tracer):
            return operand.name
        return operand if isinstance(operand, str) else self.add_constant(operand)


class Tracer(NDArrayOperatorsMixin):
    """A symbolic array, which records each numpy operation on it as an ONNX node."""

    def __init__(self, builder: _GraphBuilder, name: str, shape: tuple[int, ...]) -> None:
        self.builder = builder
        self.name = name
        self.shape = shape

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on its input: use np.where.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.arctan2:
            return _trace_arctan2(*inputs)
        if method != "__call__" or ufunc.__name__ not in _OP_TYPES_BY_UFUNC:
            return NotImplemented
        # `options` can only hold the target of `x += y`, and Python rebinds x to the result.
        result = (np.matmul if ufunc is np.matmul else np.broadcast)(*map(_create_placeholder, inputs))
        return self.builder.add_node(_OP_TYPES_BY_UFUNC[ufunc.__name__], inputs, result.shape)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTION_HANDLERS:
            return NotImplemented
        return _FUNCTION_HANDLERS[function](self.builder, *args, **kwargs)

    def __getitem__(self, key: Any) -> "Tracer":
        return self.gather_elements(lambda indices: indices[key])

    def reshape(self, *shape: int) -> "Tracer":
        """Trace `ndarray.reshape`."""
        shape = _create_placeholder(self).reshape(shape).shape
        if shape == self.shape:
            return self
        return self.builder.add_node("Reshape", [self, self.builder.add_constant(shape, np.int64)], shape)

    def gather_elements(self, index_function: Callable[[Array], Array]) -> "Tracer":
        """Trace any indexing or transposition as one Gather.

        Args:
            index_function: Applies the operation to an array of this shape that holds the flat indices.
        """
        size = _create_placeholder(self).size
        indices = np.asarray(index_function(np.arange(size).reshape(self.shape)))
        if np.array_equal(indices.ravel(), np.arange(size)):
            return self.reshape(*indices.shape)
        indices_name = self.builder.add_constant(indices, np.int32)
        return self.builder.add_node("Gather", [self.reshape(size), indices_name], indices.shape)


def _create_placeholder(value: Any) -> Array:
    """Return an array with the shape of `value`, from which numpy infers the shapes of results."""
    return np.full(value.shape if isinstance(value, Tracer) else np.shape(value), 0.5)


def _trace_arctan2(y: Any, x: Any) -> Any:
    principal_value = np.arctan(y / np.where(np.abs(x) < 1e-20, 1e-20, x))
    return np.where(x < -1e-20, principal_value + np.where(y < 0, -np.pi, np.pi), principal_value)


def _trace_where(builder: _GraphBuilder, *operands: Any) -> Tracer:
    return builder.add_node("Where", operands, np.where(*map(_create_placeholder, operands)).shape)


def _trace_concatenate(builder: _GraphBuilder, arrays: Sequence[Any], axis: int) -> Tracer:
    shape = np.concatenate([_create_placeholder(array) for array in arrays], axis).shape
    return builder.add_node("Concat", arrays, shape, axis=axis)


def _trace_stack(builder: _GraphBuilder, arrays: Sequence[Any], axis: int) -> Tracer:
    shape = np.expand_dims(_create_placeholder(arrays[0]), axis).shape
    return _trace_concatenate(builder, [array.reshape(*shape) for array in arrays], axis)


def _trace_sum(builder: _GraphBuilder, values: Tracer, axis: int) -> Tracer:
    axes = builder.add_constant([axis], np.int64)
    shape = _create_placeholder(values).sum(axis).shape
    return builder.add_node("ReduceSum", [values, axes], shape, keepdims=0)


def _trace_min(builder: _GraphBuilder, values: Tracer, axis: int) -> Tracer:
    shape = _create_placeholder(values).sum(axis).shape
    return builder.add_node("ReduceMin", [values], shape, axes=(axis,), keepdims=0)


def _trace_cumsum(builder: _GraphBuilder, values: Tracer, axis: int) -> Any:
    if axis != 0:
        return NotImplemented
    row_count = values.shape[0]
    return (np.tri(row_count) @ values.reshape(row_count, -1)).reshape(*values.shape)


def _trace_mean(builder: _GraphBuilder, values: Tracer, axis: int) -> Any:
    return _trace_sum(builder, values, axis) / values.shape[axis]


def _trace_clip(builder: _GraphBuilder, values: Any, lower_bound: Any, upper_bound: Any) -> Any:
    return np.minimum(np.maximum(values, lower_bound), upper_bound)


def _trace_swapaxes(builder: _GraphBuilder, values: Tracer, first_axis: int, second_axis: int) -> Tracer:
    return values.gather_elements(lambda indices: indices.swapaxes(first_axis, second_axis))


_FUNCTION_HANDLERS: dict[Any, Callable[..., Any]] = {
    np.where: _trace_where,
    np.concatenate: _trace_concatenate,
    np.stack: _trace_stack,
    np.sum: _trace_sum,
    np.min: _trace_min,
    np.cumsum: _trace_cumsum,
    np.mean: _trace_mean,
    np.clip: _trace_clip,
    np.swapaxes: _trace_swapaxes,
}


def trace_function(
    function: Callable[..., Mapping[str, Any]], example_inputs: Mapping[str, Array]
) -> onnx.ModelProto:
    """Return the ONNX model of `function`.

    Args:
        function: Takes the inputs as keyword arguments, and returns the outputs by name.
        example_inputs: Determine the names, shapes and dtypes of the model's inputs.
    """
    builder = _GraphBuilder()
    arguments = {name: Tracer(builder, name, example.shape) for name, example in example_inputs.items()}
    for name, example in example_inputs.items():
        if example.dtype != np.float32:
            arguments[name] = builder.add_node("Cast", [name], example.shape, to=onnx.TensorProto.FLOAT)
    nodes = []
    outputs = []
    for name, result in function(**arguments).items():
        if isinstance(result, Tracer):
            source_name = result.name
            outputs.append(_create_value_info(name, np.zeros(result.shape, np.float32)))
        else:
            source_name = builder.add_constant(result, result.dtype)
            outputs.append(_create_value_info(name, result))
        nodes.append(helper.make_node("Identity", [source_name], [name]))

    required_names = {node.input[0] for node in nodes}
    for node in reversed(builder.nodes.values()):
        if node.output[0] in required_names:
            required_names.update(node.input)
            nodes.insert(0, node)
    inputs = [_create_value_info(name, example) for name, example in example_inputs.items()]
    constants = [constant for constant in builder.constants.values() if constant.name in required_names]
    return helper.make_model(
        helper.make_graph(nodes, "starter", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
    )


def _create_value_info(name: str, example: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), example.shape)
