"""Opens a policy's networks for batches of samples, so that one read of the weights serves many episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from sonic_ros.arrays import Tensor
from sonic_ros.errors import CheckError, InputError
from sonic_ros.inference import cache, selfcheck, sessions
from sonic_ros.inference.backends import loader
from sonic_ros.inference.network import Mode, Network, RunFunction, Runner
from sonic_ros.inference.transforms.derived import get_pruned_graphs

BATCH_BACKENDS = ("auto", "triton", "cpu")
_GRAPH_FORMAT_VERSION = 1  # part of the cache key
_INDEPENDENCE_PROBE_COUNT = 13  # a prime, so that it leaves a remainder for any block size of a kernel

BatchFunction = Callable[[Tensor], Tensor]  # from (N, input size) to (N, output size)


@dataclass(frozen=True, kw_only=True)
class BatchNetworks:
    """An encoder and a decoder. A sample's output is bitwise independent of the rest of its batch.

    Attributes:
        encoder_functions: The encoder for each mode. The only key is None if the input has no mode.
        decoder_function: The decoder.
        encoder_input_size: The number of values in one sample.
        decoder_input_size: Likewise.
        token_slice: The token's slice of the decoder's input.
        description: The backend, and the results of its self-check.
    """

    encoder_functions: Mapping[Mode, BatchFunction]
    decoder_function: BatchFunction
    encoder_input_size: int
    decoder_input_size: int
    token_slice: slice
    description: str


def check_batch_independence(
    network: Network, functions: Mapping[Mode, BatchFunction], batch_size: int
) -> None:
    """Raise `CheckError` unless each sample of a batch has exactly the output that it has alone."""
    (input_buffer,) = network.inputs.values()
    shape = (min(batch_size, _INDEPENDENCE_PROBE_COUNT), input_buffer.size)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    for mode, function in functions.items():
        if mode is not None:
            inputs[:, 0] = mode
        expected = np.concatenate([function(sample[None]) for sample in inputs])
        if not np.array_equal(function(inputs), expected, equal_nan=True):
            raise CheckError(f"{network.path}: a sample's output depends on the other samples of its batch.")


def _open_session_function(path: Path) -> BatchFunction:
    session = sessions.open_session(path)
    return lambda inputs: session.run(None, {"input": inputs})[0]


def _open_sequential_function(path: Path, network: Network) -> BatchFunction:
    """Return a function that runs a graph with a fixed batch of 1 once for each sample."""
    session = sessions.open_session(path)
    ((name, input_buffer),) = network.inputs.items()
    return lambda inputs: np.array(
        [session.run(None, {name: sample.reshape(input_buffer.shape)})[0].ravel() for sample in inputs]
    )


def _open_cpu_functions(network: Network) -> tuple[dict[Mode, BatchFunction], str]:
    """Return the checked function of each mode, and their description."""
    (input_buffer,) = network.inputs.values()
    (output_buffer,) = network.outputs.values()
    source_paths = get_pruned_graphs(network) or dict.fromkeys(network.modes, network.path)

    def write_graphs(directory: Path) -> None:
        from sonic_ros.inference.batching_graph import build_batch_graph  # onnx is slow to import

        for mode, path in source_paths.items():
            graph = build_batch_graph(path, input_buffer.size)
            if graph:
                (directory / f"{mode}.onnx").write_bytes(graph)

    key = (network.digest, network.modes, _GRAPH_FORMAT_VERSION)
    directory = cache.get_or_build_entry("batch", key, write_graphs)
    paths = {mode: directory / f"{mode}.onnx" for mode in network.modes}
    is_batched = all(path.exists() for path in paths.values())
    method = "batched" if is_batched else "one sample at a time, since the graph is not SONIC's perceptron"

    def run_sample(function: BatchFunction) -> None:
        output_buffer.flat = function(input_buffer.reshape(1, -1))

    with sessions.convert_errors(network.path, "to run it with a batch dimension"):
        functions = {
            mode: _open_session_function(path)
            if path.exists()
            else _open_sequential_function(source_paths[mode], network)
            for mode, path in paths.items()
        }
        run_functions = {mode: partial(run_sample, function) for mode, function in functions.items()}
        runner = selfcheck.check_runner(network, Runner(run_functions, f"ONNX Runtime on the CPU, {method}"))
    return functions, f"{network.role}: {runner.description}"


def _run_fixed_batch(
    run_function: RunFunction, input_buffer: Tensor, output_buffer: Tensor, inputs: Tensor
) -> Tensor:
    input_buffer[: len(inputs)] = inputs
    run_function()
    return output_buffer[: len(inputs)].copy()


def open_batch_networks(
    encoder_path: Path,
    decoder_path: Path,
    *,
    token_slice: slice,
    modes: Sequence[int],
    backend: str,
    batch_size: int,
    fp16: bool = False,
) -> BatchNetworks:
    """Open and self-check a model's networks.

    Args:
        encoder_path: The encoder's ONNX file.
        decoder_path: The decoder's ONNX file.
        token_slice: The token's slice of the decoder's input.
        modes: The valid values of element 0 of the encoder's input. Empty if that element is not a mode.
        backend: One of `BATCH_BACKENDS`. `auto` is `triton` if that can run, and otherwise `cpu`.
        batch_size: The maximum number of samples in one call.
        fp16: Whether dense layers use half precision on a GPU.

    Raises:
        InputError: A file is invalid, or the requested backend is unavailable.
        CheckError: A network fails to build, or fails the self-check.
    """
    buffers = loader.allocate_matching_buffers(encoder_path, decoder_path, token_slice, np.zeros)
    encoder = loader.create_network(encoder_path, "encoder", buffers.encoder_input, buffers.token, modes)
    decoder = loader.create_network(decoder_path, "decoder", buffers.decoder_input, buffers.action)

    def create_networks(
        encoder_functions: Mapping[Mode, BatchFunction], decoder_function: BatchFunction, description: str
    ) -> BatchNetworks:
        check_batch_independence(encoder, encoder_functions, batch_size)
        check_batch_independence(decoder, {None: decoder_function}, batch_size)
        return BatchNetworks(
            encoder_functions=encoder_functions,
            decoder_function=decoder_function,
            encoder_input_size=buffers.encoder_input.size,
            decoder_input_size=buffers.decoder_input.size,
            token_slice=token_slice,
            description=description,
        )

    def open_on_cpu() -> BatchNetworks:
        encoder_functions, encoder_description = _open_cpu_functions(encoder)
        decoder_functions, decoder_description = _open_cpu_functions(decoder)
        description = f"{encoder_description}; {decoder_description}"
        return create_networks(encoder_functions, decoder_functions[None], description)

    def open_on_gpu() -> BatchNetworks:
        engine = loader.open_batch_policy(
            encoder_path, decoder_path, token_slice=token_slice, modes=modes, batch_size=batch_size, fp16=fp16
        )
        encoder_functions = {
            mode: partial(_run_fixed_batch, function, engine.encoder_input, engine.token)
            for mode, function in engine.encoder_functions.items()
        }
        decoder_function = partial(
            _run_fixed_batch, engine.decoder_function, engine.decoder_input, engine.action
        )
        return create_networks(encoder_functions, decoder_function, f"{engine.description}; batched")

    if backend == "cpu":
        return open_on_cpu()
    try:
        return open_on_gpu()
    except (InputError, CheckError) as error:
        if backend != "auto":
            raise
        skip_reason = getattr(error, "reason", str(error))
    networks = open_on_cpu()
    return replace(networks, description=f"{networks.description}; not `triton` ({skip_reason})")
