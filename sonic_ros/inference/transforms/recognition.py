"""Recognises a graph as a `Perceptron`, from its connectivity alone.

A forward pass gives every element that an arithmetic node computes a unique positive ID, and runs the data
movement nodes on those IDs. The ID 0 is the constant zero. A backward pass from the output's IDs then matches
the quantiser and the layers, whatever slices, reshapes and one-hot selections lie between them.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from sonic_ros.arrays import Tensor
from sonic_ros.inference.graphs import read_signature
from sonic_ros.inference.transforms.perceptron import MAX_LAYER_INPUT_SIZE, DenseLayer, Perceptron
from sonic_ros.inference.transforms.structure import DATA_MOVEMENT_OPS, get_subgraphs, load_model

_ELEMENTWISE_OPS = frozenset({"Add", "Sub", "Mul", "Div", "Sigmoid", "Tanh", "Round"})
_DENSE_OPS = ("Gemm", "MatMul")
_INPUT_OP = "the input"

Ids = NDArray[np.int64]


class UnsupportedGraphError(Exception):
    """The graph is not a `Perceptron`. The message is a clause that gives the reason."""


class _Value(NamedTuple):
    """A tensor: its elements' IDs if it depends on the input, else its values."""

    array: NDArray[Any]
    is_variable: bool


@dataclass(frozen=True)
class _Operation:
    """An arithmetic node, whose result has consecutive IDs from `first_id` in row-major order."""

    op_type: str
    attributes: dict[str, Any]
    operands: list[_Value]
    shape: tuple[int, ...]
    first_id: int

    def select_operand(self, operand_index: int, ids: Ids) -> _Value:
        """Return the elements of an operand that broadcast to the results `ids`."""
        array, is_variable = self.operands[operand_index]
        return _Value(np.broadcast_to(array, self.shape).ravel()[ids - self.first_id], is_variable)


def recognise_perceptron(path: Path) -> Perceptron:
    """Return the perceptron that an ONNX file with one input and one output computes.

    Raises:
        UnsupportedGraphError: The graph computes anything else.
    """
    model = load_model(path)
    if get_subgraphs(model.graph):
        raise UnsupportedGraphError("it has control flow")
    ((input_name, input_spec),) = read_signature(path).inputs.items()
    trace = _Trace(model, input_name, input_spec.shape)
    if not trace.output.is_variable:
        raise UnsupportedGraphError("its output does not depend on its input")
    ids = trace.output.array.ravel()
    quantiser = None
    if trace.find_operation(ids).op_type == "Div":
        ids, quantiser = _match_quantiser(trace, ids)
    layers: list[DenseLayer] = []
    while True:
        ids, layer = _match_dense_layer(trace, ids)
        layers.insert(0, layer)
        operation = trace.find_operation(ids)
        if operation.op_type == _INPUT_OP:
            return Perceptron(ids - operation.first_id, layers, quantiser)
        ids = _match_silu(trace, ids)


