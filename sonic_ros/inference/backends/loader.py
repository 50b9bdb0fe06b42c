"""Opens engines on the requested backend: self-checked, warmed up, and with zeroed buffers."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sonic_ros.arrays import Tensor
from sonic_ros.errors import InputError
from sonic_ros.inference import selfcheck
from sonic_ros.inference.backends.backend_selector import BackendSelector
from sonic_ros.inference.backends.triton.backend import TritonBackend
from sonic_ros.inference.backends.triton.batch import BatchPolicyEngine
from sonic_ros.inference.engine import (
    Allocator,
    BufferedGraphEngine,
    FusedPolicyEngine,
    GraphEngine,
    PolicyBuffers,
    PolicyEngine,
    SequentialPolicyEngine,
    allocate_policy_buffers,
)
from sonic_ros.inference.graphs import Signature, TensorSpec, read_signature
from sonic_ros.inference.network import Arrays, Network, Role, Runner

MAX_BATCH_SIZE = 4096

_NO_OP_RUNNER = Runner({None: lambda: None}, "absent")


def open_policy(
    encoder_path: Path | None,
    decoder_path: Path | None,
    *,
    token_slice: slice,
    modes: Sequence[int],
    backend: str = "auto",
    decoder_backend: str | None = None,
    fp16: bool = False,
    history_columns: tuple[tuple[int, int], ...] = (),
) -> PolicyEngine:
    """Open a model's networks, each with one float32 input and one float32 output of any name.

    Args:
        encoder_path: None if the model has no encoder, or if it runs in another process; `encode` is then
            a no-op.
        decoder_path: None if the decoder runs in another process; `token` is then a separate buffer, and
            `decode` is a no-op.
        token_slice: The token's slice of the decoder's input.
        modes: The valid values of element 0 of the encoder's input; `encode` raises `ValueError` for any
            other. Empty if that element is not a mode.
        backend: One of `BACKEND_NAMES`.
        decoder_backend: The decoder's backend, if it differs from `backend`.
        fp16: Whether dense layers use half precision on a GPU.
        history_columns: As `Network.history_columns`, for the decoder.

    Raises:
        InputError: A file is invalid, the networks do not match, or a requested backend is unavailable.
        CheckError: A network fails to build, or fails the self-check, on a requested backend.
    """
    decoder_backend = decoder_backend or backend
    requested_backends = [
        name for name, path in ((backend, encoder_path), (decoder_backend, decoder_path)) if path
    ]
    selector = BackendSelector(requested_backends, is_policy=True, fp16=fp16)
    buffers = allocate_matching_buffers(encoder_path, decoder_path, token_slice, selector.allocate_zeros)

    encoder_runner = _NO_OP_RUNNER
    decoder_runner = _NO_OP_RUNNER
    if encoder_path:
        encoder = create_network(encoder_path, "encoder", buffers.encoder_input, buffers.token, modes)
        encoder_runner = selector.open_runner(encoder, backend)
    if decoder_path:
        decoder = create_network(decoder_path, "decoder", buffers.decoder_input, buffers.action)
        decoder = replace(decoder, history_columns=history_columns)
        decoder_runner = selector.open_runner(decoder, decoder_backend)

    fused_runner = selector.fuse_runners(encoder_runner, decoder_runner)
    for buffer in buffers:
        buffer.fill(0)
    engine_type = FusedPolicyEngine if fused_runner else SequentialPolicyEngine
    _trim_heap()
    return engine_type(
        encoder_input=buffers.encoder_input,
        decoder_input=buffers.decoder_input,
        token=buffers.token,
        action=buffers.action,
        description=selector.description,
        encoder_functions=(fused_runner or encoder_runner).run_functions,
        decoder_function=decoder_runner.run_functions[None],
    )


def open_batch_policy(
    encoder_path: Path,
    decoder_path: Path,
    *,
    token_slice: slice,
    modes: Sequence[int],
    batch_size: int,
    fp16: bool = False,
) -> BatchPolicyEngine:
    """Open a model's networks on the `triton` backend, for `batch_size` samples at once.

    The other arguments are those of `open_policy`.

    Raises:
        InputError: `batch_size` or a file is invalid, or the backend is unavailable or rejects a graph.
        CheckError: A kernel fails to compile, or a network fails the self-check.
    """
    if not 1 <= batch_size <= MAX_BATCH_SIZE:
        raise InputError(f"batch_size is {batch_size}; expected 1 to {MAX_BATCH_SIZE}.")
    backend = TritonBackend()
    sample_buffers = allocate_matching_buffers(encoder_path, decoder_path, token_slice, np.zeros)
    encoder_input, decoder_input, action = (
        backend.device.allocate_pinned_zeros((batch_size, buffer.size), np.float32)
        for buffer in (sample_buffers.encoder_input, sample_buffers.decoder_input, sample_buffers.action)
    )
    token = decoder_input[:, token_slice]
    # The self-check uses the last sample, whose addresses depend on every stride.
    encoder = create_network(encoder_path, "encoder", encoder_input[-1], token[-1], modes)
    decoder = create_network(decoder_path, "decoder", decoder_input[-1], action[-1])
    encoder_runner = backend.open_runner(encoder, fp16=fp16, batch_buffers=(encoder_input, token))
    decoder_runner = backend.open_runner(decoder, fp16=fp16, batch_buffers=(decoder_input, action))
    fused_runner = backend.fuse_runners(encoder_runner, decoder_runner)
    for buffer in (encoder_input, decoder_input, action):
        buffer.fill(0)
    _trim_heap()
    return BatchPolicyEngine(
        encoder_input=encoder_input,
        decoder_input=decoder_input,
        token=token,
        action=action,
        description=f"encoder: {encoder_runner.description}; decoder: {decoder_runner.description}",
        encoder_functions=encoder_runner.run_functions,
        decoder_function=decoder_runner.run_functions[None],
        fused_functions=fused_runner.run_functions if fused_runner else {},
    )


def open_graph(
    path: Path,
    *,
    backend: str = "auto",
    fp16: bool = False,
    probes: Sequence[Mapping[str, ArrayLike]] = (),
    is_exclusive: bool = False,
) -> GraphEngine:
    """Open any graph with fixed shapes. On a GPU it has a lower priority than a policy.

    Args:
        path: The ONNX file.
        backend: One of `BACKEND_NAMES`. One that runs only policies leaves the choice to `auto`.
        fp16: Whether dense layers use half precision on a GPU.
        probes: Realistic inputs by name, for warm-up and the self-check. An omitted input is zero.
        is_exclusive: As `Network.is_exclusive`.

    Raises:
        InputError: The file is invalid, or the requested backend is unavailable.
        CheckError: The graph fails to build, or fails the self-check, on the requested backend.
    """
    signature = read_signature(path)
    selector = BackendSelector([backend], is_policy=False, fp16=fp16)

    def allocate_buffers(specs: Mapping[str, TensorSpec]) -> Arrays:
        return {name: selector.allocate_zeros(spec.shape, spec.dtype) for name, spec in specs.items()}

    network = Network(
        path=path,
        role="graph",
        inputs=allocate_buffers(signature.inputs),
        outputs=allocate_buffers(signature.outputs),
        probes=tuple(_expand_probe(signature, probe) for probe in probes),
        is_exclusive=is_exclusive,
    )
    if any(spec.is_dynamic for spec in signature.outputs.values()):  # only a run determines their shapes
        outputs = selfcheck.get_reference_outputs(replace(network, probes=network.probes[:1]))[0]
        output_specs = {name: TensorSpec(output.shape, output.dtype) for name, output in outputs.items()}
        network = replace(network, outputs=allocate_buffers(output_specs))
    runner = selector.open_runner(network, backend)
    _trim_heap()
    return BufferedGraphEngine(
        inputs=network.inputs,
        outputs=network.outputs,
        metadata=signature.metadata,
        description=selector.description,
        run_function=runner.run_functions[None],
    )


def allocate_matching_buffers(
    encoder_path: Path | None, decoder_path: Path | None, token_slice: slice, allocator: Allocator
) -> PolicyBuffers:
    """Allocate buffers of the sizes that the files declare."""
    decoder_input_size, action_size = _read_io_sizes(decoder_path) if decoder_path else (0, 0)
    encoder_input_size, token_size = _read_io_sizes(encoder_path) if encoder_path else (0, 0)
    buffers = allocate_policy_buffers(
        encoder_input_size=encoder_input_size,
        decoder_input_size=decoder_input_size,
        token_slice=token_slice,
        action_size=action_size,
        allocator=allocator,
    )
    if encoder_path and not decoder_path:
        return buffers._replace(token=allocator((token_size,), np.float32))
    if encoder_path and buffers.token.size != token_size:
        raise InputError(
            f"{encoder_path}: outputs a token of {token_size} values, but {decoder_path} expects "
            f"{buffers.token.size}. Use the encoder, decoder and observation config of one model."
        )
    return buffers


def _read_io_sizes(path: Path) -> tuple[int, int]:
    """Return the element counts of the input and the output of an encoder or decoder."""
    signature = read_signature(path)
    tensors = [*signature.inputs.items(), *signature.outputs.items()]
    if len(signature.inputs) != 1 or [spec.dtype for _, spec in tensors] != [np.float32, np.float32]:
        actual_tensors = ", ".join(f"`{name}` ({spec.dtype})" for name, spec in tensors)
        raise InputError(
            f"{path}: an encoder or decoder has one float32 input and one float32 output, but this graph "
            f"has {actual_tensors}. Check that it is the right file."
        )
    input_size, output_size = (spec.size for _, spec in tensors)
    return input_size, output_size


def create_network(
    path: Path, role: Role, input_buffer: Tensor, output_buffer: Tensor, modes: Sequence[int] = ()
) -> Network:
    """Bind an encoder or a decoder to its flat buffers. `modes` is that of `open_policy`."""
    signature = read_signature(path)
    inputs = {name: input_buffer.reshape(spec.shape) for name, spec in signature.inputs.items()}
    outputs = {name: output_buffer.reshape(spec.shape) for name, spec in signature.outputs.items()}
    return Network(
        path=path, role=role, inputs=inputs, outputs=outputs, modes=tuple(sorted(set(modes))) or (None,)
    )


def _expand_probe(signature: Signature, probe: Mapping[str, ArrayLike]) -> Arrays:
    return {
        name: np.full(spec.shape, probe.get(name, 0), spec.dtype) for name, spec in signature.inputs.items()
    }


def _trim_heap() -> None:
    """Return free memory to the OS. Loading frees several copies of the weights, which glibc would retain."""
    ctypes.CDLL(None).malloc_trim(0)
