"""The tuned CPU path: the pruned encoder and the int16 decoder."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from inference import networks
from inference.networks import assert_matches_reference, build_small_model, parse_optimisations, save_model
from onnx import helper, numpy_helper

from sonic_ros.inference.backends import loader
from sonic_ros.inference.transforms import pruning


def anonymise_model(model):
    """Return a copy with opaque tensor names, and with small constants as nodes, as PyTorch exports them."""
    graph = model.graph
    small_tensors = [tensor for tensor in graph.initializer if tensor.ByteSize() < 200]
    large_tensors = [tensor for tensor in graph.initializer if tensor not in small_tensors]
    constant_nodes = [
        helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in small_tensors
    ]
    model = helper.make_model(
        helper.make_graph([*constant_nodes, *graph.node], "g", graph.input, graph.output, large_tensors),
        ir_version=7,
        opset_imports=model.opset_import,
    )
    graph = model.graph
    new_names = {}
    for tensor in (*graph.input, *graph.output, *graph.initializer):
        tensor.name = new_names.setdefault(tensor.name, f"t{len(new_names)}")
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_names.setdefault(name, f"t{len(new_names)}") for name in names]
    return model


def check_decoder(model, directory):
    """Check the output for an input far larger than the self-check's, and return the engine's description."""
    path = save_model(model, directory / "decoder.onnx")
    engine = loader.open_policy(None, path, token_slice=slice(0, 0), modes=[], backend="cpu")
    engine.decoder_input[:] = 30 * np.random.default_rng(1).standard_normal(engine.decoder_input.size)
    engine.decode()
    expected_action = networks.load_reference(path)(engine.decoder_input)
    np.testing.assert_allclose(engine.action, expected_action, atol=1e-3 * np.abs(expected_action).max())
    return engine.description


def append_node(model, op_type, *constants, **attributes):
    """Pass the graph's output through one more operator."""
    graph = model.graph
    graph.node[-1].output[0] = "original_output"
    constant_names = [f"extra_{index}" for index in range(len(constants))]
    graph.initializer.extend(map(numpy_helper.from_array, constants, constant_names))
    graph.node.append(
        helper.make_node(op_type, ["original_output", *constant_names], [graph.output[0].name], **attributes)
    )
    return model


@pytest.mark.parametrize("fixture_name", ["full_size_paths", "full_size_v1_1_paths"])
def test_tuned_full_size_model_matches_reference(fixture_name, request):
    model_paths = request.getfixturevalue(fixture_name)
    engine = networks.open_policy(model_paths, backend="cpu")
    assert parse_optimisations(engine.description) == {"pruned", "int16"}
    assert "encoder: the int24 kernel" in engine.description
    assert_matches_reference(engine, model_paths, tick_count=30)
    file_sizes = [path.stat().st_size for path in networks.list_cache_entries("pruned")[0].glob("*.onnx")]
    assert len(file_sizes) == 3
    assert max(file_sizes) < 19e6


def test_tuning_is_independent_of_tensor_names(tmp_path):
    model_paths = [
        save_model(anonymise_model(build_small_model(role)), tmp_path / f"{role}.onnx")
        for role in networks.ROLES
    ]
    engine = networks.open_policy(model_paths, backend="cpu", token_slice=slice(500, 564))
    assert parse_optimisations(engine.description) == {"pruned", "int16"}
    assert_matches_reference(engine, model_paths, token_slice=slice(500, 564))


def test_branch_with_second_consumer_is_not_pruned(tmp_path):
    model = build_small_model("encoder")
    graph = model.graph
    concat_node = next(node for node in graph.node if node.op_type == "Concat" and node.attribute[0].i == 0)
    graph.node[-1].output[0] = "original_output"
    graph.node.extend(
        [
            helper.make_node("Flatten", [concat_node.input[-1]], ["last_branch"]),
            helper.make_node("ThresholdedRelu", ["last_branch"], ["rarely_nonzero"], alpha=0.9),
            helper.make_node("Add", ["original_output", "rarely_nonzero"], ["encoded_tokens"]),
        ]
    )
    path = save_model(model, tmp_path / "encoder.onnx")
    engine = networks.open_policy((path, None), backend="cpu")
    engine.encoder_input[922:] = 1000
    engine.encode()
    assert parse_optimisations(engine.description) == {"pruned"}
    assert engine.token.max() > 0.9
    np.testing.assert_array_equal(engine.token, networks.load_reference(path)(engine.encoder_input))


def test_incorrectly_pruned_encoder_falls_back_to_unmodified_graph(model_paths, monkeypatch, caplog):
    prune_by_mode = pruning.prune_by_mode

    def prune_wrong_mode(network, modes):
        return [(2, model) for _, model in prune_by_mode(network, [1])]

    monkeypatch.setattr(pruning, "prune_by_mode", prune_wrong_mode)
    engine = networks.open_policy(model_paths, backend="cpu")
    assert "untuned" in engine.description
    assert "in mode 2" in caplog.text
    assert_matches_reference(engine, model_paths)


def test_encoder_without_branches_runs_unmodified(model_paths):
    engine = loader.open_policy(model_paths[1], None, token_slice=slice(0, 29), modes=[0, 1], backend="cpu")
    assert engine.description == "encoder: ONNX Runtime on the CPU"


@pytest.mark.parametrize("layer_widths", [(301,), (290, 1, 1100), (1001, 7, 33)])
def test_kernel_supports_unaligned_layer_widths(tmp_path, layer_widths):
    model = build_small_model("decoder", layout=replace(networks.SMALL_LAYOUT, decoder_widths=layer_widths))
    assert parse_optimisations(check_decoder(model, tmp_path)) == {"int16"}


def test_kernel_supports_gemm_without_bias_and_zero_rows(tmp_path):
    graph_text = """g (float[1, 600] x) => (float[1, 5] y) {
        a = Gemm<transB = 1>(x, w0, b0)  s = Sigmoid(a)  h = Mul(s, a)  y = Gemm(h, w1) }"""
    model = onnx.load(networks.write_graph(graph_text, tmp_path / "text.onnx"))
    rng = np.random.default_rng(0)
    for name, shape in {"w0": (500, 600), "b0": (500,), "w1": (500, 5)}.items():
        values = rng.standard_normal(shape, np.float32) / 25
        values[0] = 0
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    assert parse_optimisations(check_decoder(model, tmp_path)) == {"int16"}


def test_clip_outside_self_check_range_disables_kernel(tmp_path):
    model = append_node(build_small_model("decoder"), "Clip", np.float32(-20), np.float32(20))
    assert check_decoder(model, tmp_path) == "decoder: ONNX Runtime on the CPU"


def test_permuted_output_runs_on_kernel(tmp_path):
    model = append_node(build_small_model("decoder"), "Gather", np.arange(29)[::-1], axis=1)
    assert parse_optimisations(check_decoder(model, tmp_path)) == {"int16"}


def test_kernel_supports_column_of_huge_weights(tmp_path):
    model = build_small_model("decoder")
    first_tensor, second_tensor, _ = (tensor for tensor in model.graph.initializer if len(tensor.dims) == 2)
    incoming_weights = numpy_helper.to_array(first_tensor).copy()
    outgoing_weights = numpy_helper.to_array(second_tensor).copy()
    # One unit's activation is tiny and its outgoing weights are huge, so they would determine each row's scale.
    incoming_weights[:, 0] /= 1e4
    outgoing_weights[0] *= 1e4
    first_tensor.raw_data = incoming_weights.tobytes()
    second_tensor.raw_data = outgoing_weights.tobytes()
    assert parse_optimisations(check_decoder(model, tmp_path)) == {"int16"}
