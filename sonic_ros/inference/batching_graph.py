"""Rebuilds a perceptron as an ONNX graph with a free batch dimension. The released graphs fix it at 1."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sonic_ros.inference.transforms.perceptron import DenseLayer
from sonic_ros.inference.transforms.recognition import UnsupportedGraphError, recognise_perceptron

_OPSET_VERSION = 17
_IR_VERSION = 8


class _GraphBuilder:
    """Builds a chain of operators from the tensor `input`."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._last_name = "input"

    def add_node(self, op_type: str, *operands: NDArray[np.generic] | str, axis: int | None = None) -> None:
        input_names = [self._last_name]
        for operand in operands:
            if isinstance(operand, str):
                input_names.append(operand)
            else:
                input_names.append(f"constant_{len(self._constants)}")
                self._constants.append(numpy_helper.from_array(operand, input_names[-1]))
        self._last_name = f"value_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, input_names, [self._last_name], axis=axis))

    def add_layers(self, layers: list[DenseLayer]) -> None:
        for index, (weights, bias) in enumerate(layers):
            if index:
                sums_name = self._last_name
                self.add_node("Sigmoid")
                self.add_node("Mul", sums_name)
            self.add_node("Gemm", weights.T, bias)

    def serialize_model(self) -> bytes:
        input_info, output_info = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", None])
            for name in ("input", self._last_name)
        )
        graph = helper.make_graph(self._nodes, "batch", [input_info], [output_info], self._constants)
        opsets = [helper.make_opsetid("", _OPSET_VERSION)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()
        )


def build_batch_graph(path: Path, input_size: int) -> bytes | None:
    """Return the serialized graph of an ONNX file with `input_size` inputs, or None if it is not a `Perceptron`."""
    try:
        perceptron = recognise_perceptron(path)
    except UnsupportedGraphError:
        return None
    builder = _GraphBuilder()
    if not np.array_equal(perceptron.input_indices, np.arange(input_size)):
        builder.add_node("Gather", perceptron.input_indices, axis=1)
    builder.add_layers(perceptron.layers)
    if perceptron.quantiser is not None:
        shift, scale, offset, divisor = perceptron.quantiser
        builder.add_node("Add", shift)
        builder.add_node("Tanh")
        builder.add_node("Mul", scale)
        builder.add_node("Sub", offset)
        builder.add_node("Round")
        builder.add_node("Div", divisor)
    return builder.serialize_model()
