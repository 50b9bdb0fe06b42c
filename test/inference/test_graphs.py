import subprocess
import sys

import numpy as np
import onnx
import pytest
from inference import networks

from sonic_ros.errors import InputError
from sonic_ros.inference.graphs import read_signature


@pytest.fixture
def external_data_paths(tmp_path):
    """The paths of an encoder and a decoder whose weights are in external files."""
    return [
        networks.save_model(
            networks.build_small_model(role),
            tmp_path / f"{role}.onnx",
            save_as_external_data=True,
            location=f"{role}.onnx.data",
        )
        for role in networks.ROLES
    ]


def get_shape(value_info):
    return tuple(dimension.dim_value or 1 for dimension in value_info.type.tensor_type.shape.dim)


def test_signature_reports_dynamic_axes_as_length_one(tmp_path):
    signature = read_signature(networks.write_planner(tmp_path / "planner.onnx"))
    specs = signature.inputs | signature.outputs
    assert list(signature.inputs) == ["context", "mode"]
    assert {name: (spec.shape, spec.dtype) for name, spec in specs.items()} == {
        "context": ((1, 4, 3), np.float32),
        "mode": ((1,), np.int64),
        "qpos": ((1, 4, 1), np.float32),
        "frames": ((1,), np.int32),
    }


def test_signature_matches_onnx_library_on_real_exports():
    paths = sorted(networks.get_shared_data_path("policies").rglob("*.onnx"))
    assert paths
    for path in paths:
        model = onnx.load(path)
        graph = model.graph
        signature = read_signature(path)
        assert signature.metadata == {entry.key: entry.value for entry in model.metadata_props}
        for value_infos, specs in ((graph.input, signature.inputs), (graph.output, signature.outputs)):
            expected_shapes = {value_info.name: get_shape(value_info) for value_info in value_infos}
            assert {name: spec.shape for name, spec in specs.items()} == expected_shapes


def test_initializers_listed_as_inputs_are_excluded(tmp_path):
    graph_text = "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul(x, w) }"
    assert list(read_signature(networks.write_graph(graph_text, tmp_path / "g.onnx")).inputs) == ["x"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "cannot read"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>Sign in</html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(100), "not an ONNX model"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, expected_message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"model.onnx.*{expected_message}"):
        read_signature(path)


def test_file_truncated_at_any_offset_is_rejected(tmp_path):
    path = networks.write_planner(tmp_path / "planner.onnx")
    content = path.read_bytes()
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="is truncated"):
            read_signature(path)


def test_model_with_external_weights_matches_reference(external_data_paths):
    engine = networks.open_policy(external_data_paths, backend="cpu")
    assert networks.parse_optimisations(engine.description) == {"pruned", "int16"}
    networks.assert_matches_reference(engine, external_data_paths)


def test_truncated_external_weights_are_rejected(external_data_paths, tmp_path):
    weight_path = tmp_path / "decoder.onnx.data"
    weight_path.write_bytes(weight_path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"decoder\.onnx\.data: truncated"):
        read_signature(external_data_paths[1])


def test_missing_external_weights_are_rejected(external_data_paths, tmp_path):
    (tmp_path / "decoder.onnx.data").unlink()
    with pytest.raises(InputError, match=r"decoder\.onnx\.data: cannot read"):
        read_signature(external_data_paths[1])


def test_import_disables_telemetry_and_defers_slow_libraries(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = (
        "import os, sys, sonic_ros.inference.graphs\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1' and 'onnxruntime' not in sys.modules\n"
        "import sonic_ros.inference.backends.loader\n"
        "assert not {'onnx', 'numba', 'tensorrt', 'cuda.bindings'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=networks.ROOT, check=True)
