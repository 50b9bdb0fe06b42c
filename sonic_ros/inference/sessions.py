"""ONNX Runtime sessions that compute in the caller's buffers and leave no thread spinning."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state

from sonic_ros.errors import CheckError
from sonic_ros.inference.network import Network, RunFunction

Session = Any  # onnxruntime.InferenceSession, which has no type hints
# ONNX Runtime's exceptions have no common base class of their own.
ERROR_TYPES: tuple[type[Exception], ...] = (
    RuntimeError,
    *(
        member
        for member in vars(onnxruntime_pybind11_state).values()
        if isinstance(member, type) and issubclass(member, Exception)
    ),
)


def open_session(
    graph: Path | bytes,
    *,
    thread_count: int = 1,
    provider: Any = "CPUExecutionProvider",
    is_small: bool = False,
) -> Session:
    """Create an inference session.

    Args:
        graph: An ONNX file, or a serialized model.
        thread_count: The number of intra-op threads, including the caller. See `threads.run_with_pool`.
        provider: An execution provider's name, or a tuple of its name and options.
        is_small: The tensors are so small that managing their memory takes longer than it saves.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # The pool spins between the operators of a run, and sleeps as soon as the run ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_reuse = not is_small
    options.enable_cpu_mem_arena = not is_small
    options.log_severity_level = 4  # failures are raised as exceptions
    return onnxruntime.InferenceSession(graph, options, providers=[provider], enable_fallback=False)


def bind_buffers(session: Session, network: Network) -> RunFunction:
    """Return a function that runs a CPU session on the network's buffers, without copying them."""
    binding = session.io_binding()
    for bind_tensor, buffers in (
        (binding.bind_input, network.inputs),
        (binding.bind_output, network.outputs),
    ):
        for name, buffer in buffers.items():
            bind_tensor(name, "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data)
    binding.network = network  # the binding holds raw addresses, so it must keep their owner alive
    return partial(session.run_with_iobinding, binding)


@contextmanager
def convert_errors(path: Path, operation: str) -> Iterator[None]:
    """Re-raise ONNX Runtime's errors as `CheckError`, since another backend may still run the graph.

    Args:
        path: The ONNX file to name in the message.
        operation: Completes the sentence "ONNX Runtime failed ...".
    """
    try:
        yield
    except ERROR_TYPES as error:
        raise CheckError(f"{path}: ONNX Runtime failed {operation} ({error}).") from None