class _Trace:
    """The forward pass.

    Attributes:
        output: The graph's output.
    """

    def __init__(self, model: onnx.ModelProto, input_name: str, input_shape: tuple[int, ...]) -> None:
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._operations: list[_Operation] = []
        self._next_id = 1
        graph = model.graph
        values = {tensor.name: _Value(numpy_helper.to_array(tensor), False) for tensor in graph.initializer}
        values[input_name] = self._add_operation(_INPUT_OP, {}, [], input_shape)
        for node in graph.node:
            try:
                results = self._trace_node(node, [values[name] for name in node.input if name])
            except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise UnsupportedGraphError(f"its {node.op_type} node cannot be evaluated: {error}") from None
            values.update(zip(node.output, results, strict=False))
        self.output = values[graph.output[0].name]

    def find_operation(self, ids: Ids, *expected_op_types: str) -> _Operation:
        """Return the one operation that computes all of `ids`. Its type must be expected, if any is."""
        operation = next((item for item in reversed(self._operations) if item.first_id <= ids.max()), None)
        if operation is None or ids.min() < operation.first_id:
            raise UnsupportedGraphError("it concatenates the results of different operations")
        if expected_op_types and operation.op_type not in expected_op_types:
            expected = " or ".join(expected_op_types)
            raise UnsupportedGraphError(f"it has {operation.op_type} where {expected} is expected")
        return operation

    def _trace_node(self, node: onnx.NodeProto, operands: list[_Value]) -> list[_Value]:
        op_type = node.op_type
        arrays = [operand.array for operand in operands]
        constants = [operand.array for operand in operands if not operand.is_variable]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.domain not in ("", "ai.onnx") or op_type.startswith("Random"):
            raise UnsupportedGraphError(f"it uses the operator {op_type}")
        if op_type in ("Shape", "Size") or len(constants) == len(operands):
            return self._evaluate_node(node, arrays, is_variable=False)
        if op_type == "Cast" and attributes["to"] == onnx.TensorProto.FLOAT:
            return operands
        if op_type == "Concat":
            if any(constant.any() for constant in constants):
                raise UnsupportedGraphError("it concatenates non-zero constants with computed values")
            return self._evaluate_node(node, [array.astype(np.int64) for array in arrays], is_variable=True)
        if op_type in DATA_MOVEMENT_OPS and not any(operand.is_variable for operand in operands[1:]):
            return self._evaluate_node(node, arrays, is_variable=True)
        if op_type == "Mul" and constants and _is_mask(constants[0]):
            return [_Value(arrays[0].astype(np.int64) * arrays[1].astype(np.int64), True)]
        if op_type == "ReduceSum":
            (term_counts,) = self._evaluate_node(node, [np.sign(arrays[0]), *arrays[1:]], is_variable=False)
            if term_counts.array.max() > 1:
                raise UnsupportedGraphError("it sums several computed values with ReduceSum")
            return self._evaluate_node(node, arrays, is_variable=True)
        if op_type in _ELEMENTWISE_OPS:
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        elif op_type in _DENSE_OPS:
            shape = (*arrays[0].shape[:-1], len(_get_weights(op_type, attributes, operands)))
        else:
            raise UnsupportedGraphError(f"it uses the operator {op_type} on computed values")
        return [self._add_operation(op_type, attributes, operands, shape)]

    def _evaluate_node(
        self, node: onnx.NodeProto, arrays: list[NDArray[Any]], *, is_variable: bool
    ) -> list[_Value]:
        feeds = dict(zip(filter(None, node.input), arrays, strict=True))
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.output)
        )
        # A graph, since the evaluator runs a bare node with the latest opset.
        evaluator = ReferenceEvaluator(
            helper.make_graph([node], "node", inputs, outputs), opsets=self._opsets
        )
        return [_Value(np.asarray(result), is_variable) for result in evaluator.run(None, feeds)]

    def _add_operation(
        self, op_type: str, attributes: dict[str, Any], operands: list[_Value], shape: tuple[int, ...]
    ) -> _Value:
        self._operations.append(_Operation(op_type, attributes, operands, shape, self._next_id))
        ids = self._next_id + np.arange(np.prod(shape), dtype=np.int64)
        self._next_id += ids.size
        return _Value(ids.reshape(shape), True)


def _is_mask(constant: NDArray[Any]) -> bool:
    return bool(((constant == 0) | (constant == 1)).all())


def _get_weights(op_type: str, attributes: dict[str, Any], operands: list[_Value]) -> Tensor:
    """Return the weights (outputs, inputs) of a Gemm or MatMul that multiplies one vector by a constant."""
    vector, matrix = (operand.array for operand in operands[:2])
    if any(operand.is_variable for operand in operands[1:]) or matrix.ndim != 2 or matrix.dtype != np.float32:
        raise UnsupportedGraphError(f"it has a {op_type} whose weights are not a constant float32 matrix")
    if attributes.get("transA", 0) or attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        raise UnsupportedGraphError("it has a Gemm that sets transA, alpha or beta")
    weights = matrix if attributes.get("transB", 0) else matrix.T
    if not vector.size == vector.shape[-1] == weights.shape[1]:
        raise UnsupportedGraphError(
            f"it has a {op_type} whose input has shape {vector.shape}; expected one row of {weights.shape[1]}"
        )
    if vector.size > MAX_LAYER_INPUT_SIZE:
        raise UnsupportedGraphError(f"a layer has {vector.size} inputs; the limit is {MAX_LAYER_INPUT_SIZE}")
    return weights


