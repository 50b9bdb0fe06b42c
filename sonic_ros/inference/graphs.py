"""Reads the inputs, outputs and metadata of an ONNX file without loading its weights (774 MB in the planner)."""

import math
import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.files import require_file
from sonic_ros.inference.protobuf import Message

# Field numbers of onnx.proto, prefixed by their message.
_MODEL_GRAPH = 7
_MODEL_OPSET_IMPORT = 8
_MODEL_METADATA_PROPS = 14
_GRAPH_INITIALIZER = 5
_GRAPH_INPUT = 11
_GRAPH_OUTPUT = 12
_TENSOR_NAME = 8
_TENSOR_EXTERNAL_DATA = 13
_TENSOR_DATA_LOCATION = 14
_VALUE_INFO_NAME = 1
_VALUE_INFO_TYPE = 2
_TYPE_TENSOR_TYPE = 1
_TENSOR_TYPE_ELEM_TYPE = 1
_TENSOR_TYPE_SHAPE = 2
_SHAPE_DIM = 1
_DIMENSION_VALUE = 1
_ENTRY_KEY = 1
_ENTRY_VALUE = 2

# By TensorProto.DataType.
_INTEGER_DTYPES = {2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 12: "u4", 13: "u8"}
_DTYPES = {1: "float32", 9: "bool", 10: "float16", 11: "float64", **_INTEGER_DTYPES}
_IR_VERSION_TAG = 0x08  # the first byte of every ONNX file
_MAX_FILE_BYTES = 2 << 30  # protobuf's limit; larger models store their weights in external files

_DOWNLOAD_HINT = "Download or export it again."


@dataclass(frozen=True)
class TensorSpec:
    """The declared type of a graph's input or output.

    Attributes:
        shape: Dynamic axes have length 1.
        dtype: The element type.
        is_dynamic: Whether the file declares a dynamic axis, or no shape.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_dynamic: bool = False

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Signature:
    """The interface of an ONNX file.

    Attributes:
        inputs: By tensor name, in the file's order.
        outputs: By tensor name, in the file's order.
        metadata: The model's metadata properties.
        files: The ONNX file, then its external weight files.
    """

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    metadata: dict[str, str]
    files: tuple[Path, ...]


def read_signature(path: Path) -> Signature:
    """Read the signature of an ONNX file.

    Raises:
        InputError: The file or one of its external weight files is missing, truncated or invalid.
    """
    require_file(path, "an ONNX model", "Check the path.", _MAX_FILE_BYTES)
    file_size = path.stat().st_size
    if file_size == 0:
        raise InputError(f"{path}: the file is empty. {_DOWNLOAD_HINT}")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _parse_signature(path, Message(data, 0, file_size))
        except ValueError:
            if data[0] == _IR_VERSION_TAG:
                message = f"this ONNX model is truncated or corrupt ({file_size} bytes). {_DOWNLOAD_HINT}"
            else:
                message = "this is not an ONNX model. Pass the network's exported .onnx file."
            raise InputError(f"{path}: {message}") from None


def _parse_signature(path: Path, model: Message) -> Signature:
    graph = model.parse_child(_MODEL_GRAPH)
    if not (graph.has_field(_GRAPH_OUTPUT) and model.has_field(_MODEL_OPSET_IMPORT)):
        raise ValueError("the model lacks outputs or an opset")
    initializers = graph.parse_children(_GRAPH_INITIALIZER)
    # Old exporters list the initializers as inputs too.
    initializer_names = {tensor.get_string(_TENSOR_NAME) for tensor in initializers}
    inputs = [
        value_info
        for value_info in graph.parse_children(_GRAPH_INPUT)
        if value_info.get_string(_VALUE_INFO_NAME) not in initializer_names
    ]
    return Signature(
        inputs=dict(_parse_value_info(path, value_info) for value_info in inputs),
        outputs=dict(
            _parse_value_info(path, value_info) for value_info in graph.parse_children(_GRAPH_OUTPUT)
        ),
        metadata=_parse_string_map(model, _MODEL_METADATA_PROPS),
        files=(path, *_find_weight_files(path, initializers)),
    )


def _parse_string_map(message: Message, field_number: int) -> dict[str, str]:
    entries = message.parse_children(field_number)
    return {entry.get_string(_ENTRY_KEY): entry.get_string(_ENTRY_VALUE) for entry in entries}


def _parse_value_info(path: Path, value_info: Message) -> tuple[str, TensorSpec]:
    name = value_info.get_string(_VALUE_INFO_NAME)
    tensor_type = value_info.parse_child(_VALUE_INFO_TYPE).parse_child(_TYPE_TENSOR_TYPE)
    dtype = _DTYPES.get(tensor_type.get_integer(_TENSOR_TYPE_ELEM_TYPE))
    if dtype is None:
        raise InputError(
            f"{path}: `{name}` is not a tensor of a numeric NumPy dtype. "
            "Export the network with float32 or integer inputs and outputs."
        )
    dimensions = tensor_type.parse_child(_TENSOR_TYPE_SHAPE).parse_children(_SHAPE_DIM)
    lengths = [dimension.get_integer(_DIMENSION_VALUE) for dimension in dimensions]
    is_dynamic = not tensor_type.has_field(_TENSOR_TYPE_SHAPE) or any(length < 1 for length in lengths)
    return name, TensorSpec(tuple(max(length, 1) for length in lengths), np.dtype(dtype), is_dynamic)


def _find_weight_files(path: Path, initializers: list[Message]) -> list[Path]:
    """Return the external weight files, after checking that each is long enough for its tensors."""
    required_sizes: dict[Path, int] = {}  # bytes
    for tensor in initializers:
        if tensor.get_integer(_TENSOR_DATA_LOCATION):
            external_data = _parse_string_map(tensor, _TENSOR_EXTERNAL_DATA)
            weight_path = path.parent / external_data.get("location", "")
            end_offset = int(external_data.get("offset", 0)) + int(external_data.get("length", 0))
            required_sizes[weight_path] = max(end_offset, required_sizes.get(weight_path, 0))
    for weight_path, required_size in required_sizes.items():
        require_file(weight_path, f"the weights of {path.name}", "Copy that file along with the graph.")
        actual_size = weight_path.stat().st_size
        if actual_size < required_size:
            raise InputError(
                f"{weight_path}: truncated at {actual_size} bytes; {path.name} requires {required_size}. "
                f"{_DOWNLOAD_HINT}"
            )
    return list(required_sizes)
