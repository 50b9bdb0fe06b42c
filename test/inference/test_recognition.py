"""Recognition of the graphs that the Triton kernels can run."""

import numpy as np
import pytest
from inference import networks

from sonic_ros.errors import InputError
from sonic_ros.inference.backends import loader
from sonic_ros.inference.backends.triton.weights import load_perceptrons
from sonic_ros.inference.transforms import recognition

CONSTANTS = """
    float[2, 2] w = {1, 2, -3, 0.5}, float[2] b = {0.3, -0.2}, float[2] s = {7.5, 3.5}, float[1, 1] c = {2},
    int64[2] swap = {1, 0}, int64[1] axis = {0}, int64[2] column = {2, 1}, float[1, 2] v = {1, 2}
"""
BOUNDED = "h = MatMul(x, w) a = Add(h, b) t = Tanh(a) m = Mul(s, t) u = Sub(m, b) r = Round(u)"


def write_graph(body, directory):
    text = f"g (float[1, 2] x) => (float[1, N] y) <{CONSTANTS}> {{ {body} }}"
    return networks.write_graph(text, directory / "g.onnx")


def evaluate_perceptron(perceptron, inputs):
    values = inputs[perceptron.input_indices].astype(np.float64)
    for index, (weights, biases) in enumerate(perceptron.layers):
        values = weights @ (values / (1 + np.exp(-values)) if index else values) + biases
    if perceptron.quantiser is None:
        return values
    shift, scale, offset, divisor = perceptron.quantiser
    return np.round(np.tanh(values + shift) * scale - offset) / divisor


def create_network(path, input_size, output_size, modes=()):
    buffers = (np.zeros(size, np.float32) for size in (input_size, output_size))
    return loader.create_network(path, "encoder", *buffers, modes)


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, w)",
        "k = Constant<value = float[2, 2] {1, 2, 3, 4}>() i = Identity(k) y = MatMul(x, i)",
        "h = Gemm<transB = 1>(x, w, b) y = Add(s, h)",
        "p = Gather<axis = 1>(x, swap) h = Gemm(p, w, b) y = Gather<axis = 1>(h, swap)",
        "h = Gemm(x, w) g = Sigmoid(h) a = Mul(g, h) p = Gather<axis = 1>(a, swap) y = Gemm(p, w, b)",
        f"{BOUNDED} y = Div(r, s)",
        f"{BOUNDED} d = Sub(r, u) l = Add(d, u) q = Div(l, s) y = Gather<axis = 1>(q, swap)",
    ],
)
def test_perceptron_matches_graph(tmp_path, body):
    path = write_graph(body, tmp_path)
    perceptron = recognition.recognise_perceptron(path)
    run_reference = networks.load_reference(path)
    for inputs in np.random.default_rng(0).normal(0, 0.3, (10, 2)).astype(np.float32):
        np.testing.assert_allclose(evaluate_perceptron(perceptron, inputs), run_reference(inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        ("h = Gemm(x, w) a = Elu(h) y = Gemm(a, w)", "uses the operator Elu"),
        ("h = Gemm(x, w) a = Tanh(h) y = Gemm(a, w)", "Tanh where Mul is expected"),
        ("n = Sub(x, b) y = Gemm(n, w)", "Sub where Mul is expected"),
        ("h = Gemm(x, w) y = Add(h, x)", "Add with a computed operand"),
        ("g = Sigmoid(x) a = Mul(x, g) y = Gemm(a, w)", "the input where Gemm or MatMul or Add is expected"),
        (
            "h = Gemm(x, w) p = Gather<axis = 1>(h, swap) g = Sigmoid(p) a = Mul(h, g) y = Gemm(a, w)",
            "not SiLU",
        ),
        ("h = Gemm(x, w) y = Concat<axis = 1>(h, x)", "results of different operations"),
        ("h = Gemm(x, w) y = Concat<axis = 1>(h, c)", "non-zero constants"),
        ("h = Gemm(x, w) k = Concat<axis = 0>(h, h) y = ReduceSum(k, axis)", "sums several"),
        ("y = Gemm<alpha = 2.0>(x, w)", "transA, alpha or beta"),
        ("y = Gemm<transB = 1>(x, x)", "not a constant float32 matrix"),
        ("k = Reshape(x, column) y = MatMul(k, v)", r"shape \(2, 1\); expected one row"),
        ("y = Identity(v)", "does not depend on its input"),
        (f"{BOUNDED} d = Sub(r, m) l = Add(d, u) y = Div(l, s)", "its rounding is not"),
        (f"{BOUNDED} y = Div(s, r)", "Div with a computed operand"),
        ("k = Gather<axis = 1>(x, column) y = MatMul(k, w)", "Gather node cannot be evaluated"),
    ],
)
def test_other_graph_is_rejected_with_reason(tmp_path, body, expected_reason):
    with pytest.raises(recognition.UnsupportedGraphError, match=expected_reason):
        recognition.recognise_perceptron(write_graph(body, tmp_path))


def test_oversized_layer_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(recognition, "MAX_LAYER_INPUT_SIZE", 1)
    with pytest.raises(recognition.UnsupportedGraphError, match="2 inputs; the limit is 1"):
        recognition.recognise_perceptron(write_graph("y = MatMul(x, w)", tmp_path))


def test_perceptrons_are_cached_for_each_mode(model_paths, monkeypatch):
    network = create_network(model_paths[0], 1762, 64, networks.MODES)
    load_perceptrons(network)
    monkeypatch.delattr(recognition, "recognise_perceptron")
    perceptrons = load_perceptrons(network)
    assert [perceptron.input_indices.size for perceptron in perceptrons.values()] == [640, 267, 840]
    inputs = np.random.default_rng(0).standard_normal(1762, np.float32)
    for mode, perceptron in perceptrons.items():
        inputs[0] = mode
        expected_token = networks.load_reference(model_paths[0])(inputs)
        np.testing.assert_array_equal(evaluate_perceptron(perceptron, inputs), expected_token)


def test_starter_is_rejected():
    path = networks.get_model_paths(networks.STARTER_DIRECTORY)[1]
    with pytest.raises(
        InputError, match=r"model_decoder\.onnx is not supported: it .* Or choose backend `auto`"
    ):
        load_perceptrons(create_network(path, 994, 29))
