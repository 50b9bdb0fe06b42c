import sys
import threading
import tracemalloc

import numpy as np
import pytest
from inference import networks

from sonic_ros.errors import InputError
from sonic_ros.inference.backends import gpu, loader
from sonic_ros.inference.backends.triton import compiler

CPU_BACKENDS = ["cpu", "onnxruntime"]


@pytest.fixture
def no_gpu_libraries(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(compiler, "PACKAGE_NAME", "absent_triton")
    monkeypatch.setattr(gpu.onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_buffers_are_zeroed_and_token_is_view_of_decoder_input(model_paths, backend):
    engine = networks.open_policy(model_paths, backend=backend)
    buffers = (engine.encoder_input, engine.decoder_input, engine.token, engine.action)
    assert [buffer.shape for buffer in buffers] == [(1762,), (994,), (64,), (29,)]
    assert not any(buffer.any() for buffer in buffers)
    assert np.shares_memory(engine.token, engine.decoder_input[:64])


def test_onnxruntime_backend_runs_unmodified_graphs(model_paths):
    engine = networks.open_policy(model_paths, backend="onnxruntime", token_slice=slice(100, 164))
    networks.assert_matches_reference(engine, model_paths, token_slice=slice(100, 164), atol=1e-6)
    assert not networks.list_cache_entries()


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("mode", [2, 3, -1, 0.9, np.nan])
def test_unlisted_mode_is_rejected_before_inference(model_paths, backend, mode):
    engine = networks.open_policy((model_paths[0], None), backend=backend, modes=[0, 1])
    engine.encoder_input[0] = mode
    with pytest.raises(ValueError, match=r"not one of \[0, 1\]"):
        engine.encode()
    assert not engine.token.any()


def test_first_column_is_regular_input_without_modes(tmp_path):
    path = networks.write_graph("g (float[N, 2] a) => (float[N, 2] b) { b = Sin(a) }", tmp_path / "g.onnx")
    engine = loader.open_policy(path, None, token_slice=slice(0, 2), modes=[])
    engine.encoder_input[:] = [0.3, 0.4]
    engine.encode()
    np.testing.assert_allclose(engine.token, np.sin([0.3, 0.4]), atol=1e-6)


def test_encoder_and_decoder_run_in_separate_engines(model_paths):
    encoder_path, decoder_path = model_paths
    encoder = networks.open_policy((encoder_path, None))
    decoder = networks.open_policy((None, decoder_path))
    assert encoder.decoder_input.size == encoder.action.size == decoder.encoder_input.size == 0
    encoder.encoder_input[:] = 1
    encoder.encode()
    np.testing.assert_array_equal(encoder.token, networks.load_reference(encoder_path)(encoder.encoder_input))
    decoder.token[:] = encoder.token
    decoder.encode()
    decoder.decode()
    expected_action = networks.load_reference(decoder_path)(np.pad(encoder.token, (0, 930)))
    np.testing.assert_allclose(decoder.action, expected_action, atol=1e-3)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_input_propagates_to_action(model_paths, backend, value):
    engine = networks.open_policy(model_paths, backend=backend)
    engine.decoder_input[993] = value
    engine.decode()
    assert not np.isfinite(engine.action).any()
    engine.decoder_input[993] = 0
    engine.decode()
    assert np.isfinite(engine.action).all()


def test_tick_allocates_no_arrays(model_paths):
    engine = networks.open_policy(model_paths, backend="cpu")

    def measure_peak_bytes():
        tracemalloc.start()
        for _ in range(100):
            engine.encode()
            engine.decode()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    # tracemalloc also counts the test runner's threads. A tick's allocations appear in every measurement.
    assert min(measure_peak_bytes() for _ in range(5)) < engine.decoder_input.nbytes / 2


@pytest.mark.parametrize("method_name", ["encode", "decode"])
def test_inference_releases_gil(model_paths, method_name):
    run_network = getattr(networks.open_policy(model_paths, backend="cpu"), method_name)
    start_event = threading.Event()
    wait_results = []
    thread = threading.Thread(target=lambda: wait_results.append(start_event.wait()))
    thread.start()
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # now the other thread runs only during a call that releases the GIL
    try:
        start_event.set()
        has_thread_run = any(run_network() or wait_results for _ in range(20_000))
    finally:
        sys.setswitchinterval(switch_interval)
        thread.join()
    assert has_thread_run


def test_starter_matches_reference():
    model_paths = networks.get_model_paths(networks.STARTER_DIRECTORY)
    engine = networks.open_policy(model_paths, backend="cpu", modes=[0, 1])
    networks.assert_matches_reference(engine, model_paths, modes=[0, 1], atol=1e-5)


@pytest.mark.parametrize("model_name", ["pair_general", "pair_dance_102"])
def test_trained_model_matches_reference(model_name):
    model_paths = networks.get_model_paths(networks.get_shared_data_path(f"policies/{model_name}"))
    engine = networks.open_policy(model_paths, backend="cpu")
    networks.assert_matches_reference(engine, model_paths, atol=1e-5)


def test_mjlab_policy_runs_as_decoder_without_token():
    (path,) = networks.get_shared_data_path("policies/mjlab_velocity_stock").glob("*.onnx")
    engine = loader.open_policy(None, path, token_slice=slice(0, 0), modes=[], backend="cpu")
    engine.decoder_input[:] = 0.1
    engine.decode()
    np.testing.assert_allclose(engine.action, networks.load_reference(path)(engine.decoder_input), atol=1e-5)


def test_auto_falls_back_to_cpu_and_reports_reasons(model_paths, no_gpu_libraries):
    description = networks.open_policy(model_paths).description
    assert networks.parse_optimisations(description) == {"pruned", "int16"}
    for reason in ("Triton is not installed", "TensorRT is not installed", "no CUDA provider"):
        assert description.count(reason) == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"backend": "tensorrt"}, "pip install 'tensorrt"),
        ({"decoder_backend": "tensorrt"}, "pip install 'tensorrt"),
        ({"backend": "cuda"}, "pip install onnxruntime-gpu"),
        ({"backend": "gpu"}, "auto, tensorrt, triton, cuda, cpu, onnxruntime"),
        ({"token_slice": slice(0, 32)}, "token of 64 values.*expects 32"),
        ({"modes": [0, 7]}, r"encoder\.onnx.*cannot run this graph"),
    ],
)
def test_unsatisfiable_options_are_rejected_with_hint(
    model_paths, no_gpu_libraries, options, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        networks.open_policy(model_paths, **options)


def test_planner_is_rejected_as_decoder(tmp_path):
    with pytest.raises(InputError, match=r"planner\.onnx.*one float32 input.*`mode` \(int64\)"):
        networks.open_policy((None, networks.write_planner(tmp_path / "planner.onnx")))


def test_unknown_operator_raises_input_error(tmp_path):
    path = networks.write_graph("g (float[1] a) => (float[1] b) { b = UnknownOp(a) }", tmp_path / "g.onnx")
    with pytest.raises(InputError, match=r"g\.onnx.*UnknownOp"):
        loader.open_graph(path, backend="cpu")


def test_graph_buffers_have_declared_shapes_and_dtypes(tmp_path):
    path = networks.write_planner(tmp_path / "planner.onnx")
    engine = loader.open_graph(path, backend="cpu", probes=networks.PLANNER_PROBES)
    assert not any(buffer.any() for buffer in (engine.inputs | engine.outputs).values())
    engine.inputs["context"][:] = 1
    engine.inputs["mode"][:] = 2
    engine.run()
    np.testing.assert_array_equal(engine.outputs["qpos"], np.tile([3.5, 4.5, 5.5], (1, 4, 1)))
    assert engine.outputs["frames"].dtype == np.int32
    assert engine.outputs["frames"] == [38]
