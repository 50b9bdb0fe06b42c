"""The latency baseline: the structure of NVIDIA's deployment, with cuBLAS in place of TensorRT.

The encoder and the decoder are two CUDA graphs with a synchronisation each, and every encoder branch runs.
The rest favours the baseline. As in a TensorRT engine, the branches run concurrently and a layer's bias and
activation are one kernel. The transfers are inside the graphs, and selecting the mode's token costs nothing.
"""

import ctypes
import weakref
from functools import partial
from importlib import import_module

import numpy as np

from sonic_ros.errors import CheckError
from sonic_ros.inference import selfcheck
from sonic_ros.inference.backends import cuda
from sonic_ros.inference.backends.triton import program
from sonic_ros.inference.backends.triton.compiler import KernelSpec, PointerType
from sonic_ros.inference.backends.triton.launcher import Launch, Launcher
from sonic_ros.inference.backends.triton.weights import load_perceptrons
from sonic_ros.inference.network import BackendUnavailableError, Network, Runner
from sonic_ros.inference.transforms.perceptron import Perceptron

_WORKSPACE_BYTES = 32 << 20  # what cuBLAS's manual recommends for Hopper, and more than for earlier GPUs
_CUBLAS_OP_T = 1
_ACTIVATION_BLOCK_SIZE = 128


def load_cublas() -> ctypes.CDLL:
    """Load cuBLAS from NVIDIA's wheels or a CUDA installation. Raise `BackendUnavailableError` without one."""
    try:
        return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError):
        hint = "Run `pip install nvidia-cublas-cu12 cuda-pathfinder`."
        raise BackendUnavailableError("cublas", "cuBLAS is not installed", hint) from None


class _CublasStream:
    """A stream with its own cuBLAS handle and workspace."""

    def __init__(self, device: cuda.Device) -> None:
        self._library = load_cublas()
        self.stream = cuda.Stream(device, is_high_priority=True)
        self._workspace = cuda.DeviceArray(device, np.zeros(_WORKSPACE_BYTES, np.uint8))
        self._handle = ctypes.c_void_p()
        self._call_cublas("cublasCreate_v2", ctypes.byref(self._handle))
        weakref.finalize(self, self._library.cublasDestroy_v2, self._handle).atexit = False
        self._call_cublas("cublasSetStream_v2", self._handle, ctypes.c_void_p(int(self.stream.handle)))
        workspace = ctypes.c_void_p(self._workspace.address)
        self._call_cublas("cublasSetWorkspace_v2", self._handle, workspace, ctypes.c_size_t(_WORKSPACE_BYTES))

    def enqueue_product(
        self, layer: program.DeviceLayer, input_size: int, input_address: int, output_address: int
    ) -> None:
        """Enqueue `output = weights @ input`. To cuBLAS, which is column-major, the weights are transposed."""
        self._call_cublas(
            "cublasSgemv_v2",
            self._handle,
            _CUBLAS_OP_T,
            input_size,
            layer.row_count,
            ctypes.byref(ctypes.c_float(1)),
            ctypes.c_void_p(layer.weights.address),
            layer.column_count,
            ctypes.c_void_p(input_address),
            1,
            ctypes.byref(ctypes.c_float(0)),
            ctypes.c_void_p(output_address),
            1,
        )

    def _call_cublas(self, function_name: str, *arguments: object) -> None:
        status = getattr(self._library, function_name)(*arguments)
        if status:
            raise CheckError(
                f"{function_name} failed with status {status}. Check that cuBLAS suits the driver."
            )


class _Branch:
    """One perceptron on one stream.

    Attributes:
        operations: Compute `output_buffer` from `input_buffer` on the GPU.
    """

    def __init__(
        self,
        device: cuda.Device,
        launcher: Launcher,
        cublas: _CublasStream,
        perceptron: Perceptron,
        input_buffer: cuda.DeviceBuffer,
        output_buffer: cuda.DeviceBuffer,
    ) -> None:
        bind_launch = partial(launcher.bind_launch, stream=cublas.stream, can_overlap=False)
        self._program = program.Program([], [input_buffer, output_buffer])
        input_address = input_buffer.address
        input_indices = perceptron.input_indices
        if not np.array_equal(input_indices, np.arange(input_indices.size)):
            addresses = program.compute_input_addresses(input_address, 0, input_indices, batch_size=1)
            input_address = program.add_gather(device, self._program, addresses)
        self.operations = [bind_launch(launch) for launch in self._program.launches]
        layers = program.upload_layers(device, perceptron, fp16=False)
        for layer, (weights, _) in zip(layers, perceptron.layers, strict=True):
            output_address = output_buffer.address
            if layer is not layers[-1]:
                output_address = program.allocate_activations(device, self._program, layer.row_count)
            self.operations += [
                partial(cublas.enqueue_product, layer, weights.shape[1], input_address, output_address),
                bind_launch(create_activation_launch(layer, output_address)),
            ]
            input_address = output_address


def create_activation_launch(layer: program.DeviceLayer, address: int) -> Launch:
    """Return the launch that applies the bias and activation of `layer` to the products at `address`."""
    constants: dict[str, int | str] = {
        "ROW_COUNT": layer.row_count,
        "ROW_BLOCK": _ACTIVATION_BLOCK_SIZE,
        "ACTIVATION": layer.activation,
    }
    spec = KernelSpec("activation_kernel", (PointerType(), PointerType()), constants, warp_count=4)
    return Launch(spec, -(-layer.row_count // _ACTIVATION_BLOCK_SIZE), (layer.constants.address, address))


def open_baseline_runner(device: cuda.Device, network: Network) -> Runner:
    """Load and self-check an encoder or a decoder on cuBLAS. Its buffers must be pinned.

    Raises:
        BackendUnavailableError: cuBLAS is missing, or the graph is not one that the kernels can run.
        CheckError: A call fails, or the self-check does.
    """
    perceptrons = load_perceptrons(network)
    launcher = Launcher(device)
    cublas_streams = {mode: _CublasStream(device) for mode in perceptrons}
    main_stream, *side_streams = (cublas.stream for cublas in cublas_streams.values())
    (host_input,) = network.inputs.values()
    (host_output,) = network.outputs.values()
    input_buffer = cuda.DeviceBuffer(device, host_input)
    output_buffers = {mode: cuda.DeviceBuffer(device, host_output) for mode in perceptrons}
    branches = [
        _Branch(device, launcher, cublas_streams[mode], perceptron, input_buffer, output_buffers[mode])
        for mode, perceptron in perceptrons.items()
    ]
    operations: list[cuda.StreamOperation] = [
        partial(main_stream.upload_buffer, input_buffer),
        *(partial(stream.wait_for_stream, main_stream) for stream in side_streams),
        *(operation for branch in branches for operation in branch.operations),
        *(partial(main_stream.wait_for_stream, stream) for stream in side_streams),
    ]
    run_functions = {}
    for mode, output_buffer in output_buffers.items():
        download = partial(main_stream.download_buffer, output_buffer)
        run_functions[mode], is_captured = main_stream.record_operations([*operations, download], branches)
        if not is_captured:
            raise CheckError("The cuBLAS baseline cannot be captured as a CUDA graph, so it would be unfair.")
    return selfcheck.check_runner(network, Runner(run_functions, "cuBLAS"))
