"""Rewrites a graph to half precision, which is the only way to request it from TensorRT 11."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sonic_ros.inference.transforms.structure import get_subgraphs, load_model


def convert_to_fp16(path: Path) -> onnx.ModelProto:
    """Load a model, and cast each matrix product with stored weights to float16. Other nodes are unchanged."""
    model = load_model(path)
    _convert_dense_layers(model.graph)
    _remove_unused_initializers(model.graph)
    return model


def _convert_dense_layers(graph: onnx.GraphProto) -> None:
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    nodes: list[onnx.NodeProto] = []
    converted_names: set[str] = set()

    def convert_tensor(name: str) -> str:
        fp16_name = f"{name}/fp16"
        if name not in converted_names:
            converted_names.add(name)
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, fp16_name))
            else:
                nodes.append(helper.make_node("Cast", [name], [fp16_name], to=TensorProto.FLOAT16))
        return fp16_name

    for node in graph.node:
        if node.op_type in ("Gemm", "MatMul") and weights.keys() & set(node.input):
            (output_name,) = node.output
            node.input[:] = [name and convert_tensor(name) for name in node.input]
            node.output[0] = f"{output_name}/product"
            nodes += [node, helper.make_node("Cast", node.output, [output_name], to=TensorProto.FLOAT)]
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _remove_unused_initializers(graph: onnx.GraphProto) -> None:
    used_names = _collect_operands(graph) | {value_info.name for value_info in (*graph.input, *graph.output)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used_names:
            del graph.initializer[index]


def _collect_operands(graph: onnx.GraphProto) -> set[str]:
    operand_names = {name for node in graph.node for name in node.input}
    return operand_names.union(*map(_collect_operands, get_subgraphs(graph)))
