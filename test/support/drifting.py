"""Policies that walk while their reference is stationary."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from support.paths import get_data_path

_PROPRIOCEPTION_WIDTH = 96  # the stock velocity policy's observation, up to its command
_MOTION_COMMAND_WIDTH = 58


def write_drifting_export(output_path, speed, *, tracking=False):
    """Write mjlab's stock velocity policy with its command fixed at `speed` m/s forwards.

    With `tracking`, the export declares itself a tracking policy, and ignores the motion.
    """
    model = onnx.load(get_data_path("policies/mjlab_velocity_stock/policy.onnx"))
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["fixed_obs" if name == "obs" else name for name in node.input]
    constants = {
        "kept_indices": np.arange(_PROPRIOCEPTION_WIDTH),
        "fixed_command": np.array([[speed, 0, 0]], np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.node.insert(0, helper.make_node("Gather", ["obs", "kept_indices"], ["kept_obs"], axis=1))
    graph.node.insert(1, helper.make_node("Concat", ["kept_obs", "fixed_command"], ["fixed_obs"], axis=1))
    if tracking:
        graph.input[0].type.tensor_type.shape.dim[1].dim_value = _PROPRIOCEPTION_WIDTH + _MOTION_COMMAND_WIDTH
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        metadata = {key: value for key, value in metadata.items() if "observation_terms" not in key}
        helper.set_model_props(
            model, metadata | {"command_names": "motion", "anchor_body_name": "torso_link"}
        )
    onnx.save(model, output_path)
    return output_path


def record_walking_tokens(speed, seconds):
    """Return the starter's tokens, one per tick, for a straight walk at `speed` m/s from standing."""
    controller = Controller.load("starter", backend="onnxruntime", lockstep=True)
    episode = Episode(controller)
    tokens = []
    for _ in range(round(seconds * 50)):
        controller.walk(speed)
        episode.step()
        tokens.append(controller.engine.token.copy())
    return tokens


class ReplayingEngine:
    """Wraps an engine. Its encoder ignores the reference and outputs `tokens`, then delegates to the engine."""

    def __init__(self, engine, tokens):
        self._engine = engine
        self._tokens = itertools.chain(tokens, itertools.repeat(None))

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def encode(self):
        token = next(self._tokens)
        if token is None:
            self._engine.encode()
        else:
            self._engine.token[:] = token
