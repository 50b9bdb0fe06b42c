"""The subset of the CUDA runtime that the GPU backends use: memory, streams and graphs."""

import ctypes
import gc
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sonic_ros.errors import CheckError
from sonic_ros.inference.network import BackendUnavailableError, RunFunction

StreamOperation = Callable[[], object]  # enqueues asynchronous work on a stream

POLL_PERIOD = 0.0005  # s, between queries of a low-priority stream


def call_checked(api: Any, function_name: str, *arguments: object) -> Any:
    """Call a function of the runtime or driver `api`. Return the values after its status: one, or else a list.

    Raises:
        CheckError: The status is not success.
    """
    status, *values = getattr(api, function_name)(*arguments)
    if status:
        raise CheckError(
            f"{function_name} failed with {status.name}. Check the GPU's driver and free memory."
        )
    return values[0] if len(values) == 1 else values


def format_capture_note(is_captured: bool) -> str:
    """Return the suffix of a runner's description that reports a failed capture."""
    return "" if is_captured else ", without CUDA graphs"


def format_fused_description(is_captured: bool) -> str:
    """Return the description of a runner that fuses the encoder and the decoder."""
    return f"the fused encoder and decoder{format_capture_note(is_captured)}"


class Device:
    """The current GPU.

    Args:
        backend_name: The backend that errors name.

    Attributes:
        api: The module `cuda.bindings.runtime`.
        name: The product name.
        architecture: The compute capability times ten, such as 87 for Orin.
        multiprocessor_count: The number of streaming multiprocessors.
        hardware_key: Also distinguishes GPUs of the same name, such as the Orin modules.

    Raises:
        BackendUnavailableError: cuda-bindings is not installed, or there is no usable GPU.
    """

    def __init__(self, backend_name: str) -> None:
        try:
            self.api = import_module("cuda.bindings.runtime")
        except ImportError:
            hint = "Run `pip install 'cuda-bindings==12.*'`, or 13.* if your TensorRT is built for CUDA 13."
            raise BackendUnavailableError(backend_name, "cuda-bindings is not installed", hint) from None
        if not self._count_devices():
            hint = "Check that the NVIDIA driver works and is new enough for the installed cuda-bindings."
            raise BackendUnavailableError(backend_name, "no usable NVIDIA GPU", hint)
        properties = self.call_api("cudaGetDeviceProperties", self.call_api("cudaGetDevice"))
        self.name: str = properties.name.partition(b"\0")[0].decode()
        self.architecture: int = 10 * properties.major + properties.minor
        self.multiprocessor_count: int = properties.multiProcessorCount
        self.hardware_key = (
            f"{self.name}, sm_{self.architecture}, {self.multiprocessor_count} multiprocessors, "
            f"{properties.l2CacheSize} B of L2, {properties.memoryBusWidth}-bit bus"
        )

    def call_api(self, function_name: str, *arguments: object) -> Any:
        """Call a runtime function through `call_checked`."""
        return call_checked(self.api, function_name, *arguments)

    def register_finalizer(self, owner: object, function_name: str, handle: object) -> None:
        """Free `handle` with the runtime function `function_name` when `owner` is garbage-collected."""
        finalizer = weakref.finalize(owner, getattr(self.api, function_name), handle)
        finalizer.atexit = False  # at exit the driver frees everything, and may already be unloaded

    def allocate_pinned_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate an array in page-locked memory, which CUDA graphs can copy and kernels can address."""
        byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
        address = self.call_api("cudaHostAlloc", byte_count, self.api.cudaHostAllocMapped)
        memory = (ctypes.c_byte * byte_count).from_address(address)
        self.register_finalizer(memory, "cudaFreeHost", address)
        array = np.ctypeslib.as_array(memory).view(dtype).reshape(shape)
        array.fill(0)
        return array

    def get_mapped_address(self, array: NDArray[Any]) -> int:
        """Return the device pointer to an array from `allocate_pinned_zeros`, or to a view of one."""
        return int(self.call_api("cudaHostGetDevicePointer", array.ctypes.data, 0))

    def _count_devices(self) -> int:
        try:
            status, device_count = self.api.cudaGetDeviceCount()
        except RuntimeError:  # how bindings up to 12.8 report a missing driver
            return 0
        return 0 if status else int(device_count)


class DeviceBuffer:
    """GPU memory paired with a host array of the same size.

    Attributes:
        host_array: The source of uploads and the destination of downloads.
        address: The device pointer.
    """

    def __init__(self, device: Device, host_array: NDArray[Any]) -> None:
        self.host_array = host_array
        self.address: int = device.call_api("cudaMalloc", host_array.nbytes)
        device.register_finalizer(self, "cudaFree", self.address)


class DeviceArray:
    """GPU memory that is initialised with a copy of `values`.

    Attributes:
        address: The device pointer.
    """

    def __init__(self, device: Device, values: NDArray[Any]) -> None:
        values = np.ascontiguousarray(values)
        self.address: int = device.call_api("cudaMalloc", values.nbytes)
        device.register_finalizer(self, "cudaFree", self.address)
        direction = device.api.cudaMemcpyKind.cudaMemcpyHostToDevice
        device.call_api("cudaMemcpy", self.address, values.ctypes.data, values.nbytes, direction)
        # A copy from pageable memory may return before it ends, and non-blocking streams do not wait for it.
        device.call_api("cudaStreamSynchronize", 0)


class Stream:
    """A non-blocking CUDA stream.

    Args:
        device: The GPU.
        is_high_priority: True for control: the highest priority, and the thread spins while its work runs.
            False for planning: the lowest priority, and the thread sleeps while its work runs.
    """

    def __init__(self, device: Device, *, is_high_priority: bool) -> None:
        self._device = device
        self._api = device.api
        self._is_high_priority = is_high_priority
        lowest_priority, highest_priority = device.call_api("cudaDeviceGetStreamPriorityRange")
        priority = highest_priority if is_high_priority else lowest_priority
        flags = self._api.cudaStreamNonBlocking
        self.handle = device.call_api("cudaStreamCreateWithPriority", flags, priority)
        device.register_finalizer(self, "cudaStreamDestroy", self.handle)

    def upload_buffer(self, buffer: DeviceBuffer) -> None:
        """Enqueue a copy from the host array to the device."""
        array = buffer.host_array
        self._enqueue_copy(buffer.address, array.ctypes.data, array.nbytes, "cudaMemcpyHostToDevice")

    def download_buffer(self, buffer: DeviceBuffer) -> None:
        """Enqueue a copy from the device to the host array."""
        array = buffer.host_array
        self._enqueue_copy(array.ctypes.data, buffer.address, array.nbytes, "cudaMemcpyDeviceToHost")

    def copy_subarray(self, destination: DeviceBuffer, source: DeviceBuffer) -> None:
        """Enqueue a device-to-device copy, to the offset that `source`'s host array has in `destination`'s."""
        offset = source.host_array.ctypes.data - destination.host_array.ctypes.data
        self._enqueue_copy(
            destination.address + offset, source.address, source.host_array.nbytes, "cudaMemcpyDeviceToDevice"
        )

    def wait_for_stream(self, other: "Stream") -> None:
        """Make the work that is enqueued from now on wait for the work already on `other`."""
        event = self._device.call_api("cudaEventCreateWithFlags", self._api.cudaEventDisableTiming)
        self._device.register_finalizer(self, "cudaEventDestroy", event)
        self._device.call_api("cudaEventRecord", event, other.handle)
        self._device.call_api("cudaStreamWaitEvent", self.handle, event, 0)

    def record_operations(
        self, operations: Sequence[StreamOperation], memory_owner: object = None
    ) -> tuple[RunFunction, bool]:
        """Run `operations` once, then capture them as a CUDA graph if possible.

        Args:
            operations: In execution order.
            memory_owner: Kept alive as long as the returned function.

        Returns:
            A function that runs the operations and synchronises, and whether it launches a CUDA graph.
        """
        call_api = self._device.call_api
        handle = self.handle

        def enqueue_operations() -> None:
            for operation in operations:
                operation()

        def run_operations() -> None:
            launch_function()
            if not self._is_high_priority:
                self._sleep_until_idle()
            # Unlike waiting on an event, this always releases the GIL.
            call_api("cudaStreamSynchronize", handle)

        launch_function: StreamOperation = enqueue_operations
        run_operations()  # TensorRT completes its initialisation on the first enqueue, which a capture forbids
        with _pause_garbage_collector():  # a finalizer's cudaFree would invalidate the capture
            graph = self._capture_graph(enqueue_operations)
        if graph is not None:
            launch_function = partial(call_api, "cudaGraphLaunch", graph, handle)
            self._device.register_finalizer(run_operations, "cudaGraphExecDestroy", graph)
        # The graph holds raw addresses of memory that the operations own.
        run_operations.__dict__["dependencies"] = (self, operations, memory_owner)
        return run_operations, graph is not None

    def _sleep_until_idle(self) -> None:
        """Poll, since `cudaStreamSynchronize` spins, and the flag that makes it block would slow control too.

        A blocking event is no alternative: up to 12.9.0, the bindings hold the GIL while they wait on one.
        """
        while self._api.cudaStreamQuery(self.handle)[0] == self._api.cudaError_t.cudaErrorNotReady:
            time.sleep(POLL_PERIOD)

    def _capture_graph(self, operation: StreamOperation) -> Any:
        """Return an executable graph of `operation`, or None if it cannot be captured."""
        call_api = self._device.call_api
        # Thread-local, so that another thread's use of CUDA neither invalidates the capture nor is rejected.
        capture_mode = self._api.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call_api("cudaStreamBeginCapture", self.handle, capture_mode)
        try:
            try:
                operation()
            finally:
                graph = call_api("cudaStreamEndCapture", self.handle)
            try:
                return call_api("cudaGraphInstantiate", graph, 0)
            finally:
                call_api("cudaGraphDestroy", graph)
        except CheckError:
            self._api.cudaGetLastError()  # clears the error
            return None

    def _enqueue_copy(self, destination: int, source: int, byte_count: int, direction_name: str) -> None:
        direction = getattr(self._api.cudaMemcpyKind, direction_name)
        self._device.call_api("cudaMemcpyAsync", destination, source, byte_count, direction, self.handle)


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
