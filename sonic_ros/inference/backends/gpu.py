"""The GPU backends that run any graph: TensorRT, and ONNX Runtime's CUDA provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sonic_ros.errors import CheckError
from sonic_ros.inference import cache, selfcheck, sessions
from sonic_ros.inference.backends import cuda, tensorrt_builder
from sonic_ros.inference.network import (
    BackendUnavailableError,
    Mode,
    Network,
    RunFunction,
    Runner,
    compute_model_digest,
)
from sonic_ros.inference.transforms.derived import get_fp16_graph, get_pruned_graphs

CUDA_PROVIDER = "CUDAExecutionProvider"


@dataclass(frozen=True)
class TensorRtRunner(Runner):
    """A runner that retains its stream operations and device buffers, so that two runners can be fused.

    Attributes:
        network: The network that it runs.
        inputs: The device buffers of `network.inputs`.
        enqueue_functions: Enqueue the computation of each mode, without the transfers.
        outputs: The device buffers of `network.outputs`.
    """

    network: Network
    inputs: list[cuda.DeviceBuffer]
    enqueue_functions: Mapping[Mode, cuda.StreamOperation]
    outputs: list[cuda.DeviceBuffer]


class TensorRtBackend:
    """TensorRT on the current GPU. The networks opened through one instance share a stream.

    Args:
        is_high_priority: Whether the stream has the highest priority, or the lowest.

    Raises:
        BackendUnavailableError: TensorRT, cuda-bindings or a usable GPU is missing.
    """

    def __init__(self, *, is_high_priority: bool) -> None:
        self._trt = tensorrt_builder.import_tensorrt()
        self.device = cuda.Device("tensorrt")
        self._stream = cuda.Stream(self.device, is_high_priority=is_high_priority)

    def open_runner(self, network: Network, *, fp16: bool) -> TensorRtRunner:
        """Load or build the network's TensorRT engines, and self-check them. Its buffers must be pinned."""
        device_buffers = {
            name: cuda.DeviceBuffer(self.device, host_array)
            for name, host_array in (network.inputs | network.outputs).items()
        }
        inputs = [device_buffers[name] for name in network.inputs]
        outputs = [device_buffers[name] for name in network.outputs]
        graph_paths = _get_graph_paths(network, fp16)
        # A CUDA graph captures its context's state. That state never changes, so graphs may share a context.
        contexts = {
            path: _ExecutionContext(
                self._trt,
                self._runtime,
                self._load_engine(path, network, fp16),
                device_buffers,
                self._stream,
                network.path,
            )
            for path in dict.fromkeys(graph_paths.values())
        }
        enqueue_functions = {mode: contexts[path].enqueue_inference for mode, path in graph_paths.items()}
        operations_by_mode = {mode: [function] for mode, function in enqueue_functions.items()}
        run_functions, is_captured = self._record_modes(network, inputs, operations_by_mode, outputs)
        description = f"TensorRT {self._trt.__version__} on {self.device.name}, {_format_precision(fp16)}"
        description += cuda.format_capture_note(is_captured)
        runner = TensorRtRunner(run_functions, description, network, inputs, enqueue_functions, outputs)
        return selfcheck.check_runner(network, runner, fp16=fp16)

    def fuse_runners(self, encoder: Runner, decoder: Runner) -> Runner | None:
        """Combine both networks into one launch and one synchronisation. The token is copied on the GPU.

        Returns:
            None if either runner is another backend's.
        """
        if not (isinstance(encoder, TensorRtRunner) and isinstance(decoder, TensorRtRunner)):
            return None
        copy_token = partial(self._stream.copy_subarray, decoder.inputs[0], encoder.outputs[0])
        operations_by_mode: dict[Mode, list[cuda.StreamOperation]] = {
            mode: [enqueue_encoder, copy_token, decoder.enqueue_functions[None]]
            for mode, enqueue_encoder in encoder.enqueue_functions.items()
        }
        run_functions, is_captured = self._record_modes(
            encoder.network,
            encoder.inputs + decoder.inputs,
            operations_by_mode,
            encoder.outputs + decoder.outputs,
        )
        fused_runner = Runner(run_functions, cuda.format_fused_description(is_captured))
        selfcheck.check_fused_runner(encoder.network, decoder.network, (encoder, decoder), fused_runner)
        return fused_runner

    def _record_modes(
        self,
        network: Network,
        inputs: list[cuda.DeviceBuffer],
        operations_by_mode: Mapping[Mode, Sequence[cuda.StreamOperation]],
        outputs: list[cuda.DeviceBuffer],
    ) -> tuple[dict[Mode, RunFunction], bool]:
        """Return each mode's uploads, operations and downloads as a function, and whether all are CUDA graphs."""
        uploads = [partial(self._stream.upload_buffer, buffer) for buffer in inputs]
        downloads = [partial(self._stream.download_buffer, buffer) for buffer in outputs]
        run_functions = {}
        is_captured = {}
        for mode, operations in operations_by_mode.items():
            network.write_inputs(network.probes[0] if network.probes else {}, mode)  # recording runs it once
            all_operations: list[cuda.StreamOperation] = [*uploads, *operations, *downloads]
            run_functions[mode], is_captured[mode] = self._stream.record_operations(all_operations)
        return run_functions, all(is_captured.values())

    @cached_property
    def _runtime(self) -> Any:
        return tensorrt_builder.create_with_logger(self._trt, self._trt.Runtime)

    def _load_engine(self, graph_path: Path, network: Network, fp16: bool) -> Any:
        # NVIDIA's deployment builds the planner weakly typed, and has validated only that. The casts in an
        # fp16 graph need strong typing.
        is_strongly_typed = (
            network.role != "graph" or fp16 or not tensorrt_builder.supports_weak_typing(self._trt)
        )

        def write_plan(directory: Path) -> None:
            plan = tensorrt_builder.build_plan(
                self._trt, graph_path, network.path, is_strongly_typed=is_strongly_typed
            )
            (directory / "plan").write_bytes(plan)

        # The precision is written into the graph, so the digest covers it.
        graph_digest = network.digest if graph_path == network.path else compute_model_digest(graph_path)
        key = (graph_digest, self._trt.__version__, self.device.hardware_key, is_strongly_typed)
        for force_rebuild in (False, True):  # TensorRT may reject a plan for a reason that the key omits
            directory = cache.get_or_build_entry("tensorrt", key, write_plan, force_rebuild=force_rebuild)
            engine = self._runtime.deserialize_cuda_engine(np.memmap(directory / "plan", mode="r").data)
            if engine is not None:
                return engine
        raise CheckError(f"{network.path}: TensorRT cannot load the engine that it built; its log is above.")


