"""Compares an exported graph with the numpy function, and thus the checkpoint, that it was traced from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from sonic_ros.errors import CheckError
from sonic_ros.inference.sessions import open_session
from sonic_ros.planning.frames import build_initial_context
from sonic_ros.robot import joints
from training import graphs, layout, planner
from training.tracing import Array

GraphInputs = dict[str, Array]
_SAMPLE_COUNT = 24
_TOLERANCE = 2e-3  # of float32 against float64; the wrists' small action scale magnifies rounding errors


def verify_graph(
    name: str,
    model: onnx.ModelProto,
    function: Callable[..., Mapping[str, Any]],
    samples: Iterable[GraphInputs],
) -> float:
    """Return the maximum absolute difference between the outputs of `model` and `function` over `samples`.

    Raises:
        CheckError: The difference exceeds the rounding error. The message starts with `name`.
    """
    onnx.checker.check_model(model, full_check=True)
    session = open_session(model.SerializeToString())
    errors = []
    for inputs in samples:
        expected_outputs = function(**inputs)
        actual_outputs = session.run(list(expected_outputs), inputs)
        for actual, expected in zip(actual_outputs, expected_outputs.values(), strict=True):
            errors.append(np.abs(actual - expected).max())
    max_error = float(np.max(errors))
    if not max_error <= _TOLERANCE:
        raise CheckError(
            f"{name}: the graph differs from its source by {max_error:.2g}; the tolerance is {_TOLERANCE}. "
            "Check that the checkpoint's weights are finite, and review any change to training/tracing.py."
        )
    return max_error


def sample_encoder_inputs(rng: np.random.Generator) -> Iterator[GraphInputs]:
    """Yield random observations, cycling through the encoder modes."""
    input_size = layout.compute_size(layout.ENCODER_LAYOUT)
    for sample_index in range(_SAMPLE_COUNT):
        observation = rng.normal(0, 0.3, (1, input_size)).astype(np.float32)
        observation[0, 0] = graphs.ENCODER_MODES[sample_index % len(graphs.ENCODER_MODES)]
        yield {"obs_dict": observation}


def sample_decoder_inputs(rng: np.random.Generator) -> Iterator[GraphInputs]:
    """Yield random observations."""
    input_size = layout.compute_size(layout.DECODER_LAYOUT)
    for _ in range(_SAMPLE_COUNT):
        yield {"obs_dict": rng.normal(0, 0.05, (1, input_size)).astype(np.float32)}


def sample_planner_inputs(rng: np.random.Generator) -> Iterator[GraphInputs]:
    """Yield random commands, each with a context from the previous plan."""
    context = build_initial_context(joints.DEFAULT_POSE)[None]
    for _ in range(_SAMPLE_COUNT):
        values = {
            "context_mujoco_qpos": context,
            "mode": rng.choice(planner.SUPPORTED_MODES, 1),
            "target_vel": rng.uniform(-0.2, 1.2, 1),
            "movement_direction": rng.normal(size=(1, 3)),
            "facing_direction": rng.normal(size=(1, 3)),
            "height": rng.uniform(0.4, 0.8, 1),
        }
        inputs = {
            name: np.asarray(values.get(name, default), default.dtype)
            for name, default in planner.DEFAULT_INPUTS.items()
        }
        yield inputs
        start_index = rng.integers(3, 30)
        context = planner.compute_plan(**inputs)["mujoco_qpos"][:, start_index : start_index + 4]
