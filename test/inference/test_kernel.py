"""The CPU kernel's precision, its exact tokens, its precomputed history and its helper thread."""

import gc
import os
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from inference import networks
from inference.networks import SMALL_LAYOUT, build_small_model, save_model
from onnx import numpy_helper

from sonic_ros import Controller
from sonic_ros.errors import InputError
from sonic_ros.inference import generate, selfcheck, threads
from sonic_ros.inference.backends import cpu, helper_thread, kernel, kernel_functions
from sonic_ros.policy import model
from support.robots import create_standing_state

pytestmark = pytest.mark.usefixtures("kernel_for_small_networks")
LAYOUT = replace(SMALL_LAYOUT, decoder_widths=(640, 512, 130))


@pytest.fixture
def kernel_for_small_networks(monkeypatch):
    monkeypatch.setattr(cpu, "ENCODER_KERNEL_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(kernel_functions, "MIN_HELPER_WEIGHT_COUNT", 0)
    monkeypatch.delenv(threads.THREAD_LIMIT_VARIABLE, raising=False)


@pytest.fixture
def two_cores():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")


@pytest.fixture
def decoder_path(tmp_path):
    return save_model(build_small_model("decoder", layout=LAYOUT), tmp_path / "decoder.onnx")


def open_decoder(path):
    engine = networks.open_policy((None, path), backend="cpu")
    assert networks.parse_optimisations(engine.description) == {"int16"}
    return engine


def open_encoder(path):
    engine = networks.open_policy((path, None), backend="cpu")
    assert "the int24 kernel" in engine.description
    return engine


def compute_action(engine, decoder_input):
    engine.decoder_input[:] = decoder_input
    engine.decode()
    return engine.action.copy()


def list_helper_threads():
    return {thread for thread in threading.enumerate() if thread.name == helper_thread.THREAD_NAME}


@pytest.mark.parametrize("is_heavy_tailed", [False, True])
def test_action_error_is_bounded_at_every_input_size(tmp_path, is_heavy_tailed):
    decoder = build_small_model("decoder", layout=LAYOUT, is_heavy_tailed=is_heavy_tailed)
    path = save_model(decoder, tmp_path / "decoder.onnx")
    engine = open_decoder(path)
    run_reference = networks.load_reference(path)
    rng = np.random.default_rng(1)
    for scale in np.geomspace(0.1, 30, 200):
        action = compute_action(engine, scale * rng.standard_normal(generate.DECODER_INPUT_SIZE))
        np.testing.assert_allclose(action, run_reference(engine.decoder_input), rtol=0, atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_input_affects_only_its_own_action(decoder_path, value):
    engine = open_decoder(decoder_path)
    expected_action = compute_action(engine, 1)
    engine.decoder_input[100] = value
    engine.decode()
    assert not np.isfinite(engine.action).any()
    np.testing.assert_array_equal(compute_action(engine, 1), expected_action)


@pytest.mark.parametrize("is_heavy_tailed", [False, True])
def test_tokens_are_identical_on_both_sides_of_rounding_boundaries(tmp_path, is_heavy_tailed):
    path = save_model(
        build_small_model("encoder", is_heavy_tailed=is_heavy_tailed), tmp_path / "encoder.onnx"
    )
    engine = open_encoder(path)
    run_reference = networks.load_reference(path)
    rng = np.random.default_rng(2)
    for mode in networks.MODES * 4:
        ends = rng.standard_normal((2, engine.encoder_input.size), np.float32)
        ends[:, 0] = mode
        first_token = run_reference(ends[0])
        for _ in range(30):  # bisects until the ends are adjacent floats with different tokens
            engine.encoder_input[:] = ends.mean(axis=0)
            engine.encode()
            expected_token = run_reference(engine.encoder_input)
            np.testing.assert_array_equal(engine.token, expected_token)
            ends[int((expected_token != first_token).any())] = engine.encoder_input


def test_encoder_rarely_falls_back_and_does_so_for_nan(model_paths, monkeypatch):
    engine = open_encoder(model_paths[0])
    fallback_calls = []
    monkeypatch.setattr(engine.encoder_functions[0], "_fallback_function", lambda: fallback_calls.append(1))
    rng = np.random.default_rng(3)
    for _ in range(500):
        engine.encoder_input[1:] = rng.standard_normal(engine.encoder_input.size - 1)
        engine.encode()
    assert len(fallback_calls) < 25
    fallback_calls.clear()
    engine.encoder_input[10] = np.nan
    engine.encode()
    assert fallback_calls


def test_encoder_stays_pruned_when_kernel_fails_self_check(model_paths, monkeypatch, caplog):
    monkeypatch.setattr(kernel_functions.EncoderFunction, "__call__", lambda _: None)
    engine = networks.open_policy((model_paths[0], None), backend="cpu")
    assert engine.description.startswith("encoder: ONNX Runtime on the CPU, pruned per mode")
    assert "the int24 kernel" in caplog.text


def test_decoder_runs_unmodified_when_kernel_fails_self_check(decoder_path, monkeypatch):
    monkeypatch.setattr(kernel_functions, "MAX_ACTION_SIGMA", np.inf)  # never reads the residuals
    monkeypatch.setattr(selfcheck, "HARD_MOTION_SCALE", 100.0)
    description = networks.open_policy((None, decoder_path), backend="cpu").description
    assert description.startswith("decoder: ONNX Runtime on the CPU, untuned")


def test_non_finite_weights_disable_kernel(tmp_path):
    decoder = build_small_model("decoder")
    tensor = next(tensor for tensor in reversed(decoder.graph.initializer) if len(tensor.dims) == 2)
    weights = numpy_helper.to_array(tensor).copy()
    weights[0, 0] = np.inf
    tensor.raw_data = weights.tobytes()
    engine = networks.open_policy((None, save_model(decoder, tmp_path / "decoder.onnx")), backend="cpu")
    assert engine.description == "decoder: ONNX Runtime on the CPU"


def test_idle_hook_precomputes_history_without_changing_commands(tmp_path, monkeypatch):
    monkeypatch.setitem(generate.LAYOUTS, "sonic", LAYOUT)
    model.generate_model("random", "sonic", tmp_path / "model")
    controller, idle_controller = (Controller.load(tmp_path / "model", backend="cpu") for _ in range(2))
    decoder_function = idle_controller.engine.decoder_function
    signals = decoder_function._workspace.signals
    rng = np.random.default_rng(4)
    skipped_block_counts = []
    for tick in range(15):
        state = create_standing_state(dq=rng.normal(0, 2, 29), gyro=rng.normal(0, 0.3, 3))
        if tick == 12:  # invalidates the precomputed sums
            controller.builder.observation_writer.reset()
            idle_controller.builder.observation_writer.reset()
        expected_sequence = signals[kernel.SEQUENCE_INDEX] + len(decoder_function._perceptron.blocks)
        np.testing.assert_array_equal(idle_controller.step(state).q, controller.step(state).q)
        skipped_block_counts.append(expected_sequence - signals[kernel.SEQUENCE_INDEX])
        idle_controller.bus.call_hooks("on_idle")
    assert skipped_block_counts == [0, *[1] * 11, 0, 1, 1]
    engine = idle_controller.engine
    run_reference = networks.load_reference(tmp_path / "model" / model.DECODER_FILENAME)
    np.testing.assert_allclose(engine.action, run_reference(engine.decoder_input), rtol=0, atol=1e-3)


def test_helper_thread_does_not_change_actions(decoder_path, two_cores, monkeypatch):
    engine = open_decoder(decoder_path)
    monkeypatch.setenv(threads.THREAD_LIMIT_VARIABLE, "1")
    helper_threads = list_helper_threads()
    one_thread_engine = open_decoder(decoder_path)
    assert list_helper_threads() <= helper_threads
    rng = np.random.default_rng(5)
    for scale in (1, 10) * 1000:
        decoder_input = scale * rng.standard_normal(generate.DECODER_INPUT_SIZE)
        assert (
            compute_action(engine, decoder_input) == compute_action(one_thread_engine, decoder_input)
        ).all()
    assert engine.decoder_function._workspace.helper_values.any()


def test_caller_finishes_alone_when_helper_never_runs(decoder_path, two_cores, monkeypatch):
    expected_action = compute_action(open_decoder(decoder_path), 1)
    monkeypatch.setattr(helper_thread, "_serve_jobs", lambda *_: None)
    np.testing.assert_array_equal(compute_action(open_decoder(decoder_path), 1), expected_action)


def test_helper_thread_sleeps_between_runs_and_ends_with_its_engine(decoder_path, two_cores):
    other_threads = list_helper_threads()
    engine = open_decoder(decoder_path)
    (thread,) = list_helper_threads() - other_threads
    engine.decode()
    clock_id = time.pthread_getcpuclockid(thread.ident)
    start_cpu_time = time.clock_gettime(clock_id)
    time.sleep(0.2)
    assert time.clock_gettime(clock_id) - start_cpu_time < 0.02
    del engine
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_invalid_thread_limit_is_rejected(value, monkeypatch):
    monkeypatch.setenv(threads.THREAD_LIMIT_VARIABLE, value)
    with pytest.raises(InputError, match=f"SONIC_CPU_THREADS is '{value}'"):
        threads.get_thread_limit()
