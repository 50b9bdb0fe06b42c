"""Builds TensorRT plans, using only the API that every version from 10.3 to 11 has."""

import functools
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sonic_ros.errors import CheckError
from sonic_ros.inference.graphs import read_signature
from sonic_ros.inference.network import BackendUnavailableError

MIN_VERSION = (10, 3)
# TensorRT 10 has no wheels for Python 3.14.
_REQUIREMENT = "tensorrt-cu12" if sys.version_info >= (3, 14) else "tensorrt-cu12==10.13.*"
_INSTALL_HINT = (
    f"Run `pip install '{_REQUIREMENT}'`; on a Jetson, use JetPack's TensorRT through a virtual "
    "environment created with --system-site-packages."
)


def import_tensorrt() -> Any:
    """Return the module `tensorrt`. Raise `BackendUnavailableError` if it is missing or too old."""
    try:
        trt = import_module("tensorrt")
    except ImportError as error:
        is_missing = error.name == "tensorrt"
        reason = "TensorRT is not installed" if is_missing else f"TensorRT fails to import ({error})"
        raise BackendUnavailableError("tensorrt", reason, _INSTALL_HINT) from None
    if _parse_version(trt) < MIN_VERSION:
        reason = f"TensorRT {trt.__version__} is older than 10.3"
        raise BackendUnavailableError("tensorrt", reason, _INSTALL_HINT)
    return trt


def supports_weak_typing(trt: Any) -> bool:
    """Return whether a network can be weakly typed. From TensorRT 11 on, every network is strongly typed."""
    return _parse_version(trt)[0] == 10


def _parse_version(trt: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", trt.__version__)[:2]))


@functools.cache
def _get_logger(trt: Any) -> Any:
    """Return the one logger. TensorRT retains the first that it receives for the lifetime of the process."""
    return trt.Logger(trt.Logger.WARNING)  # a plan from another GPU model causes only a warning


def create_with_logger(trt: Any, object_type: Any) -> Any:
    """Instantiate `trt.Builder` or `trt.Runtime`. Raise `BackendUnavailableError` if that fails."""
    try:
        return object_type(_get_logger(trt))
    except TypeError:  # how the bindings report a null pointer
        reason = f"TensorRT {trt.__version__} fails to initialise"
        hint = (
            "Its log is above. Install a TensorRT built for a CUDA version that the NVIDIA driver supports."
        )
        raise BackendUnavailableError("tensorrt", reason, hint) from None


def build_plan(trt: Any, graph_path: Path, source_path: Path, *, is_strongly_typed: bool = True) -> Any:
    """Return a serialized plan for the current GPU, in the precisions that the graph declares.

    Args:
        trt: The module `tensorrt`.
        graph_path: The ONNX file to build.
        source_path: The user's file, from which `graph_path` may be derived. Messages name it.
        is_strongly_typed: False lets the builder choose tensor types. It requires `supports_weak_typing`.

    Raises:
        CheckError: TensorRT cannot parse or build the graph.
    """
    builder = create_with_logger(trt, trt.Builder)
    network = builder.create_network(
        is_strongly_typed << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = trt.OnnxParser(network, _get_logger(trt))
    if not parser.parse_from_file(str(graph_path)):
        parser_errors = [parser.get_error(index).desc() for index in range(parser.num_errors)]
        cause = " ".join(parser_errors).replace("\n", " ")
        raise CheckError(f"{source_path}: TensorRT {trt.__version__} cannot parse this graph ({cause}).")
    input_specs = read_signature(graph_path).inputs
    for tensor in map(network.get_input, range(network.num_inputs)):
        if input_specs[tensor.name].is_dynamic:
            tensor.shape = input_specs[tensor.name].shape

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # enabled by default; its 10-bit products change tokens
    config.max_aux_streams = 0  # auxiliary streams would not have the main stream's priority
    description = f"Building the TensorRT engine for {source_path.name} (once)"
    with tqdm(desc=description, unit="step") as progress_bar:
        plan = _run_builder(trt, builder, network, config, progress_bar)
    if plan is None:
        raise CheckError(
            f"{source_path}: TensorRT {trt.__version__} could not build an engine; its log is above."
        )
    return plan


def _run_builder(trt: Any, builder: Any, network: Any, config: Any, progress_bar: Any) -> Any:
    """Build on another thread, and cancel the build if this thread is interrupted.

    On the main thread, a signal handler would run inside a progress callback, and the bindings discard the
    exceptions that those raise.
    """
    cancel_event = threading.Event()

    def build_network() -> Any:
        progress_monitor = _create_progress_monitor(trt, progress_bar, cancel_event)
        config.progress_monitor = progress_monitor  # only a pointer, so the variable must outlive the build
        return builder.build_serialized_network(network, config)

    with ThreadPoolExecutor(1, "tensorrt_builder") as executor:
        try:
            return executor.submit(build_network).result()
        finally:
            cancel_event.set()


def _create_progress_monitor(trt: Any, progress_bar: Any, cancel_event: threading.Event) -> Any:
    """Count steps without a total, since phases nest and report their step count only when they start."""

    class ProgressMonitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            progress_bar.set_postfix_str(phase_name, refresh=False)

        def step_complete(self, phase_name: str, step: int) -> bool:
            progress_bar.update()
            return not cancel_event.is_set()  # False cancels the build

        def phase_finish(self, phase_name: str) -> None:
            progress_bar.update(0)

    return ProgressMonitor()
