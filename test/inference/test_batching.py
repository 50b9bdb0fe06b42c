"""Batched networks, and the scheduler that feeds them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from inference import networks
from inference.networks import MODES, TOKEN_SLICE, load_reference

from sonic_ros.errors import CheckError
from sonic_ros.inference import batching, batching_graph
from sonic_ros.inference.backends import loader
from sonic_ros.inference.batching_scheduler import run_batched_jobs


def open_networks(model_paths, backend="cpu", batch_size=16):
    return batching.open_batch_networks(
        *model_paths, token_slice=TOKEN_SLICE, modes=MODES, backend=backend, batch_size=batch_size
    )


def assert_matches_reference(batch_networks, model_paths, sample_count):
    run_encoder, run_decoder = map(load_reference, model_paths)
    rng = np.random.default_rng(1)
    encoder_inputs = rng.standard_normal((sample_count, batch_networks.encoder_input_size), np.float32)
    decoder_inputs = rng.standard_normal((sample_count, batch_networks.decoder_input_size), np.float32)
    for mode in MODES:
        encoder_inputs[:, 0] = mode
        tokens = batch_networks.encoder_functions[mode](encoder_inputs)
        np.testing.assert_array_equal(tokens, list(map(run_encoder, encoder_inputs)))
    actions = batch_networks.decoder_function(decoder_inputs)
    np.testing.assert_allclose(actions, list(map(run_decoder, decoder_inputs)), atol=1e-5)


def test_cpu_batch_matches_unmodified_graphs(model_paths):
    batch_networks = open_networks(model_paths)
    assert batch_networks.description.count("batched") == 2
    assert_matches_reference(batch_networks, model_paths, 7)


def test_auto_batches_on_gpu(triton_gpu, tmp_path):
    layout = replace(networks.SMALL_LAYOUT, encoder_widths=(11,), decoder_widths=(21,))
    model_paths = [
        networks.save_model(networks.build_small_model(role, layout=layout), tmp_path / f"{role}.onnx")
        for role in networks.ROLES
    ]
    batch_networks = open_networks(model_paths, "auto", batch_size=2)
    assert "ONNX Runtime" not in batch_networks.description
    assert_matches_reference(batch_networks, model_paths, 2)


def test_self_check_rejects_wrong_graph(model_paths, monkeypatch):
    recognise_perceptron = batching_graph.recognise_perceptron

    def reverse_inputs(path):
        perceptron = recognise_perceptron(path)
        return replace(perceptron, input_indices=perceptron.input_indices[::-1])

    monkeypatch.setattr(batching_graph, "recognise_perceptron", reverse_inputs)
    with pytest.raises(CheckError, match="differs from ONNX Runtime"):
        open_networks(model_paths)


def test_self_check_rejects_dependence_on_other_samples(model_paths):
    buffers = loader.allocate_matching_buffers(*model_paths, TOKEN_SLICE, np.zeros)
    decoder = loader.create_network(model_paths[1], "decoder", buffers.decoder_input, buffers.action)
    with pytest.raises(CheckError, match="depends on the other samples"):
        batching.check_batch_independence(decoder, {None: lambda x: x + 1e-6 * len(x)}, 8)


def create_arithmetic_networks(batch_sizes):
    """The token is the encoder's second input plus 100 times its mode. The action is twice the token."""

    def decode(inputs):
        batch_sizes.append(len(inputs))
        return np.repeat(2 * inputs, 29, axis=1)

    return batching.BatchNetworks(
        encoder_functions={0: lambda inputs: inputs[:, 1:], 1: lambda inputs: inputs[:, 1:] + 100},
        decoder_function=decode,
        encoder_input_size=2,
        decoder_input_size=1,
        token_slice=slice(0, 1),
        description="",
    )


def test_scheduler_refills_batch_and_routes_outputs():
    def run_job(mode, tick_count, engine, clock):
        value = 1
        for _ in range(tick_count):
            engine.encoder_input[:] = mode, value
            engine.encode()
            engine.decode()
            value = engine.action[0]
        return value

    batch_sizes = []
    jobs = [partial(run_job, *arguments) for arguments in ((0, 4), (1, 1), (1, 2), (0, 0))]
    assert list(run_batched_jobs(jobs, create_arithmetic_networks(batch_sizes), 2)) == [202, 604, 1, 16]
    assert batch_sizes == [2, 2, 2, 1]


def test_exception_in_job_unwinds_other_jobs():
    unwound_modes = []

    def run_job(mode, engine, clock):
        try:
            engine.encoder_input[0] = mode
            engine.encode()
        finally:
            unwound_modes.append(mode)

    with pytest.raises(ValueError, match="mode 7"):
        list(run_batched_jobs([partial(run_job, 0), partial(run_job, 7)], create_arithmetic_networks([]), 2))
    assert unwound_modes == [7, 0]
