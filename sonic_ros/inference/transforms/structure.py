"""Helpers for the modules that inspect graphs. Those import `onnx`, so only a cache miss imports them."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from sonic_ros.errors import CheckError

# These preserve the values of their first operand, and their order.
RESHAPE_OPS = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
# These may also select or reorder the values.
DATA_MOVEMENT_OPS = RESHAPE_OPS | {"Slice", "Split", "Gather", "Concat", "Transpose", "Expand"}


def load_model(path: Path) -> onnx.ModelProto:
    """Load a model with its weights, regardless of the file's suffix. Raise `CheckError` if it is invalid."""
    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise CheckError(f"{path}: the onnx library cannot read this graph ({error}).") from None


def get_subgraphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """Return the bodies of If, Loop and Scan nodes. They can read tensors that their node does not list."""
    return [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
