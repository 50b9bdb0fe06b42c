"""The Triton backend. Tests that use `triton_gpu` run in Triton's interpreter, and on a GPU if there is one."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from inference import networks
from inference.networks import MODES, TOKEN_SLICE, assert_matches_reference, load_reference
from inference.simulated_triton import SimulatedCublas

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference.backends import cuda, gpu_comparison, loader, registry
from sonic_ros.inference.backends.triton import baseline, program
from sonic_ros.inference.engine import FusedPolicyEngine

# No width is a multiple of the column alignment or of a block's row count.
TINY_LAYOUT = replace(networks.SMALL_LAYOUT, encoder_widths=(11,), decoder_widths=(21,))


@pytest.fixture
def model_paths(tmp_path):
    return tuple(
        networks.save_model(networks.build_small_model(role, layout=TINY_LAYOUT), tmp_path / f"{role}.onnx")
        for role in networks.ROLES
    )


def open_policy(model_paths, **options):
    return networks.open_policy(model_paths, **{"backend": "triton", **options})


def open_decoder(model_paths, **options):
    return open_policy((None, model_paths[1]), **options)


def open_batch(model_paths, batch_size):
    return loader.open_batch_policy(*model_paths, token_slice=TOKEN_SLICE, modes=MODES, batch_size=batch_size)


def write_random_inputs(engine, modes, seed=0):
    rng = np.random.default_rng(seed)
    for buffer in (engine.encoder_input, engine.decoder_input):
        buffer[:] = rng.standard_normal(buffer.shape, np.float32)
    engine.encoder_input[..., 0] = modes


@pytest.mark.parametrize("token_slice", [slice(0, 64), slice(101, 165)])
def test_policy_matches_reference_in_every_mode(triton_gpu, model_paths, token_slice):
    engine = open_policy(model_paths, token_slice=token_slice)
    assert isinstance(engine, FusedPolicyEngine)
    assert engine.description.count("Triton") == 2
    assert "without CUDA graphs" not in engine.description
    assert not any(buffer.any() for buffer in (engine.encoder_input, engine.decoder_input, engine.action))
    gc.collect()
    assert_matches_reference(engine, model_paths, token_slice=token_slice, atol=1e-5)


def test_modified_token_is_decoded(triton_gpu, model_paths):
    engine = open_policy(model_paths, modes=[0])
    engine.encode()
    engine.token[:] = 0.5
    engine.decode()
    assert (engine.token == 0.5).all()
    np.testing.assert_allclose(engine.action, load_reference(model_paths[1])(engine.decoder_input), atol=1e-5)


def test_extreme_inputs_saturate_or_propagate(triton_gpu, model_paths):
    engine = open_policy(model_paths, modes=[0])
    write_random_inputs(engine, 0)
    engine.encoder_input *= 1e4
    expected_token = load_reference(model_paths[0])(engine.encoder_input)
    engine.encoder_input[-1] = np.nan  # mode 0 does not read this column
    engine.encode()
    np.testing.assert_array_equal(engine.token, expected_token)
    assert np.isfinite(engine.action).all()
    engine.encoder_input[4] = np.nan
    engine.encode()
    assert np.isnan(engine.action).all()
    engine.encoder_input[4] = 0
    engine.encode()
    assert np.isfinite(engine.action).all()


@pytest.mark.parametrize("backends", [("triton", "cpu"), ("cpu", "triton")])
def test_encoder_and_decoder_use_different_backends(triton_gpu, model_paths, backends):
    engine = open_policy(model_paths, modes=[1], backend=backends[0], decoder_backend=backends[1])
    assert ["Triton" in part for part in engine.description.split("; ")] == [
        name == "triton" for name in backends
    ]
    assert_matches_reference(engine, model_paths, modes=[1], tick_count=2)


def test_decoder_that_reorders_token_is_not_fused(triton_gpu, model_paths):
    decoder = networks.build_small_model("decoder", layout=TINY_LAYOUT)
    next(node for node in decoder.graph.node if node.op_type == "Concat").input.reverse()
    networks.save_model(decoder, model_paths[1])
    token_slice = slice(32, 96)  # spans both operands of that Concat
    engine = open_policy(model_paths, modes=[0], token_slice=token_slice)
    assert not isinstance(engine, FusedPolicyEngine)
    assert_matches_reference(engine, model_paths, modes=[0], token_slice=token_slice, tick_count=2)


def test_fp16_error_is_small_but_nonzero(triton_gpu, model_paths):
    engine = open_decoder(model_paths, fp16=True)
    engine.decoder_input[:] = 1
    engine.decode()
    assert "fp16" in engine.description
    assert 1e-5 < np.abs(engine.action - load_reference(model_paths[1])(engine.decoder_input)).max() < 0.01


def test_batch_matches_reference_with_equal_and_mixed_modes(triton_gpu, model_paths):
    engine = open_batch(model_paths, 3)
    run_encoder, run_decoder = map(load_reference, model_paths)
    for seed, modes in enumerate([[1, 1, 1], [2, 0, 2]]):
        write_random_inputs(engine, modes, seed)
        engine.run()
        np.testing.assert_array_equal(engine.token, list(map(run_encoder, engine.encoder_input)))
        np.testing.assert_allclose(engine.action, list(map(run_decoder, engine.decoder_input)), atol=1e-5)
    engine.encoder_input[1, 0] = 3
    with pytest.raises(ValueError, match="mode 3"):
        engine.run()


@pytest.mark.parametrize("batch_size", [0, loader.MAX_BATCH_SIZE + 1])
def test_invalid_batch_size_is_rejected(model_paths, batch_size):
    with pytest.raises(InputError, match=f"batch_size is {batch_size}; expected 1 to"):
        open_batch(model_paths, batch_size)


def test_unsupported_graph_raises_only_for_explicit_backend(triton_gpu, hidden_tensorrt, tmp_path):
    path = networks.write_graph("g (float[1, 2] a) => (float[1, 2] b) { b = Sin(a) }", tmp_path / "g.onnx")
    reason = "g.onnx is not supported: it uses the operator Sin"
    with pytest.raises(InputError, match=reason):
        open_policy((None, path))
    assert f"not `triton` ({reason}" in open_policy((None, path), backend="auto").description


def test_auto_uses_gpu_without_tensorrt(triton_gpu, model_paths, hidden_tensorrt):
    description = open_decoder(model_paths, backend="auto").description
    assert description.startswith("decoder: Triton")
    assert "TensorRT is not installed" in description


def test_tick_is_one_launch_and_memory_is_freed(simulated_driver, model_paths):
    engine = open_policy(model_paths, modes=[0])
    runtime = simulated_driver.runtime
    runtime.call_counts.clear()
    assert_matches_reference(engine, model_paths, modes=[0], tick_count=2)
    assert runtime.call_counts == {"cudaGraphLaunch": 2, "cudaStreamSynchronize": 2}
    assert not any(
        can_overlap or spec.constants["OVERLAP"] for spec, can_overlap in simulated_driver.launches
    )
    del engine
    gc.collect()
    assert runtime.allocations == {"Host": {}, "Device": {}}
    assert not (runtime.streams or runtime.graphs or simulated_driver.modules)


def test_layers_overlap_from_compute_capability_9(simulated_driver, model_paths):
    simulated_driver.runtime.properties |= {"major": 9, "minor": 0}
    open_decoder(model_paths)
    launches = {
        (spec.name, spec.constants["OVERLAP"], overlap) for spec, overlap in simulated_driver.launches
    }
    assert launches == {("gather_kernel", True, False), ("dense_kernel", True, True)}


def test_incorrect_output_fails_self_check(simulated_driver, hidden_tensorrt, model_paths, monkeypatch):
    upload_layers = program.upload_layers

    def upload_incorrect_layers(device, perceptron, fp16):
        *layers, last_layer = perceptron.layers
        layers.append(last_layer._replace(biases=last_layer.biases + 0.004))
        return upload_layers(device, replace(perceptron, layers=layers), fp16=fp16)

    monkeypatch.setattr(program, "upload_layers", upload_incorrect_layers)
    with pytest.raises(CheckError, match=r"Triton .* differs .* by 0\.004"):
        open_decoder(model_paths)
    description = open_decoder(model_paths, backend="auto").description
    assert description.startswith("decoder: ONNX Runtime on the CPU")
    assert "by 0.004" in description


def test_misplaced_token_fails_fused_check(simulated_driver, model_paths, monkeypatch):
    monkeypatch.setattr(program, "find_token_column", lambda *_: 1)
    with pytest.raises(CheckError, match="fused encoder and decoder differs"):
        open_policy(model_paths, modes=[0])


def test_auto_prefers_tensorrt_only_while_it_passes(simulated_trt, simulated_driver, model_paths):
    assert open_decoder(model_paths, backend="auto").description.startswith("decoder: TensorRT")
    simulated_trt.output_error = 0.004
    assert open_decoder(model_paths, backend="auto").description.startswith("decoder: Triton")


def test_planner_uses_another_backend_and_reports_it(simulated_driver, tmp_path):
    path = networks.write_planner(tmp_path / "planner.onnx")
    description = loader.open_graph(path, backend="triton", probes=networks.PLANNER_PROBES).description
    assert description.startswith("TensorRT")
    assert "not `triton` (it runs only encoders and decoders)" in description
    with pytest.raises(InputError, match="cannot run a planner; expected one of: auto, tensorrt"):
        registry.validate_planner_backend("triton")


def test_old_gpu_is_reported(simulated_driver, model_paths):
    simulated_driver.runtime.properties |= {"major": 7, "minor": 2}
    with pytest.raises(InputError, match=r"compute capability 7\.2.*8\.0 or later"):
        open_decoder(model_paths)


def test_old_driver_is_reported(simulated_driver, model_paths):
    simulated_driver.load_status = simulated_driver.CUresult.CUDA_ERROR_INVALID_IMAGE
    with pytest.raises(CheckError, match=r"CUDA_ERROR_INVALID_IMAGE.*TRITON_PTXAS_PATH"):
        open_decoder(model_paths)


def describe_comparison(model_paths, modes=MODES):
    return gpu_comparison.describe_gpu_comparison(*model_paths, token_slice=TOKEN_SLICE, modes=modes)


def test_comparison_is_empty_without_gpu(simulated_driver, model_paths):
    simulated_driver.runtime.device_count = 0
    assert describe_comparison(model_paths) == []


def test_comparison_reports_missing_cublas(simulated_driver, model_paths, monkeypatch):
    def fail_to_load(name):
        raise RuntimeError(name)

    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", fail_to_load)
    monkeypatch.setattr(gpu_comparison, "_time_ticks", lambda *arguments: [1e-3 + arguments[-1]] * 3)
    assert describe_comparison(model_paths, [0])[1:] == [
        "triton, back to back: median 1.000 ms, p99 1.000 ms",
        "triton, at 50 Hz: median 21.000 ms, p99 21.000 ms",
        "tensorrt, back to back: median 1.000 ms, p99 1.000 ms",
        "tensorrt, at 50 Hz: median 21.000 ms, p99 21.000 ms",
        "upstream's structure on cuBLAS: not timed (cuBLAS is not installed)",
    ]


def test_baseline_runs_every_branch_with_two_synchronisations(simulated_driver, model_paths, monkeypatch):
    runtime = simulated_driver.runtime
    monkeypatch.setattr(baseline, "load_cublas", lambda: SimulatedCublas(runtime))
    engine = gpu_comparison.open_baseline_policy(cuda.Device("triton"), *model_paths, TOKEN_SLICE, MODES)
    gc.collect()
    runtime.call_counts.clear()
    assert_matches_reference(engine, model_paths, tick_count=3, atol=1e-5)
    assert runtime.call_counts == {"cudaGraphLaunch": 6, "cudaStreamSynchronize": 6}
    # Two transfers, and two kernels per layer. Each encoder branch also gathers its input.
    assert [len(graph) for graph in runtime.graphs.values()] == [2 + 3 * (1 + 2 * 2)] * 3 + [2 + 2 * 2]


def test_paced_ticks_sleep_and_exclude_warm_up(model_paths, monkeypatch):
    monkeypatch.setattr(gpu_comparison, "TICKS_PER_ROUND", 3)
    engine = networks.open_policy(model_paths, backend="onnxruntime")
    start_time = time.perf_counter()
    (latency,) = gpu_comparison.measure_latencies({"cpu": engine}, [2], round_count=2).values()
    assert time.perf_counter() - start_time >= 2 * 5 * 0.02
    assert len(latency.back_to_back) == len(latency.paced) == 6
    assert engine.encoder_input[0] == 2
    assert engine.action.any()


def test_speedup_is_ratio_of_medians():
    assert "2.50 times as fast" in gpu_comparison.format_durations([1, 2, 9], [5, 5, 50])


def test_comparison_includes_baseline_on_a_gpu(triton_hardware, model_paths):
    try:
        baseline.load_cublas()
    except InputError as error:
        pytest.skip(error.reason)
    engine = gpu_comparison.open_baseline_policy(triton_hardware.device, *model_paths, TOKEN_SLICE, MODES)
    gc.collect()
    assert_matches_reference(engine, model_paths, atol=1e-5)
    lines = describe_comparison(model_paths)
    assert sum(line.startswith("triton, ") and "times as fast" in line for line in lines) == 2


@pytest.mark.parametrize("fixture_name", ["full_size_paths", "full_size_v1_1_paths"])
def test_full_size_model_is_correct_and_deterministic_on_a_gpu(triton_hardware, fixture_name, request):
    model_paths = request.getfixturevalue(fixture_name)
    engine = open_policy(model_paths)
    assert_matches_reference(engine, model_paths, tick_count=30, atol=5e-5)
    batch = open_batch(model_paths, 7)
    write_random_inputs(batch, np.arange(7) % 3)
    batch.run()
    for tick in range(5000):  # a kernel that read its input too early would see the previous tick's
        index = tick % 7
        engine.encoder_input[:] = batch.encoder_input[index]
        engine.decoder_input[:] = batch.decoder_input[index]
        engine.token[:] = np.nan
        engine.encode()
        assert (engine.token == batch.token[index]).all()
        assert (engine.action == batch.action[index]).all()


def test_policy_runs_on_another_thread_on_a_gpu(triton_hardware, model_paths):
    engine = open_policy(model_paths)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(assert_matches_reference, engine, model_paths).result()


def test_idle_policy_and_low_priority_wait_do_not_spin_on_a_gpu(triton_hardware, model_paths):
    engine = open_policy(model_paths)
    engine.encode()
    device = triton_hardware.device
    stream = cuda.Stream(device, is_high_priority=False)
    buffer = cuda.DeviceBuffer(device, device.allocate_pinned_zeros((64 << 20,), np.uint8))
    run_uploads, _ = stream.record_operations([lambda: stream.upload_buffer(buffer)] * 300)
    for wait in (lambda: time.sleep(0.5), run_uploads):
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        wait()
        assert time.process_time() - start_cpu_time < 0.5 * (time.perf_counter() - start_time)
