"""The TensorRT backend. Tests that use `any_gpu` run on the fakes, and on a real GPU if there is one."""

import gc
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from inference import networks
from inference.networks import assert_matches_reference, list_cache_entries, load_reference

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference.backends import cuda, loader, tensorrt_builder


def open_policy(model_paths, **options):
    return networks.open_policy(model_paths, **{"backend": "tensorrt", **options})


def open_decoder(model_paths, **options):
    return open_policy((None, model_paths[1]), **options)


def open_planner(directory, backend="tensorrt"):
    path = networks.write_planner(directory / "planner.onnx")
    return loader.open_graph(path, backend=backend, probes=networks.PLANNER_PROBES)


def test_stream_copies_pinned_buffers_in_cuda_graph(any_gpu):
    device = cuda.Device("tensorrt")
    host_array = device.allocate_pinned_zeros((8,), np.int64)
    stream = cuda.Stream(device, is_high_priority=True)
    full_buffer = cuda.DeviceBuffer(device, host_array)
    slice_buffer = cuda.DeviceBuffer(device, host_array[2:5])
    stream.record_operations([lambda: stream.upload_buffer(full_buffer)])
    operations = [
        lambda: stream.upload_buffer(slice_buffer),
        lambda: stream.copy_subarray(full_buffer, slice_buffer),
        lambda: stream.download_buffer(full_buffer),
    ]
    run_operations, is_captured = stream.record_operations(operations)
    host_array[:] = 7
    run_operations()
    assert is_captured
    assert host_array.tolist() == [0, 0, 7, 7, 7, 0, 0, 0]


@pytest.mark.parametrize("token_slice", [slice(0, 64), slice(101, 165)])
def test_policy_matches_reference_in_every_mode(any_gpu, model_paths, token_slice):
    engine = open_policy(model_paths, token_slice=token_slice)
    assert engine.description.count("TensorRT") == 2
    assert "without CUDA graphs" not in engine.description
    assert not any(buffer.any() for buffer in (engine.encoder_input, engine.decoder_input, engine.action))
    assert_matches_reference(engine, model_paths, token_slice=token_slice, max_off_by_one=1)


def test_external_token_is_decoded_unchanged(any_gpu, model_paths):
    engine = open_policy(model_paths)
    engine.encode()
    engine.decode()
    engine.token[:] = 0.5
    engine.decode()
    assert (engine.token == 0.5).all()
    np.testing.assert_allclose(engine.action, load_reference(model_paths[1])(engine.decoder_input), atol=1e-3)


@pytest.mark.parametrize("backends", [("tensorrt", "cpu"), ("cpu", "tensorrt")])
def test_encoder_and_decoder_use_different_backends(any_gpu, model_paths, backends):
    engine = open_policy(model_paths, backend=backends[0], decoder_backend=backends[1])
    uses_tensorrt = ["TensorRT" in part for part in engine.description.split("; ")]
    assert uses_tensorrt == [backend == "tensorrt" for backend in backends]
    assert_matches_reference(engine, model_paths, max_off_by_one=1)


def test_encoder_without_decoder_computes_token_immediately(any_gpu, model_paths):
    engine = open_policy((model_paths[0], None))
    engine.encoder_input[:] = 1
    engine.encode()
    np.testing.assert_array_equal(engine.token, load_reference(model_paths[0])(engine.encoder_input))


def test_fp16_error_is_small_but_nonzero(any_gpu, model_paths):
    engine = open_policy(model_paths, fp16=True)
    assert_matches_reference(engine, model_paths, atol=0.02, max_off_by_one=3)
    assert np.abs(engine.action - load_reference(model_paths[1])(engine.decoder_input)).max() > 1e-5


def test_planner_runs_concurrently_with_policy(any_gpu, model_paths, tmp_path):
    planner = open_planner(tmp_path)
    policy = open_policy(model_paths)
    planner.inputs["context"][:] = 1
    planner.inputs["mode"][:] = 2
    with ThreadPoolExecutor(1) as executor:
        planner_future = executor.submit(planner.run)
        assert_matches_reference(policy, model_paths, max_off_by_one=1)
        planner_future.result()
    np.testing.assert_allclose(planner.outputs["qpos"], np.tile([3.5, 4.5, 5.5], (1, 4, 1)))
    assert planner.outputs["frames"] == [38]


