"""Replaces each chain of Gather and Reshape nodes by one Gather. The result is bit-identical.

In a graph of small tensors, the time for a run is mostly ONNX Runtime's overhead for each node.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sonic_ros.inference.transforms.pruning import extract_model


class _Selection(NamedTuple):
    """A tensor whose elements are those of `source` at the flat `indices`, as computed by `node_count` nodes."""

    source: str
    indices: NDArray[np.int64]
    node_count: int


def _infer_static_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        value_info.name: [dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim]
        for value_info in (*graph.input, *graph.value_info)
    }
    return {name: shape for name, shape in shapes.items() if shape and all(shape)}


def _trace_selections(model: onnx.ModelProto) -> dict[str, _Selection]:
    """Return the outputs of the Reshape nodes, and of the Gather nodes with constant indices."""
    shapes = _infer_static_shapes(model)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    selections: dict[str, _Selection] = {}
    for node in model.graph.node:
        if node.op_type not in ("Gather", "Reshape") or node.input[1] not in initializers:
            continue
        input_name = node.input[0]
        if input_name not in shapes or node.output[0] not in shapes:
            continue
        identity = np.arange(math.prod(shapes[input_name]), dtype=np.int64).reshape(shapes[input_name])
        source, indices, node_count = selections.get(input_name, (input_name, identity, 0))
        if node.op_type == "Gather":
            axis = node.attribute[0].i if node.attribute else 0
            # An index that is out of range fails the self-check's run of the original graph.
            indices = indices.take(numpy_helper.to_array(initializers[node.input[1]]), axis, mode="wrap")
        selections[node.output[0]] = _Selection(
            source, indices.reshape(shapes[node.output[0]]), node_count + 1
        )
    return selections


def fold_index_chains(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with each chain of three or more such nodes replaced. The argument is modified."""
    selections = _trace_selections(model)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    constants["folded/flat_shape"] = np.array([-1], np.int64)
    flattened_sources = set()
    nodes = []
    for node in model.graph.node:
        name = node.output[0]
        selection = selections.get(name)
        if selection is None or selection.node_count < 3:
            nodes.append(node)
            continue
        flat_name = f"folded/{selection.source}/flat"
        if selection.source not in flattened_sources:
            flattened_sources.add(selection.source)
            nodes.append(helper.make_node("Reshape", [selection.source, "folded/flat_shape"], [flat_name]))
        constants[f"folded/{name}/indices"] = selection.indices
        nodes.append(helper.make_node("Gather", [flat_name, f"folded/{name}/indices"], [name]))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return extract_model(model, constants)
