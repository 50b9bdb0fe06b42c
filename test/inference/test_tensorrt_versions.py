"""Checks against NVIDIA's real bindings that need no GPU: they build the graphs and accept the API calls."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from inference import bindings, networks

from sonic_ros.errors import CheckError
from sonic_ros.inference.backends import tensorrt_builder
from sonic_ros.inference.graphs import read_signature
from sonic_ros.inference.network import Network
from sonic_ros.inference.transforms import derived
from support.interpreters import get_legacy_python, get_secondary_environ

TEST_DIRECTORY = Path(__file__).parent
TENSORRT_VERSIONS = (TEST_DIRECTORY / "tensorrt-versions.txt").read_text().split()
API_COVERAGE_FILTER = "disable_tf32 or tensorrt_failure"  # together, these tests make every TensorRT call


@pytest.fixture
def context_proxy():
    trt = bindings.import_real_tensorrt()
    permissive_fake = type("PermissiveFake", (), {"__getattr__": lambda *_: print})()
    return bindings.StrictProxy(trt.IExecutionContext, permissive_fake)


def measure_plan_size(path):
    return memoryview(tensorrt_builder.build_plan(bindings.import_real_tensorrt(), path, path)).nbytes


@pytest.mark.parametrize("version", TENSORRT_VERSIONS)
def test_api_calls_match_real_bindings(version):
    # TensorRT 10 has no wheels for Python 3.14.
    interpreter = get_legacy_python() if version.startswith("10.") else Path(sys.executable)
    directory = interpreter.parents[1] / "tensorrt-bindings" / version
    assert directory.exists(), f"{directory} is missing; run `make test-tools`"
    result = subprocess.run(
        [
            interpreter,
            "-m",
            "pytest",
            "-qx",
            "-pno:cacheprovider",
            f"-k{API_COVERAGE_FILTER}",
            TEST_DIRECTORY / "test_tensorrt.py",
        ],
        env=get_secondary_environ(**{bindings.DIRECTORY_VARIABLE: str(directory)}),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_proxy_accepts_valid_arguments(context_proxy):
    context_proxy.set_tensor_address("x", 1)


@pytest.mark.parametrize("arguments", [["x"], [1, "x"], ["x", 1, 2], ["x", 1.0]])
def test_proxy_rejects_invalid_arguments(context_proxy, arguments):
    with pytest.raises(TypeError):
        context_proxy.set_tensor_address(*arguments)


def test_proxy_rejects_removed_method(context_proxy):
    with pytest.raises(AttributeError):
        context_proxy.execute_async_v2([], 0)


@pytest.mark.parametrize("fixture_name", ["full_size_paths", "full_size_v1_1_paths"])
def test_plan_size_matches_full_size_model(fixture_name, request):
    encoder_path, decoder_path = request.getfixturevalue(fixture_name)
    input_specs = read_signature(encoder_path).inputs
    inputs = {name: np.zeros(spec.shape, spec.dtype) for name, spec in input_specs.items()}
    network = Network(path=encoder_path, role="encoder", inputs=inputs, outputs={}, modes=networks.MODES)
    for path in (encoder_path, *derived.get_pruned_graphs(network).values(), decoder_path):
        assert measure_plan_size(path) == pytest.approx(path.stat().st_size, rel=0.1)


def test_fp16_plan_has_half_of_model_size(full_size_paths):
    _, decoder_path = full_size_paths
    plan_size = measure_plan_size(derived.get_fp16_graph(decoder_path))
    assert plan_size == pytest.approx(decoder_path.stat().st_size / 2, rel=0.1)


def test_plan_builds_for_starter_planner():
    assert measure_plan_size(networks.STARTER_DIRECTORY / "planner.onnx")


def test_plan_builds_for_dynamic_axes_and_integer_tensors(tmp_path):
    assert measure_plan_size(networks.write_planner(tmp_path / "planner.onnx"))


def test_parser_error_is_included_in_message(tmp_path):
    path = networks.write_graph("g (float[1] a) => (float[1] b) { b = UnknownOp(a) }", tmp_path / "g.onnx")
    with pytest.raises(CheckError, match=r"g\.onnx: TensorRT .* cannot parse this graph \(.+\)"):
        measure_plan_size(path)
