import numpy as np
import pytest

from sonic_ros.errors import CheckError
from training import tracing, verify

SAMPLES = [{"x": np.random.default_rng(seed).normal(size=(4, 3)).astype(np.float32)} for seed in range(5)]
SAMPLES.append({"x": np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0], [-1, 0, 0]], np.float32)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.arctan2(x[:, 0], x[:, 1]),
        lambda x: x[::-1, None, [2, 0]] * np.swapaxes(x, 0, 1)[0, :2],
        lambda x: np.cumsum(x, axis=0) - np.mean(x, axis=0) + np.min(x, axis=1)[:, None],
        lambda x: np.where((x > 0) & (x < 1), np.clip(x, 0.2, 0.5), -x),
        lambda x: np.stack([x, np.eye(4)[::-1] @ x], axis=-1).reshape(2, -1),
    ],
)
def test_traced_graph_matches_numpy(function):
    def compute_outputs(x):
        return {"y": function(x)}

    assert (
        verify.verify_graph(
            "graph", tracing.trace_function(compute_outputs, SAMPLES[0]), compute_outputs, SAMPLES
        )
        < 1e-5
    )


@pytest.mark.parametrize("function", [np.sort, np.log, lambda x: x if x[0, 0] > 0 else -x])
def test_unsupported_operation_raises_type_error(function):
    with pytest.raises(TypeError):
        tracing.trace_function(lambda x: {"y": function(x)}, SAMPLES[0])


def test_verification_rejects_mismatched_graph():
    model = tracing.trace_function(lambda x: {"y": 2 * x}, SAMPLES[0])
    with pytest.raises(CheckError, match="differs from its source"):
        verify.verify_graph("graph", model, lambda x: {"y": 2.01 * x}, SAMPLES)