class _ExecutionContext:
    """An engine's execution context, bound to its device buffers."""

    def __init__(
        self,
        trt: Any,
        runtime: Any,
        engine: Any,
        device_buffers: Mapping[str, cuda.DeviceBuffer],
        stream: cuda.Stream,
        path: Path,
    ) -> None:
        self._context = engine.create_execution_context()
        # These must outlive the context. A tuple releases its items in reverse order.
        self._dependencies = (runtime, engine, device_buffers)
        self._stream = stream
        self._path = path
        if self._context is None:
            raise CheckError(f"{path}: TensorRT could not create an execution context; its log is above.")
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            host_array = device_buffers[name].host_array
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            shape = tuple(engine.get_tensor_shape(name))
            if dtype != host_array.dtype or shape != host_array.shape:
                raise CheckError(
                    f"{path}: TensorRT declares `{name}` as {dtype} {shape}; "
                    f"expected {host_array.dtype} {host_array.shape}."
                )
            is_on_device = engine.get_tensor_location(name) == trt.TensorLocation.DEVICE
            if not is_on_device or not self._context.set_tensor_address(name, device_buffers[name].address):
                raise CheckError(f"{path}: TensorRT cannot bind `{name}` to GPU memory.")

    def enqueue_inference(self) -> None:
        """Enqueue the engine's computation on the stream."""
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise CheckError(f"{self._path}: TensorRT could not run the engine; its log is above.")


def open_cuda_provider_runner(network: Network, *, fp16: bool) -> Runner:
    """Load `network` on ONNX Runtime's CUDA provider, and self-check it.

    Raises:
        BackendUnavailableError: The provider is missing, or fails to initialise.
        CheckError: The graph fails to load, or fails the self-check.
    """
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        hint = "Run `pip uninstall onnxruntime && pip install onnxruntime-gpu`."
        raise BackendUnavailableError("cuda", "this ONNX Runtime has no CUDA provider", hint)
    onnxruntime.preload_dlls()  # finds CUDA and cuDNN if pip installed them
    graph_paths = _get_graph_paths(network, fp16)
    functions_by_path = {}
    for path in dict.fromkeys(graph_paths.values()):
        with sessions.convert_errors(network.path, "to load it on the GPU"):
            session = sessions.open_session(path, provider=(CUDA_PROVIDER, {"use_tf32": "0"}))
        if CUDA_PROVIDER not in session.get_providers():  # ONNX Runtime only logs, and falls back to the CPU
            hint = "Install the CUDA and cuDNN that it requires: `pip install 'onnxruntime-gpu[cuda,cudnn]'`."
            raise BackendUnavailableError("cuda", "ONNX Runtime's CUDA provider fails to initialise", hint)
        functions_by_path[path] = partial(_run_and_copy_outputs, session, network)
    run_functions = {mode: functions_by_path[path] for mode, path in graph_paths.items()}
    runner = Runner(run_functions, f"ONNX Runtime's CUDA provider, {_format_precision(fp16)}")
    return selfcheck.check_runner(network, runner, fp16=fp16)


def _run_and_copy_outputs(session: sessions.Session, network: Network) -> None:
    """Run without an I/O binding, which copies an input to the GPU when it is bound and not on each run."""
    for buffer, value in zip(network.outputs.values(), session.run(None, network.inputs), strict=True):
        buffer[...] = value


def _get_graph_paths(network: Network, fp16: bool) -> dict[Mode, Path]:
    graph_paths = get_pruned_graphs(network) or dict.fromkeys(network.modes, network.path)
    return {mode: get_fp16_graph(path) if fp16 else path for mode, path in graph_paths.items()}


def _format_precision(fp16: bool) -> str:
    return "fp16" if fp16 else "fp32"
