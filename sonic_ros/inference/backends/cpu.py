"""The CPU backends: the unmodified graph on ONNX Runtime, and the tuned path that falls back to it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference import cache, selfcheck, sessions
from sonic_ros.inference.backends import quantised
from sonic_ros.inference.network import Mode, Network, Role, RunFunction, Runner
from sonic_ros.inference.threads import collect_pool_threads, run_with_pool, select_thread_count
from sonic_ros.inference.transforms.derived import get_folded_graph, get_pruned_graphs
from sonic_ros.inference.transforms.perceptron import Perceptron

# Smaller networks fit in the CPU cache, where fewer bits and more threads are no faster.
DECODER_KERNEL_THRESHOLD_BYTES = 1 << 20
ENCODER_KERNEL_THRESHOLD_BYTES = 8 << 20

logger = logging.getLogger(__name__)


def open_reference_runner(network: Network) -> Runner:
    """Load and warm up the unmodified graph. It is the self-check's reference, so it is not checked.

    Raises:
        InputError: ONNX Runtime cannot run the graph.
    """
    thread_count = select_thread_count(network)
    try:
        run_function = _open_run_function(network, thread_count)
        for mode in network.modes:
            for probe in network.probes[:1] or [{}]:
                network.write_inputs(probe, mode)
                run_function()
    except sessions.ERROR_TYPES as error:
        raise InputError(
            f"{network.path}: ONNX Runtime cannot run this graph ({error}). Check that it matches the "
            "model's other files; then download or export it again, or upgrade onnxruntime."
        ) from None
    location = f"{thread_count} CPU threads" if thread_count > 1 else "the CPU"
    return Runner(dict.fromkeys(network.modes, run_function), f"ONNX Runtime on {location}")


def _open_bound_session(path: Path, network: Network) -> RunFunction:
    return sessions.bind_buffers(sessions.open_session(path, is_small=network.is_small), network)


def _open_run_function(network: Network, thread_count: int) -> RunFunction:
    if thread_count == 1:
        return _open_bound_session(network.path, network)
    with collect_pool_threads() as pool_thread_ids:
        session = sessions.open_session(network.path, thread_count=thread_count)
    return partial(run_with_pool, sessions.bind_buffers(session, network), pool_thread_ids)


def open_tuned_runner(network: Network) -> Runner:
    """Load an encoder or a decoder on the integer kernel, or else on a transformed graph.

    Fall back to the unmodified graph if no optimisation applies, or passes the self-check.
    """
    failure = None
    for open_runner in _TUNED_OPENERS.get(network.role, ()):
        try:
            runner = open_runner(network)
            if runner:
                return selfcheck.check_runner(network, runner)
        except CheckError as error:
            logger.warning("%s Falling back to a slower implementation.", error)
            failure = error
    runner = open_reference_runner(network)
    return replace(runner, description=f"{runner.description}, untuned ({failure})") if failure else runner


def _open_pruned_runner(network: Network) -> Runner | None:
    graph_paths = get_pruned_graphs(network)
    if graph_paths is None:
        return None
    return Runner(_open_sessions(network, graph_paths), "ONNX Runtime on the CPU, pruned per mode")


def _open_folded_runner(network: Network) -> Runner | None:
    graph_path = get_folded_graph(network)
    if graph_path is None:
        return None
    return Runner(
        _open_sessions(network, {None: graph_path}), "ONNX Runtime on the CPU, with folded indexing"
    )


def _open_sessions(network: Network, graph_paths: dict[Mode, Path]) -> dict[Mode, RunFunction]:
    with sessions.convert_errors(network.path, "to load the transformed graph"):
        functions_by_path = {path: _open_bound_session(path, network) for path in set(graph_paths.values())}
    return {mode: functions_by_path[path] for mode, path in graph_paths.items()}


def _recognise_perceptron(path: Path, network: Network) -> Perceptron | None:
    """Return the perceptron that a graph computes, or None if the kernel cannot run it on the network's buffers."""
    from sonic_ros.inference.transforms import recognition  # onnx is slow to import

    try:
        perceptron = recognition.recognise_perceptron(path)
    except recognition.UnsupportedGraphError as error:
        logger.debug("%s: the CPU kernel cannot run this graph, since %s.", path, error)
        return None
    (output_buffer,) = network.outputs.values()
    if perceptron.layers[-1].biases.size != output_buffer.size:  # the kernel checks no bounds
        return None
    return perceptron if all(np.isfinite(weights).all() for weights, _ in perceptron.layers) else None


def _open_encoder_kernel(network: Network) -> Runner | None:
    if network.file_size <= ENCODER_KERNEL_THRESHOLD_BYTES:
        return None
    graph_paths = get_pruned_graphs(network)
    if graph_paths is None:
        return None

    def write_arrays(directory: Path) -> None:
        for mode, path in graph_paths.items():
            encoder = _recognise_perceptron(path, network)
            if encoder and encoder.quantiser is not None:
                mode_directory = directory / str(mode)
                mode_directory.mkdir()
                quantised.quantise_perceptron(encoder).save_arrays(mode_directory)
                np.save(mode_directory / "fsq.npy", encoder.quantiser)

    key = (network.digest, network.modes, quantised.FORMAT_VERSION)
    directory = cache.get_or_build_entry("int24", key, write_arrays)
    perceptrons = {mode: quantised.load_perceptron(directory / str(mode)) for mode in graph_paths}
    if not any(perceptrons.values()):
        return None
    from sonic_ros.inference.backends.kernel_functions import EncoderFunction  # numba is slow to import

    run_functions = _open_sessions(network, graph_paths)
    description = ""
    for mode, perceptron in perceptrons.items():
        if perceptron:
            fsq = np.load(directory / str(mode) / "fsq.npy")
            run_functions[mode]()  # warms up the fallback, which the self-check may never reach
            function = EncoderFunction(perceptron, network, fsq, run_functions[mode])
            run_functions[mode] = function
            description = f"the int24 kernel {function.description}, pruned per mode"
    return Runner(run_functions, description)


def _open_decoder_kernel(network: Network) -> Runner | None:
    if network.file_size <= DECODER_KERNEL_THRESHOLD_BYTES:
        return None
    (input_buffer,) = network.inputs.values()
    if not all(0 <= index < input_buffer.size for pair in network.history_columns for index in pair):
        raise ValueError(f"history_columns has an index outside the input of {input_buffer.size} values.")
    history_indices = [index for index, _ in network.history_columns]

    def write_arrays(directory: Path) -> None:
        decoder = _recognise_perceptron(network.path, network)
        if decoder and decoder.quantiser is None:
            quantised.quantise_perceptron(decoder, history_indices).save_arrays(directory)

    key = (network.digest, history_indices, quantised.FORMAT_VERSION)
    perceptron = quantised.load_perceptron(cache.get_or_build_entry("int16", key, write_arrays))
    if perceptron is None:
        return None
    from sonic_ros.inference.backends.kernel_functions import DecoderFunction  # numba is slow to import

    function = DecoderFunction(perceptron, network)
    return Runner({None: function}, f"the int16 kernel {function.description}")


# In the order in which they are tried.
_TUNED_OPENERS: dict[Role, tuple[Callable[[Network], Runner | None], ...]] = {
    "encoder": (_open_encoder_kernel, _open_pruned_runner),
    "decoder": (_open_decoder_kernel, _open_folded_runner),
}
