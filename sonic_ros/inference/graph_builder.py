"""Builds ONNX graphs with untrained weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from sonic_ros.arrays import Tensor

BIAS_SIGMA = 0.05
# Heavy-tailed weights have a Student's t distribution, and some input columns that are much larger.
TAIL_DEGREES_OF_FREEDOM = 3
OUTLIER_COLUMN_FRACTION = 0.01
OUTLIER_COLUMN_SCALE = 30.0

TensorTypes = Mapping[str, tuple[int, tuple[int, ...]]]  # by name: the `TensorProto` data type and the shape


class GraphBuilder:
    """Collects nodes and constants.

    Args:
        rng: Samples the weights. With None, they are zero.
        opset_version: Of the default domain.
        ir_version: Of the file.
        is_heavy_tailed: Sample weights that are hard to quantise, in place of normal ones.
    """

    def __init__(
        self,
        rng: np.random.Generator | None,
        *,
        opset_version: int,
        ir_version: int,
        is_heavy_tailed: bool = False,
    ) -> None:
        self._rng = rng
        self._is_heavy_tailed = is_heavy_tailed
        self._model = onnx.ModelProto(
            ir_version=ir_version, opset_import=[helper.make_opsetid("", opset_version)]
        )
        self._graph = self._model.graph

    def add_node(
        self, op_type: str, *operands: str | ArrayLike, output_name: str = "", **attributes: Any
    ) -> str:
        """Add a node and return its output's name. Operands are tensor names or constants."""
        input_names = [
            operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands
        ]
        output_name = output_name or f"{op_type}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_slice(self, x: str, start: int, end: int, *, axis: int) -> str:
        """Add a Slice node on one axis, and return its output's name."""
        return self.add_node("Slice", x, [start], [end], [axis])

    def add_silu(self, x: str) -> str:
        """Add `x * sigmoid(x)`, and return its output's name."""
        return self.add_node("Mul", x, self.add_node("Sigmoid", x))

    def sample_layer(self, input_size: int, output_size: int, gain: float = 1.0) -> tuple[Tensor, Tensor]:
        """Return weights [out, in] whose root mean square is `gain / sqrt(input_size)`, and biases."""
        shape = (output_size, input_size)
        sigma = gain / input_size**0.5
        if self._rng is None or not self._is_heavy_tailed:
            weights = self.sample_normal(shape, sigma)
        else:
            weights = self._rng.standard_t(TAIL_DEGREES_OF_FREEDOM, shape).astype(np.float32)
            outlier_count = round(input_size * OUTLIER_COLUMN_FRACTION)
            weights[:, self._rng.choice(input_size, outlier_count, replace=False)] *= OUTLIER_COLUMN_SCALE
            weights *= np.float32(sigma / np.sqrt(np.square(weights).mean(dtype=np.float64)))
        return weights, self.sample_normal((output_size,), BIAS_SIGMA)

    def sample_normal(self, shape: tuple[int, ...], sigma: float) -> Tensor:
        """Return normal values of standard deviation `sigma`, or zeros if the builder has no `rng`."""
        if self._rng is None:
            return np.zeros(shape, np.float32)
        return self._rng.standard_normal(shape, np.float32) * np.float32(sigma)

    def build_model(self, inputs: TensorTypes, outputs: TensorTypes) -> onnx.ModelProto:
        """Declare the graph's inputs and outputs, and return the model."""
        graph = self._graph
        graph.name = next(iter(outputs))
        for value_infos, tensor_types in ((graph.input, inputs), (graph.output, outputs)):
            value_infos.extend(
                helper.make_tensor_value_info(name, *tensor_type)
                for name, tensor_type in tensor_types.items()
            )
        return self._model

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
