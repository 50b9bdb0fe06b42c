"""An untrained planner with the inputs, the outputs and the estimated layer sizes of SONIC's, for timing.

It follows MotionBricks: a root transformer, a pose transformer whose tokens are chosen by argmax, and a
convolutional decoder of four frames for each token. Its plans stay in place, near the default pose.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from sonic_ros.inference.graph_builder import GraphBuilder, TensorTypes
from sonic_ros.robot.joints import DEFAULT_POSE, NUM_JOINTS, QPOS_SIZE

_TOKEN_COUNT = 16
_FRAMES_PER_TOKEN = 4
_MIN_TOKEN_COUNT = 6  # that element 0 of `allowed_pred_num_tokens` stands for
_HORIZON_COUNT = 11
_FRAME_COUNT = _TOKEN_COUNT * _FRAMES_PER_TOKEN
_ROOT_SIZE = QPOS_SIZE - NUM_JOINTS
_HEAD_WIDTH = 64
_MAX_JOINT_OFFSET = 0.05  # rad
_SEED_SCALE = 1e-3  # brings `random_seed` to the size of the other inputs

_INPUTS: TensorTypes = {
    "context_mujoco_qpos": (TensorProto.FLOAT, (1, 4, QPOS_SIZE)),
    "mode": (TensorProto.INT64, (1,)),
    "target_vel": (TensorProto.FLOAT, (1,)),
    "movement_direction": (TensorProto.FLOAT, (1, 3)),
    "facing_direction": (TensorProto.FLOAT, (1, 3)),
    "random_seed": (TensorProto.INT64, (1,)),
    "height": (TensorProto.FLOAT, (1,)),
    "has_specific_target": (TensorProto.INT64, (1, 1)),
    "specific_target_positions": (TensorProto.FLOAT, (1, 4, 3)),
    "specific_target_headings": (TensorProto.FLOAT, (1, 4)),
    "allowed_pred_num_tokens": (TensorProto.INT64, (1, _HORIZON_COUNT)),
}
_OUTPUTS: TensorTypes = {
    "mujoco_qpos": (TensorProto.FLOAT, (1, _FRAME_COUNT, QPOS_SIZE)),
    "num_pred_frames": (TensorProto.INT32, (1,)),
}


@dataclass(frozen=True, kw_only=True)
class PlannerLayout:
    """The layer sizes. The defaults give a file of 730 MB; the released planner has 774 MB."""

    root_width: int = 512
    root_layer_count: int = 6
    pose_width: int = 1024
    pose_layer_count: int = 16
    feedforward_width: int = 2048
    codebook_size: int = 512
    decoder_width: int = 768
    decoder_block_count: int = 4  # at each of the three frame rates


def build_planner(layout: PlannerLayout, rng: np.random.Generator | None) -> onnx.ModelProto:
    """Build a planner.

    Args:
        layout: The architecture.
        rng: Samples the weights. With None, they are zero.
    """
    builder = GraphBuilder(rng, opset_version=17, ir_version=8)
    features = {
        name: builder.add_node("Reshape", builder.add_node("Cast", name, to=TensorProto.FLOAT), [1, -1])
        for name in _INPUTS
    }
    features["random_seed"] = builder.add_node("Mul", features["random_seed"], np.float32(_SEED_SCALE))
    feature_count = sum(int(np.prod(shape)) for _, shape in _INPUTS.values())
    x = builder.add_node("Concat", *features.values(), axis=1)

    x = _add_linear(builder, x, feature_count, layout.root_width)
    x = _add_transformer(builder, x, layout.root_width, layout.root_layer_count, layout.feedforward_width)
    _add_frame_count(builder, x, layout.root_width, features["allowed_pred_num_tokens"])
    x = _add_linear(builder, x, layout.root_width, layout.pose_width)
    x = _add_transformer(builder, x, layout.pose_width, layout.pose_layer_count, layout.feedforward_width)
    logits = _add_linear(builder, x, layout.pose_width, layout.codebook_size)
    codebook = builder.sample_normal((layout.codebook_size, layout.decoder_width), 1.0)
    x = builder.add_node("Gather", codebook, builder.add_node("ArgMax", logits, axis=1, keepdims=0))
    _add_qpos(builder, _add_decoder(builder, x, layout))
    return builder.build_model(_INPUTS, _OUTPUTS)


def _add_linear(builder: GraphBuilder, x: str, input_size: int, output_size: int) -> str:
    weights, bias = builder.sample_layer(input_size, output_size)
    return builder.add_node("Gemm", x, weights, bias, transB=1)


def _add_layer_norm(builder: GraphBuilder, x: str, width: int) -> str:
    return builder.add_node("LayerNormalization", x, np.ones(width, np.float32), np.zeros(width, np.float32))


def _add_attention(builder: GraphBuilder, x: str, width: int) -> str:
    projections = builder.add_node(
        "Reshape", _add_linear(builder, x, width, 3 * width), [0, 3, -1, _HEAD_WIDTH]
    )
    query, key, value = (
        builder.add_node(
            "Transpose", builder.add_node("Gather", projections, index, axis=1), perm=permutation
        )
        for index, permutation in enumerate(([1, 0, 2], [1, 2, 0], [1, 0, 2]))
    )
    scores = builder.add_node("Mul", builder.add_node("MatMul", query, key), np.float32(_HEAD_WIDTH**-0.5))
    heads = builder.add_node("MatMul", builder.add_node("Softmax", scores), value)
    merged_heads = builder.add_node("Reshape", builder.add_node("Transpose", heads, perm=[1, 0, 2]), [0, -1])
    return _add_linear(builder, merged_heads, width, width)


def _add_transformer(
    builder: GraphBuilder, x: str, width: int, layer_count: int, feedforward_width: int
) -> str:
    """Add position embeddings and pre-norm layers. The result is (`_TOKEN_COUNT`, `width`)."""
    x = builder.add_node("Add", x, builder.sample_normal((_TOKEN_COUNT, width), 2.0))
    for _ in range(layer_count):
        x = builder.add_node("Add", x, _add_attention(builder, _add_layer_norm(builder, x, width), width))
        hidden = _add_linear(builder, _add_layer_norm(builder, x, width), width, feedforward_width)
        hidden = builder.add_node("Relu", hidden)
        x = builder.add_node("Add", x, _add_linear(builder, hidden, feedforward_width, width))
    return x


def _add_frame_count(builder: GraphBuilder, x: str, width: int, allowed_horizons: str) -> None:
    logits = _add_linear(builder, builder.add_slice(x, 0, 1, axis=0), width, _HORIZON_COUNT)
    is_allowed = builder.add_node("Cast", allowed_horizons, to=TensorProto.BOOL)
    allowed_logits = builder.add_node("Where", is_allowed, logits, np.float32(-np.inf))
    horizon = builder.add_node("ArgMax", allowed_logits, axis=1, keepdims=0)
    frame_count = builder.add_node(
        "Mul", builder.add_node("Add", horizon, _MIN_TOKEN_COUNT), _FRAMES_PER_TOKEN
    )
    builder.add_node("Cast", frame_count, to=TensorProto.INT32, output_name="num_pred_frames")


def _add_convolution(
    builder: GraphBuilder, x: str, input_size: int, output_size: int, kernel_size: int
) -> str:
    weights, bias = builder.sample_layer(input_size * kernel_size, output_size)
    weights = weights.reshape(output_size, input_size, kernel_size)
    return builder.add_node("Conv", builder.add_node("Relu", x), weights, bias, pads=[kernel_size // 2] * 2)


def _add_decoder(builder: GraphBuilder, embeddings: str, layout: PlannerLayout) -> str:
    """Add residual convolutions that upsample twice. The result is (1, `_FRAME_COUNT`, `NUM_JOINTS`)."""
    width = layout.decoder_width
    x = builder.add_node("Unsqueeze", builder.add_node("Transpose", embeddings), [0])
    for is_upsampled in (False, True, True):
        if is_upsampled:
            x = builder.add_node("Resize", x, "", np.array([1, 1, 2], np.float32))
        for _ in range(layout.decoder_block_count):
            hidden = _add_convolution(builder, x, width, width, 3)
            x = builder.add_node("Add", x, _add_convolution(builder, hidden, width, width, 1))
    return builder.add_node("Transpose", _add_convolution(builder, x, width, NUM_JOINTS, 3), perm=[0, 2, 1])


def _add_qpos(builder: GraphBuilder, decoded_frames: str) -> None:
    offsets = builder.add_node(
        "Mul", builder.add_node("Softsign", decoded_frames), np.float32(_MAX_JOINT_OFFSET)
    )
    joints = builder.add_node("Add", offsets, DEFAULT_POSE.astype(np.float32))
    first_root = builder.add_node("Slice", "context_mujoco_qpos", [0, 0], [1, _ROOT_SIZE], [1, 2])
    roots = builder.add_node("Expand", first_root, [1, _FRAME_COUNT, _ROOT_SIZE])
    builder.add_node("Concat", roots, joints, axis=2, output_name="mujoco_qpos")
