"""Lays perceptrons out in GPU memory, and lists the kernel launches that run them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Tensor
from sonic_ros.inference.backends import cuda
from sonic_ros.inference.backends.triton.compiler import WARP_SIZE, KernelSpec, PointerType
from sonic_ros.inference.backends.triton.launcher import Launch
from sonic_ros.inference.transforms.perceptron import Perceptron

FLOAT_BYTES = 4
COLUMN_ALIGNMENT = 16  # rows of weights and activations are zero-padded to a multiple, for vector loads
MIN_OVERLAP_ARCHITECTURE = 90  # programmatic dependent launch needs compute capability 9.0
MAX_WARP_COUNT = 16
GATHER_BLOCK_SIZE = 128
# The tile sizes.
MAX_BLOCK_WEIGHT_COUNT = 8192
THREAD_WEIGHT_COUNT = 64
MIN_BLOCKS_PER_MULTIPROCESSOR = 1.9


class DeviceLayer(NamedTuple):
    """A dense layer in GPU memory.

    Attributes:
        weights: Shape (row_count, column_count).
        constants: The biases, followed by `Perceptron.quantiser` if `activation` is "fsq".
        row_count: The number of outputs.
        column_count: The number of inputs, padded to `COLUMN_ALIGNMENT`.
        weight_type: "fp32" or "fp16".
        activation: "silu", "fsq" or "linear".
    """

    weights: cuda.DeviceArray
    constants: cuda.DeviceArray
    row_count: int
    column_count: int
    weight_type: str
    activation: str


@dataclass(frozen=True)
class BoundPerceptron:
    """A perceptron in GPU memory, and the mapped host buffers that it reads and writes.

    Attributes:
        layers: In execution order.
        input_indices: As in `Perceptron`.
        inputs: Shape (batch, graph inputs).
        outputs: Shape (batch, graph outputs). It may be a slice of another perceptron's `inputs`.
    """

    layers: list[DeviceLayer]
    input_indices: NDArray[np.int64]
    inputs: Tensor
    outputs: Tensor


class Program(NamedTuple):
    """Kernel launches in execution order, and the owners of the memory that they address."""

    launches: list[Launch]
    dependencies: list[object]


class _Destination(NamedTuple):
    address: int
    stride: int  # elements between samples


_NO_DESTINATION = _Destination(0, 0)


def upload_layers(device: cuda.Device, perceptron: Perceptron, *, fp16: bool) -> list[DeviceLayer]:
    """Copy a perceptron's layers to the GPU. With `fp16`, the weights are rounded to half precision."""
    layers = []
    for index, (weights, biases) in enumerate(perceptron.layers):
        is_last = index == len(perceptron.layers) - 1
        activation = "linear" if is_last else "silu"
        constants = biases
        if is_last and perceptron.quantiser is not None:
            activation = "fsq"
            constants = np.vstack([biases, perceptron.quantiser])
        row_count, input_size = weights.shape
        padded_weights = np.zeros((row_count, pad_size(input_size)), np.float16 if fp16 else np.float32)
        padded_weights[:, :input_size] = weights
        layer = DeviceLayer(
            weights=cuda.DeviceArray(device, padded_weights),
            constants=cuda.DeviceArray(device, constants),
            row_count=row_count,
            column_count=pad_size(input_size),
            weight_type="fp16" if fp16 else "fp32",
            activation=activation,
        )
        layers.append(layer)
    return layers


def pad_size(size: int) -> int:
    """Round `size` up to a multiple of `COLUMN_ALIGNMENT`."""
    return size + -size % COLUMN_ALIGNMENT


def supports_overlap(device: cuda.Device) -> bool:
    """Return whether a kernel can load its weights while the previous one runs."""
    return device.architecture >= MIN_OVERLAP_ARCHITECTURE


def find_token_column(encoder: BoundPerceptron, decoder: BoundPerceptron) -> int | None:
    """Return where the token starts in the first decoder layer's input, or None unless it is one slice of it."""
    token_start = (encoder.outputs.ctypes.data - decoder.inputs.ctypes.data) // FLOAT_BYTES
    token_indices = token_start + np.arange(encoder.outputs.shape[1])
    columns = np.flatnonzero(np.isin(decoder.input_indices, token_indices))
    is_slice = np.array_equal(decoder.input_indices[columns], token_indices) and (np.diff(columns) == 1).all()
    return int(columns[0]) if is_slice else None


