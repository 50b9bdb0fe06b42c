"""The input and output types of a backend: a graph with its buffers, and the functions that run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from sonic_ros.errors import InputError
from sonic_ros.inference import cache
from sonic_ros.inference.graphs import read_signature

Arrays = dict[str, NDArray[Any]]  # by tensor name
RunFunction = Callable[[], None]  # computes a network's output buffers from its input buffers
Mode = int | None  # None for a network whose input has no mode column
Role = Literal["encoder", "decoder", "graph"]
_SMALL_NETWORK_BYTES = 1 << 20


def compute_model_digest(path: Path) -> str:
    """Return the SHA-256 of an ONNX file and its external weight files."""
    return cache.compute_digest(read_signature(path).files)


@dataclass(frozen=True, kw_only=True)
class Network:
    """An ONNX graph and the buffers that it reads and writes.

    Attributes:
        path: The ONNX file.
        role: Selects the optimisations and the self-check that apply.
        inputs: The input buffers.
        outputs: The output buffers.
        modes: The valid values of element 0 of the input.
        probes: Realistic inputs for warm-up and the self-check, if the caller has any.
        history_columns: Pairs of input indices. The first usually holds the value that the second held on
            the previous tick. A backend may use this to compute ahead; its results must not depend on it.
        is_exclusive: The control loop waits while this network runs, so it may use every core.
    """

    path: Path
    role: Role
    inputs: Arrays
    outputs: Arrays
    modes: tuple[Mode, ...] = (None,)
    probes: tuple[Arrays, ...] = ()
    history_columns: tuple[tuple[int, int], ...] = ()
    is_exclusive: bool = False

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the graph and its weights."""
        return compute_model_digest(self.path)

    @cached_property
    def file_size(self) -> int:
        """The size of the graph and its weights, in bytes."""
        return sum(path.stat().st_size for path in read_signature(self.path).files)

    @property
    def is_small(self) -> bool:
        """Whether the graph is so small that the overhead for each node exceeds the arithmetic."""
        return self.file_size <= _SMALL_NETWORK_BYTES

    def write_inputs(self, values: Arrays, mode: Mode = None) -> None:
        """Copy `values` to the input buffers, zero the omitted ones, and write `mode` to element 0."""
        for name, buffer in self.inputs.items():
            buffer[...] = values.get(name, 0)
            if mode is not None:
                buffer.flat[0] = mode

    def clear_buffers(self) -> None:
        """Zero the input and output buffers."""
        for buffer in (*self.inputs.values(), *self.outputs.values()):
            buffer.fill(0)


@dataclass(frozen=True)
class Runner:
    """A network loaded on one backend.

    Attributes:
        run_functions: The function that runs the network in each mode.
        description: Names the backend, for logs and error messages.
    """

    run_functions: Mapping[Mode, RunFunction]
    description: str


class BackendUnavailableError(InputError):
    """A backend cannot run on this machine.

    Attributes:
        reason: The cause alone, without the backend's name or the hint.
    """

    def __init__(self, backend: str, reason: str, hint: str) -> None:
        super().__init__(f"Backend `{backend}` cannot run: {reason}. {hint} Or choose backend `auto`.")
        self.reason = reason