def test_tick_is_one_launch_and_one_synchronisation(simulated_trt, model_paths):
    engine = open_policy(model_paths)
    simulated_trt.cuda.call_counts.clear()
    assert_matches_reference(engine, model_paths, tick_count=3)
    assert simulated_trt.cuda.call_counts == {"cudaGraphLaunch": 3, "cudaStreamSynchronize": 3}


def test_unlisted_mode_is_rejected_without_cuda_calls(simulated_trt, model_paths):
    engine = open_policy(model_paths)
    simulated_trt.cuda.call_counts.clear()
    engine.encoder_input[0] = 3
    with pytest.raises(ValueError, match="mode 3"):
        engine.encode()
    assert not simulated_trt.cuda.call_counts


def test_policy_stream_has_higher_priority_than_planner(simulated_trt, model_paths, tmp_path):
    engines = [open_policy(model_paths), open_planner(tmp_path)]
    assert [stream.priority for stream in simulated_trt.cuda.streams.values()] == [-5, 0]
    del engines  # they own the streams


def test_builds_disable_tf32_and_auxiliary_streams(simulated_trt, model_paths, tmp_path):
    open_policy(model_paths)
    open_planner(tmp_path)
    settings = [(config.cleared_flags, config.max_aux_streams) for config in simulated_trt.build_configs]
    assert settings == [([simulated_trt.BuilderFlag.TF32], 0)] * 5