def build_program(device: cuda.Device, perceptrons: Sequence[BoundPerceptron]) -> Program:
    """Return the launches that run one perceptron, or an encoder and then a decoder.

    One kernel gathers every input from host memory. Each layer is one more kernel, and a perceptron's last
    layer writes to host memory. An encoder's also writes the token into the decoder's gathered input, so
    `find_token_column` must not return None for them.
    """
    batch_size = len(perceptrons[0].inputs)
    address_tables = [
        compute_input_addresses(
            device.get_mapped_address(item.inputs), item.inputs.strides[0], item.input_indices, batch_size
        )
        for item in perceptrons
    ]
    program = Program([], [perceptrons])
    input_addresses = [
        add_gather(device, program, np.concatenate([table.ravel() for table in address_tables]))
    ]
    mirrors = [_NO_DESTINATION] * len(perceptrons)
    if len(perceptrons) > 1:
        encoder, decoder = perceptrons
        token_column = find_token_column(encoder, decoder)
        assert token_column is not None
        input_addresses.append(input_addresses[0] + address_tables[0].size * FLOAT_BYTES)
        token_address = input_addresses[1] + token_column * FLOAT_BYTES
        mirrors[0] = _Destination(token_address, decoder.layers[0].column_count)
    for perceptron, input_address, mirror in zip(perceptrons, input_addresses, mirrors, strict=True):
        _add_layers(device, program, perceptron, input_address, mirror)
    return program


def compute_input_addresses(
    base_address: int, stride_bytes: int, input_indices: NDArray[np.int64], batch_size: int
) -> NDArray[np.int64]:
    """Return the address of each input of a first layer, with shape (batch, padded inputs). Padding is null."""
    addresses = np.zeros((batch_size, pad_size(input_indices.size)), np.int64)
    sample_addresses = base_address + stride_bytes * np.arange(batch_size)
    addresses[:, : input_indices.size] = sample_addresses[:, None] + FLOAT_BYTES * input_indices
    return addresses


def add_gather(device: cuda.Device, program: Program, addresses: NDArray[np.int64]) -> int:
    """Append the launch that gathers the values at `addresses`, and return the address of its result."""
    address_table = cuda.DeviceArray(device, addresses)
    program.dependencies.append(address_table)
    output_address = allocate_activations(device, program, addresses.size)
    constants: dict[str, int | str] = {
        "SIZE": addresses.size,
        "BLOCK": GATHER_BLOCK_SIZE,
        "OVERLAP": supports_overlap(device),
    }
    spec = KernelSpec("gather_kernel", (PointerType("i64"), PointerType()), constants, warp_count=4)
    block_count = -(-addresses.size // GATHER_BLOCK_SIZE)
    program.launches.append(Launch(spec, block_count, (address_table.address, output_address)))
    return output_address


def allocate_activations(device: cuda.Device, program: Program, size: int) -> int:
    """Return the address of `size` float32 zeros that `program` owns."""
    array = cuda.DeviceArray(device, np.zeros(size, np.float32))
    program.dependencies.append(array)
    return array.address


def _add_layers(
    device: cuda.Device,
    program: Program,
    perceptron: BoundPerceptron,
    input_address: int,
    mirror: _Destination,
) -> None:
    batch_size = len(perceptron.inputs)
    for layer in perceptron.layers:
        is_last = layer is perceptron.layers[-1]
        if is_last:
            stride = perceptron.outputs.strides[0] // FLOAT_BYTES
            output = _Destination(device.get_mapped_address(perceptron.outputs), stride)
        else:
            stride = pad_size(layer.row_count)
            output = _Destination(allocate_activations(device, program, batch_size * stride), stride)
        layer_mirror = mirror if is_last else _NO_DESTINATION
        row_block, column_block, warp_count = _select_tile(layer, device.multiprocessor_count)
        constants: dict[str, int | str] = {
            "ROW_COUNT": layer.row_count,
            "COLUMN_COUNT": layer.column_count,
            "ROW_BLOCK": row_block,
            "COLUMN_BLOCK": column_block,
            "BATCH_SIZE": batch_size,
            "OUTPUT_STRIDE": output.stride,
            "MIRROR_STRIDE": layer_mirror.stride,
            "ACTIVATION": layer.activation,
            "OVERLAP": supports_overlap(device),
        }
        unaligned = PointerType(is_aligned=False)  # a token can start at any element
        pointer_types = (PointerType(layer.weight_type), PointerType(), PointerType(), unaligned, unaligned)
        addresses = (
            layer.weights.address,
            layer.constants.address,
            input_address,
            output.address,
            layer_mirror.address,
        )
        spec = KernelSpec("dense_kernel", pointer_types, constants, warp_count)
        program.launches.append(Launch(spec, -(-layer.row_count // row_block), addresses))
        input_address = output.address


def _select_tile(layer: DeviceLayer, multiprocessor_count: int) -> tuple[int, int, int]:
    """Return the rows, columns and warps of a thread block, which are powers of two."""
    column_block = 1 << (layer.column_count - 1).bit_length()
    min_block_count = MIN_BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count
    max_row_block = max(int(min(MAX_BLOCK_WEIGHT_COUNT / column_block, layer.row_count / min_block_count)), 1)
    row_block = 1 << (max_row_block.bit_length() - 1)
    warp_count = row_block * column_block // (WARP_SIZE * THREAD_WEIGHT_COUNT)
    return row_block, column_block, min(max(warp_count, 1), MAX_WARP_COUNT)
