"""Folding chains of Gather and Reshape nodes."""

import numpy as np
import onnx
import pytest

from sonic_ros.inference import sessions
from sonic_ros.inference.transforms.index_folding import fold_index_chains
from sonic_ros.policy.model import STARTER_DIRECTORY


@pytest.mark.parametrize("file_name", ["model_encoder.onnx", "model_decoder.onnx"])
def test_folded_graph_has_fewer_nodes_and_identical_outputs(file_name):
    path = STARTER_DIRECTORY / file_name
    folded_model = fold_index_chains(onnx.load(path))
    assert len(folded_model.graph.node) < len(onnx.load(path).graph.node)
    original_session = sessions.open_session(path)
    folded_session = sessions.open_session(folded_model.SerializeToString())
    (graph_input,) = original_session.get_inputs()
    for mode in range(3):
        values = np.random.default_rng(mode).normal(0, 0.3, graph_input.shape).astype(np.float32)
        values[0, 0] = mode
        inputs = {graph_input.name: values}
        np.testing.assert_array_equal(folded_session.run(None, inputs), original_session.run(None, inputs))