@pytest.mark.parametrize(
    ("version", "fp16", "is_planner_strongly_typed"),
    [("10.7.0", False, False), ("10.7.0", True, True), ("11.4.0", False, True)],
)
def test_only_fp32_planner_on_version_10_is_weakly_typed(
    simulated_trt, model_paths, tmp_path, version, fp16, is_planner_strongly_typed
):
    simulated_trt.__version__ = version
    open_decoder(model_paths, fp16=fp16)
    path = networks.write_planner(tmp_path / "planner.onnx")
    loader.open_graph(path, backend="tensorrt", fp16=fp16, probes=networks.PLANNER_PROBES)
    flag = 1 << int(simulated_trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    assert simulated_trt.network_flags == [flag, flag if is_planner_strongly_typed else 0]


def test_interrupt_cancels_build_and_propagates(simulated_trt, model_paths):
    deadline = time.monotonic() + 30
    pending_signals = [signal.SIGINT]

    def interrupt_once():
        with suppress(KeyboardInterrupt):  # as the bindings do in a callback
            if pending_signals:
                signal.pthread_kill(threading.main_thread().ident, pending_signals.pop())
            time.sleep(0.01)
        return time.monotonic() < deadline

    simulated_trt.on_build_step = interrupt_once
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            open_decoder(model_paths, backend="auto")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert simulated_trt.cancellation_event.wait(30)
    assert not list_cache_entries("tensorrt")


def test_logger_shows_warnings(simulated_trt):
    assert tensorrt_builder._get_logger(simulated_trt).min_severity == simulated_trt.Logger.WARNING


def test_planner_sleeps_until_its_stream_is_idle(simulated_trt, tmp_path, monkeypatch):
    planner = open_planner(tmp_path)
    runtime = simulated_trt.cuda
    runtime.call_counts.clear()
    runtime.busy_query_count = 3
    synchronisation_counts = []  # at each sleep
    fake_time = SimpleNamespace(
        sleep=lambda _: synchronisation_counts.append(runtime.call_counts["cudaStreamSynchronize"])
    )
    monkeypatch.setattr(cuda, "time", fake_time)
    planner.run()
    assert synchronisation_counts == [0, 0, 0]
    assert planner.outputs["frames"] == [36]


def test_memory_is_freed_with_last_reference(simulated_trt, model_paths):
    engine = open_policy(model_paths)
    gc.collect()
    assert_matches_reference(engine, model_paths)
    token = engine.token
    del engine
    gc.collect()
    runtime = simulated_trt.cuda
    assert len(runtime.allocations["Host"]) == 1
    del token
    assert runtime.allocations == {"Host": {}, "Device": {}}
    assert not runtime.streams
    assert not runtime.graphs


def test_engine_runs_without_cuda_graphs_if_capture_fails(simulated_trt, model_paths):
    simulated_trt.failing_stage = "capture"
    engine = open_policy(model_paths)
    assert engine.description.count("without CUDA graphs") == 3
    assert "fused encoder and decoder, without CUDA graphs" in engine.description
    assert_matches_reference(engine, model_paths)


@pytest.mark.parametrize("role", ["encoder", "decoder", "planner"])
def test_incorrect_output_fails_self_check(simulated_trt, model_paths, tmp_path, role):
    simulated_trt.output_error = 0.004
    open_engine = {
        "encoder": lambda: open_policy((model_paths[0], None)),
        "decoder": lambda: open_decoder(model_paths),
        "planner": lambda: open_planner(tmp_path),
    }[role]
    with pytest.raises(CheckError, match=r"TensorRT .* differs .* by 0\.004.*choose backend `cpu`"):
        open_engine()


def test_auto_skips_incorrect_engine_and_reports_its_error(simulated_trt, model_paths):
    assert open_policy(model_paths, backend="auto").description.startswith("encoder: TensorRT")
    simulated_trt.output_error = 0.004  # the cached plans are checked again
    engine = open_policy(model_paths, backend="auto")
    assert "int16" in networks.parse_optimisations(engine.description)
    assert "by 0.004" in engine.description
    assert_matches_reference(engine, model_paths)


def test_missing_token_copy_fails_fused_check(simulated_trt, model_paths, monkeypatch):
    monkeypatch.setattr(cuda.Stream, "copy_subarray", lambda *_: None)
    with pytest.raises(CheckError, match="fused encoder and decoder differs"):
        open_policy(model_paths)
    engine = open_policy(model_paths, backend="auto")
    assert "not fused" in engine.description
    assert_matches_reference(engine, model_paths)


@pytest.mark.parametrize(
    ("stage", "expected_message"),
    [
        ("initialise", "fails to initialise"),
        ("parse", "UnknownOp"),
        ("build", "could not build"),
        ("run", "could not run"),
    ],
)
def test_tensorrt_failure_raises_only_for_explicit_backend(simulated_trt, tmp_path, stage, expected_message):
    simulated_trt.failing_stage = stage
    with pytest.raises((CheckError, InputError), match=expected_message):
        open_planner(tmp_path)
    assert expected_message in open_planner(tmp_path, backend="auto").description


def test_missing_gpu_is_reported(simulated_trt, model_paths):
    simulated_trt.cuda.device_count = 0
    with pytest.raises(InputError, match="no usable NVIDIA GPU"):
        open_policy(model_paths)


def test_unsupported_tensorrt_version_is_reported(simulated_trt, model_paths):
    simulated_trt.__version__ = "10.1.0"
    with pytest.raises(InputError, match=r"10\.1\.0 is older than 10\.3"):
        open_policy(model_paths)


def test_plan_is_built_once_with_progress_bar(simulated_trt, model_paths, capsys):
    for _ in range(2):
        open_decoder(model_paths)
    assert len(simulated_trt.build_configs) == 1
    assert "Building the TensorRT engine for decoder.onnx" in capsys.readouterr().err


def test_truncated_plan_is_rebuilt_before_deserialization(simulated_trt, model_paths):
    open_decoder(model_paths)
    plan_path = list_cache_entries("tensorrt")[0] / "plan"
    plan_path.write_bytes(plan_path.read_bytes()[:-2])
    open_decoder(model_paths)
    assert len(simulated_trt.build_configs) == 2


@pytest.mark.parametrize(
    "changed_key", ["gpu", "multiProcessorCount", "l2CacheSize", "memoryBusWidth", "version", "precision"]
)
def test_entry_copied_from_another_key_is_rebuilt(simulated_trt, model_paths, changed_key):
    open_decoder(model_paths)
    (first_entry,) = list_cache_entries("tensorrt")
    if changed_key == "gpu":
        simulated_trt.cuda.device_name = b"Another GPU"
    elif changed_key in simulated_trt.cuda.properties:
        simulated_trt.cuda.properties[changed_key] *= 2
    elif changed_key == "version":
        simulated_trt.__version__ += ".1"
    open_decoder(model_paths, fp16=changed_key == "precision")
    (second_entry,) = set(list_cache_entries("tensorrt")) - {first_entry}
    shutil.copytree(first_entry, second_entry, dirs_exist_ok=True)
    open_decoder(model_paths, fp16=changed_key == "precision")
    assert len(simulated_trt.build_configs) == 3
    assert simulated_trt.rejected_plan_count == 0


def test_plan_rejected_by_tensorrt_is_rebuilt(simulated_trt, model_paths):
    open_decoder(model_paths)
    simulated_trt.driver_version += 1
    open_decoder(model_paths)
    assert len(simulated_trt.build_configs) == 2
    assert simulated_trt.rejected_plan_count == 1