def _match_constant_operation(trace: _Trace, ids: Ids, op_type: str) -> tuple[Ids, Tensor]:
    """Match `x OP constant`, and return the IDs of `x` and the constant."""
    operation = trace.find_operation(ids, op_type)
    variable, constant = (operation.select_operand(index, ids) for index in range(2))
    if op_type in ("Add", "Mul") and not variable.is_variable:
        return constant.array, variable.array
    if constant.is_variable:
        raise UnsupportedGraphError(f"it has {op_type} with a computed operand where a constant is expected")
    return variable.array, constant.array


def _match_operands(trace: _Trace, ids: Ids, op_type: str) -> list[Ids]:
    """Match an elementwise operation without constants, and return the IDs of its operands."""
    operation = trace.find_operation(ids, op_type)
    operands = [operation.select_operand(index, ids) for index in range(len(operation.operands))]
    if not all(operand.is_variable for operand in operands):
        raise UnsupportedGraphError(f"it has {op_type} with a constant where a computed operand is expected")
    return [operand.array for operand in operands]


def _match_rounding(trace: _Trace, ids: Ids) -> Ids:
    """Match `round(x)` or its straight-through form `x + (round(x) - x)`, and return the IDs of `x`."""
    if trace.find_operation(ids, "Round", "Add").op_type == "Round":
        return _match_operands(trace, ids, "Round")[0]
    unrounded_ids, difference_ids = sorted(_match_operands(trace, ids, "Add"), key=np.max)
    rounded_ids, subtrahend_ids = _match_operands(trace, difference_ids, "Sub")
    (operand_ids,) = _match_operands(trace, rounded_ids, "Round")
    if not (np.array_equal(unrounded_ids, subtrahend_ids) and np.array_equal(unrounded_ids, operand_ids)):
        raise UnsupportedGraphError("its rounding is not `x + (round(x) - x)`")
    return operand_ids


def _match_quantiser(trace: _Trace, ids: Ids) -> tuple[Ids, Tensor]:
    """Match FSQ, and return the IDs of the latent and `Perceptron.quantiser`."""
    ids, divisor = _match_constant_operation(trace, ids, "Div")
    ids, offset = _match_constant_operation(trace, _match_rounding(trace, ids), "Sub")
    ids, scale = _match_constant_operation(trace, ids, "Mul")
    (ids,) = _match_operands(trace, ids, "Tanh")
    ids, shift = _match_constant_operation(trace, ids, "Add")
    return ids, np.stack([shift, scale, offset, divisor])


def _match_dense_layer(trace: _Trace, ids: Ids) -> tuple[Ids, DenseLayer]:
    """Match a dense layer, and return the IDs of its input and the rows that compute `ids`."""
    biases = np.zeros(ids.size, np.float32)
    if trace.find_operation(ids, *_DENSE_OPS, "Add").op_type == "Add":
        ids, biases = _match_constant_operation(trace, ids, "Add")
    operation = trace.find_operation(ids, *_DENSE_OPS)
    if len(operation.operands) > 2:
        biases = biases + operation.select_operand(2, ids).array
    weights = _get_weights(operation.op_type, operation.attributes, operation.operands)
    return operation.operands[0].array.ravel(), DenseLayer(weights[ids - operation.first_id], biases)


def _match_silu(trace: _Trace, ids: Ids) -> Ids:
    """Match `x * sigmoid(x)`, and return the IDs of `x`."""
    input_ids, gate_ids = sorted(_match_operands(trace, ids, "Mul"), key=np.max)
    if not np.array_equal(input_ids, _match_operands(trace, gate_ids, "Sigmoid")[0]):
        raise UnsupportedGraphError("it has a gate that is not SiLU")
    return input_ids
