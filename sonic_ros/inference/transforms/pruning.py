"""Prunes an encoder to the branch that one mode uses, without relying on node names.

SONIC's encoder runs every branch, and multiplies their tokens by a one-hot of the mode. Once the mode is
fixed, that one-hot is a constant. Each tensor that it multiplies by zero is replaced by zeros, and the nodes
that are then unreachable are removed. For finite inputs the result is bit-identical.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from sonic_ros.inference import sessions
from sonic_ros.inference.network import Arrays, Network
from sonic_ros.inference.transforms.structure import DATA_MOVEMENT_OPS, RESHAPE_OPS, get_subgraphs, load_model


def prune_by_mode(network: Network, modes: list[int]) -> Iterator[tuple[int, onnx.ModelProto]]:
    """Yield each of `modes` that has an unused branch, with its pruned model."""
    model = load_model(network.path)
    if get_subgraphs(model.graph):
        return
    try:
        traces = _trace_tensors(model, network, modes)
    except sessions.ERROR_TYPES:
        return  # the graph cannot run on NaN, so its dependencies are unknown
    for mode, values in zip(modes, traces, strict=True):
        constants = _find_constant_tensors(model.graph, values)
        masked_tensors = _find_masked_tensors(model.graph, values, constants)
        if masked_tensors:
            yield mode, extract_model(model, constants | masked_tensors)


def _trace_tensors(model: onnx.ModelProto, network: Network, modes: list[int]) -> list[Arrays]:
    """Return every tensor's value in each mode, for an input that is NaN except for its mode."""
    graph = model.graph
    output_names = [value_info.name for value_info in graph.output]
    intermediate_names = [
        name for node in graph.node for name in node.output if name and name not in output_names
    ]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in intermediate_names)
    session = sessions.open_session(model.SerializeToString())
    del graph.output[len(output_names) :]

    initializers = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    ((input_name, input_buffer),) = network.inputs.items()
    traces = []
    for mode in modes:
        probe = np.full_like(input_buffer, np.nan)
        probe.flat[0] = mode
        outputs = session.run(None, {input_name: probe})
        node_outputs = dict(zip(output_names + intermediate_names, outputs, strict=True))
        traces.append({**initializers, input_name: probe, **node_outputs})
    return traces


def _find_constant_tensors(graph: onnx.GraphProto, values: Arrays) -> Arrays:
    """Return the tensors that depend only on the mode."""
    constant_names = {"", *(tensor.name for tensor in graph.initializer)}  # "" is an omitted operand
    # These consist of the input's own elements, so NaN marks every element other than the mode.
    input_copy_names = {value_info.name for value_info in graph.input}
    for node in graph.node:
        if node.op_type in ("Shape", "Size") or constant_names.issuperset(node.input):
            constant_names.update(node.output)
        elif (
            node.op_type in DATA_MOVEMENT_OPS
            and node.input[0] in input_copy_names
            and constant_names.issuperset(node.input[1:])
        ):
            input_copy_names.update(node.output)
            constant_names.update(name for name in node.output if not np.isnan(values[name]).any())
    return {name: values[name] for name in constant_names if isinstance(values.get(name), np.ndarray)}


def _find_masked_tensors(graph: onnx.GraphProto, values: Arrays, constants: Arrays) -> Arrays:
    """Return zeros for each computed tensor whose only use is a multiplication by zero."""
    producers = {name: node for node in graph.node for name in node.output}
    use_counts = Counter(name for node in graph.node if node.op_type != "Shape" for name in node.input)
    use_counts.update(value_info.name for value_info in graph.output)
    masked_tensors: Arrays = {}

    def propagate_mask(name: str, is_used: NDArray[np.bool_]) -> None:
        if name in constants or name not in producers or use_counts[name] > 1:
            return
        node = producers[name]
        is_used = is_used.reshape(values[name].shape)
        if not is_used.any():
            masked_tensors[name] = np.zeros_like(values[name])
        elif node.op_type in RESHAPE_OPS or node.op_type == "Cast":
            propagate_mask(node.input[0], is_used)
        elif node.op_type == "Concat":
            axis = node.attribute[0].i
            end_indices = np.cumsum([values[operand].shape[axis] for operand in node.input])
            operand_masks = np.split(is_used, end_indices[:-1], axis)
            for operand, operand_mask in zip(node.input, operand_masks, strict=True):
                propagate_mask(operand, operand_mask)

    for node in graph.node:
        if node.op_type == "Mul":
            for name, factor in (node.input, reversed(node.input)):
                if factor in constants and values[name].shape == values[node.output[0]].shape:
                    propagate_mask(name, np.broadcast_to(constants[factor] != 0, values[name].shape))
    return masked_tensors


def extract_model(model: onnx.ModelProto, constants: Arrays) -> onnx.ModelProto:
    """Return the nodes that the outputs still depend on once `constants` are initializers, as a model."""
    graph = model.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    required_names = {value_info.name for value_info in graph.output}
    computed_names: set[str] = set()
    nodes = []
    for node in reversed(graph.node):
        if any(name in required_names and name not in constants for name in node.output):
            nodes.append(node)
            computed_names.update(node.output)
            required_names.update(node.input)
    initializers = [
        numpy_helper.from_array(constants[name], name)
        for name in sorted(required_names - computed_names)
        if name in constants
    ]
    inputs = [value_info for value_info in graph.input if value_info.name not in initializer_names]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes[::-1], graph.name, inputs, graph.output, initializers),
        ir_version=max(model.ir_version, 4),  # before 4, initializers had to be inputs too
        opset_imports=model.opset_import,
        functions=model.functions,
    )
