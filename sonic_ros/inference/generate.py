"""Untrained networks with the size and graph structure of SONIC's releases, for tests and benchmarks."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sonic_ros.arrays import Tensor
from sonic_ros.errors import InputError
from sonic_ros.files import write_atomically
from sonic_ros.inference.generate_planner import PlannerLayout, build_planner
from sonic_ros.inference.graph_builder import GraphBuilder

WEIGHT_TYPES = ("zero", "random", "heavy-tailed")
TOKEN_SIZE = 64
DECODER_INPUT_SIZE = 994
ACTION_SIZE = 29
ACTION_HISTORY_SLICE = slice(674, 964)  # of the decoder's input
FSQ_LEVEL_COUNT = 32
HIDDEN_GAIN = 1.6  # with SiLU, this approximately preserves the magnitude of unit-normal inputs
# At full weight, the feedback loop from the actions to the input has a gain above 1 and overflows.
FEEDBACK_WEIGHT = 0.25

InputBlock = tuple[int, int, int]  # first column in the encoder's input, row count, row width


@dataclass(frozen=True)
class Layout:
    """The architecture of a release.

    Attributes:
        encoder_input_size: The number of columns, including the mode.
        branches: The input blocks that each encoder mode reads: g1, teleop, smpl.
        decoder_widths: The sizes of the decoder's hidden layers.
        encoder_widths: The sizes of the hidden layers of each encoder branch.
    """

    encoder_input_size: int
    branches: tuple[tuple[InputBlock, ...], ...]
    decoder_widths: tuple[int, ...]
    encoder_widths: tuple[int, ...] = (2048, 1024, 512, 512)


_G1_BLOCKS = ((4, 10, 58), (584, 10, 6))
_TELEOP_BLOCKS = ((650, 1, 240), (890, 1, 9), (899, 1, 12), (644, 1, 6))
_DECODER_WIDTHS = (2048, 2048, 1024, 1024, 512, 512)
LAYOUTS = {
    "sonic": Layout(
        1762,
        (
            ((4, 10, 58), (601, 10, 6)),
            ((661, 1, 240), (901, 1, 9), (910, 1, 12), (595, 1, 6)),
            ((922, 10, 72), (1642, 10, 6), (1702, 10, 6)),
        ),
        _DECODER_WIDTHS,
    ),
    "sonic-v1.1": Layout(
        1751,
        (_G1_BLOCKS, _TELEOP_BLOCKS, ((911, 10, 72), (1631, 10, 6), (1691, 10, 6))),
        (4096, 4096, *_DECODER_WIDTHS),
    ),
    "sonic-low-latency": Layout(
        1247,
        (_G1_BLOCKS, _TELEOP_BLOCKS, ((911, 4, 72), (1199, 4, 6), (1223, 4, 6))),
        (4096, 4096, *_DECODER_WIDTHS),
    ),
}


def write_networks(weight_type: str, release_name: str, output_directory: Path, seed: int = 0) -> None:
    """Write `model_encoder.onnx` and `model_decoder.onnx`.

    Args:
        weight_type: One of `WEIGHT_TYPES`.
        release_name: The key of `LAYOUTS` whose architecture to use.
        output_directory: Created if it is missing.
        seed: Seeds the weights.

    Raises:
        InputError: `weight_type` or `release_name` is unknown.
    """
    for value, choices in ((weight_type, WEIGHT_TYPES), (release_name, tuple(LAYOUTS))):
        if value not in choices:
            raise InputError(f"Cannot generate a model from `{value}`. Choose one of: {', '.join(choices)}.")
    rng = _create_rng(weight_type, seed)
    for role, build_model in (("encoder", build_encoder), ("decoder", build_decoder)):
        model = build_model(LAYOUTS[release_name], rng, is_heavy_tailed=weight_type == "heavy-tailed")
        label = f"{weight_type} weights in the shape of {release_name}"
        _save_model(model, label, output_directory / f"model_{role}.onnx")


def write_planner(weight_type: str, output_path: Path, seed: int = 0) -> None:
    """Write a full-size planner. Its weights are zero if `weight_type` is `zero`, and otherwise normal."""
    model = build_planner(PlannerLayout(), _create_rng(weight_type, seed))
    _save_model(model, "untrained weights in the estimated shape of SONIC's planner", output_path)


def _create_rng(weight_type: str, seed: int) -> np.random.Generator | None:
    return None if weight_type == "zero" else np.random.default_rng(seed)


def _save_model(model: onnx.ModelProto, label: str, output_path: Path) -> None:
    helper.set_model_props(model, {"simulation_only": "true", "label": label})
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def build_encoder(
    layout: Layout, rng: np.random.Generator | None, *, is_heavy_tailed: bool = False
) -> onnx.ModelProto:
    """Build an encoder that runs and quantises every branch, then selects a token by a one-hot of column 0.

    Args:
        layout: The architecture.
        rng: Samples the weights. With None, they are zero.
        is_heavy_tailed: Sample weights that are hard to quantise.
    """
    builder = GraphBuilder(rng, opset_version=13, ir_version=7, is_heavy_tailed=is_heavy_tailed)
    columns = builder.add_slice("obs_dict", 1, layout.encoder_input_size, axis=1)
    columns = builder.add_node("Unsqueeze", columns, [1])
    tokens = [
        builder.add_node("Unsqueeze", _add_branch(builder, columns, blocks, layout.encoder_widths), [0])
        for blocks in layout.branches
    ]
    stacked_tokens = builder.add_node("Concat", *tokens, axis=0)
    masked_tokens = builder.add_node("Mul", stacked_tokens, _add_one_hot_mode(builder, len(tokens)))
    selected_token = builder.add_node("ReduceSum", masked_tokens, [0], keepdims=0)
    batch_size = builder.add_slice(builder.add_node("Shape", selected_token), 0, 1, axis=0)
    token_shape = builder.add_node("Concat", batch_size, [-1], axis=0)
    builder.add_node("Reshape", selected_token, token_shape, output_name="encoded_tokens")
    return _build_model(builder, layout.encoder_input_size, "encoded_tokens", TOKEN_SIZE)


def build_decoder(
    layout: Layout, rng: np.random.Generator | None, *, is_heavy_tailed: bool = False
) -> onnx.ModelProto:
    """Build a decoder, which is a SiLU perceptron.

    Args:
        layout: The architecture.
        rng: Samples the weights. With None, they are zero.
        is_heavy_tailed: Sample weights that are hard to quantise.
    """
    builder = GraphBuilder(rng, opset_version=13, ir_version=7, is_heavy_tailed=is_heavy_tailed)
    spans = ((0, TOKEN_SIZE), (TOKEN_SIZE - DECODER_INPUT_SIZE, np.iinfo(np.int64).max))
    input_slices = [
        builder.add_node("Unsqueeze", builder.add_slice("obs_dict", *span, axis=1), [1]) for span in spans
    ]
    x = builder.add_node("Concat", *input_slices, axis=-1)
    layers = _sample_layers(builder, (DECODER_INPUT_SIZE, *layout.decoder_widths, ACTION_SIZE))
    column_scales = np.ones(DECODER_INPUT_SIZE, np.float32)
    column_scales[ACTION_HISTORY_SLICE] = FEEDBACK_WEIGHT
    first_weights, _ = layers[0]
    first_weights *= column_scales / np.sqrt(np.mean(column_scales**2))  # preserves the layer's overall gain
    for index, (weights, bias) in enumerate(layers):
        layer_input = builder.add_silu(x) if index else x
        x = builder.add_node("Add", bias, builder.add_node("MatMul", layer_input, weights.T))
    builder.add_node("Squeeze", builder.add_slice(x, 0, ACTION_SIZE, axis=2), [1], output_name="action")
    return _build_model(builder, DECODER_INPUT_SIZE, "action", ACTION_SIZE)


def _add_branch(
    builder: GraphBuilder, columns: str, blocks: tuple[InputBlock, ...], widths: tuple[int, ...]
) -> str:
    reshaped_blocks = []
    for first_column, row_count, row_width in blocks:
        start = first_column - 1  # `columns` excludes the mode
        block = builder.add_slice(columns, start, start + row_count * row_width, axis=2)
        reshaped_blocks.append(builder.add_node("Reshape", block, [1, 1, row_count, row_width]))
    input_size = sum(row_count * row_width for _, row_count, row_width in blocks)
    x = builder.add_node("Reshape", builder.add_node("Concat", *reshaped_blocks, axis=-1), [1, input_size])
    for index, (weights, bias) in enumerate(_sample_layers(builder, (input_size, *widths, TOKEN_SIZE))):
        x = builder.add_node("Gemm", builder.add_silu(x) if index else x, weights, bias, transB=1)
    return _add_quantiser(builder, x)


def _add_quantiser(builder: GraphBuilder, latent: str) -> str:
    """Add finite scalar quantisation, to the multiples of 1/16 from -1 to 15/16."""

    def fill_vector(value: float) -> Tensor:
        return np.full(TOKEN_SIZE // 2, value, np.float32)

    half_range = (FSQ_LEVEL_COUNT - 1) * 1.001 / 2
    x = builder.add_node("Reshape", latent, [1, 2, 1, -1])
    x = builder.add_node("Add", x, fill_vector(np.arctanh(0.5 / half_range)))
    x = builder.add_node("Mul", builder.add_node("Tanh", x), fill_vector(half_range))
    x = builder.add_node("Sub", x, fill_vector(0.5))
    rounding_offset = builder.add_node("Sub", builder.add_node("Round", x), x)
    level = builder.add_node("Add", x, rounding_offset)
    token = builder.add_node("Div", level, fill_vector(FSQ_LEVEL_COUNT / 2))
    return builder.add_node("Cast", builder.add_node("Reshape", token, [1, 2, -1]), to=TensorProto.FLOAT)


def _add_one_hot_mode(builder: GraphBuilder, mode_count: int) -> str:
    """Add `zeros[[0], mode] = 1` as PyTorch exports it, with shape [mode_count, 1, 1, 1]."""
    mode = builder.add_node("Cast", builder.add_node("Gather", "obs_dict", 0, axis=1), to=TensorProto.INT64)
    shape = builder.add_node("Shape", builder.add_node("Add", [0], mode))
    indices = []
    for index in ([0], mode):
        fill_value = numpy_helper.from_array(np.ones(1, np.int64))
        ones = builder.add_node("ConstantOfShape", builder.add_node("Shape", shape), value=fill_value)
        is_inferred_axis = builder.add_node("Equal", shape, builder.add_node("Mul", ones, -1))
        target_shape = builder.add_node("Where", is_inferred_axis, ones, shape)
        indices.append(builder.add_node("Unsqueeze", builder.add_node("Expand", index, target_shape), [-1]))
    scatter_indices = builder.add_node("Concat", *indices, axis=-1)
    zeros = np.zeros((1, mode_count), np.float32)
    one_hot = builder.add_node("ScatterND", zeros, scatter_indices, np.ones(1, np.float32))
    column = builder.add_node("Transpose", one_hot, perm=[1, 0])
    return builder.add_node("Unsqueeze", builder.add_node("Unsqueeze", column, [2]), [3])


def _sample_layers(builder: GraphBuilder, widths: tuple[int, ...]) -> list[tuple[Tensor, Tensor]]:
    """Return the weights [out, in] and biases of the dense layers between successive widths."""
    gains = [HIDDEN_GAIN] * (len(widths) - 2) + [1.0]
    return [builder.sample_layer(*sizes, gain) for gain, sizes in zip(gains, pairwise(widths), strict=True)]


def _build_model(
    builder: GraphBuilder, input_size: int, output_name: str, output_size: int
) -> onnx.ModelProto:
    return builder.build_model(
        {"obs_dict": (TensorProto.FLOAT, (1, input_size))},
        {output_name: (TensorProto.FLOAT, (1, output_size))},
    )
