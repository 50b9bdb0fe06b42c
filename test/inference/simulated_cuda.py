"""A fake CUDA runtime in host memory, with the real bindings' signatures and types.

It enforces the rules that a bug in the backend would violate: work executes only when its stream is
synchronised, a capture executes nothing and forbids synchronisation, and a copy must lie within allocated
memory of the right type.
"""

import ctypes
import inspect
import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np


class SimulatedCudaRuntime:
    """Replaces the module `cuda.bindings.runtime`. The method `_cudaX` implements the function `cudaX`."""

    def __init__(self, real_module):
        self.real_module = real_module
        self.device_name = b"Simulated GPU"
        self.properties = {
            "major": 8,
            "minor": 7,
            "multiProcessorCount": 1,
            "l2CacheSize": 1,
            "memoryBusWidth": 1,
        }
        self.device_count = 1
        self.busy_query_count = 0  # how many more calls of cudaStreamQuery report unfinished work
        self.call_counts = Counter()
        self.allocations = {"Host": {}, "Device": {}}
        self.streams = {}
        self.graphs = {}
        self.events = {}
        self._handle_counter = itertools.count(1)

    def __getattr__(self, name):
        real_member = getattr(self.real_module, name)
        if not inspect.isroutine(real_member):
            return real_member

        def call_fake(*arguments):
            signature = inspect.signature(real_member)
            for parameter_name, value in signature.bind(*arguments).arguments.items():
                type_name = str(signature.parameters[parameter_name].annotation)
                assert isinstance(value, getattr(self.real_module, type_name, object))
            self.call_counts[name] += 1
            result = getattr(self, f"_{name}")(*arguments) or ()
            if isinstance(result, self.real_module.cudaError_t):
                return result, None
            return self.real_module.cudaError_t(0), *result

        return call_fake

    def enqueue_operation(self, stream_handle, operation):
        stream = self.streams[int(stream_handle)]
        stream = stream.origin or stream
        (stream.queue if stream.capture is None else stream.capture).append(operation)

    def get_memory_view(self, memory_type, address, size):
        assert any(
            block_address <= address and address + size <= block_address + len(block)
            for block_address, block in self.allocations[memory_type].items()
        )
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def _allocate_memory(self, memory_type, size):
        block = np.full(size, 0xFF, np.uint8)  # NaN, until it is written
        self.allocations[memory_type][block.ctypes.data] = block
        return [block.ctypes.data]

    def _register_graph(self, handle_type, operations):
        handle = next(self._handle_counter)
        self.graphs[handle] = operations
        return [handle_type(handle)]

    def _cudaGetDeviceCount(self):
        return [self.device_count]

    def _cudaGetDevice(self):
        return [0]

    def _cudaGetDeviceProperties(self, device):
        properties = self.real_module.cudaDeviceProp()
        properties.name = self.device_name.ljust(256, b"\0")
        for name, value in self.properties.items():
            setattr(properties, name, value)
        return [properties]

    def _cudaHostAlloc(self, size, flags):
        assert flags == self.real_module.cudaHostAllocMapped
        return self._allocate_memory("Host", size)

    def _cudaHostGetDevicePointer(self, address, flags):
        self.get_memory_view("Host", address, 1)
        return [address]

    def _cudaMalloc(self, size):
        return self._allocate_memory("Device", size)

    def _cudaFreeHost(self, address):
        del self.allocations["Host"][address]

    def _cudaFree(self, address):
        del self.allocations["Device"][address]

    def _cudaDeviceGetStreamPriorityRange(self):
        return [0, -5]

    def _cudaStreamCreateWithPriority(self, flags, priority):
        handle = next(self._handle_counter)
        self.streams[handle] = SimpleNamespace(
            priority=priority, queue=[], capture=None, origin=None, is_invalidated=False
        )
        return [self.real_module.cudaStream_t(handle)]

    def _cudaStreamDestroy(self, stream_handle):
        del self.streams[int(stream_handle)]

    def _cudaMemcpyAsync(self, destination, source, size, direction, stream_handle):
        source_type, destination_type = direction.name.removeprefix("cudaMemcpy").split("To")

        def copy_memory():
            destination_view = self.get_memory_view(destination_type, destination, size)
            np.copyto(destination_view, self.get_memory_view(source_type, source, size))

        self.enqueue_operation(stream_handle, copy_memory)

    def _cudaMemcpy(self, destination, source, size, direction):
        assert direction.name == "cudaMemcpyHostToDevice"
        ctypes.memmove(self.get_memory_view("Device", destination, size).ctypes.data, source, size)

    def _cudaStreamQuery(self, stream_handle):
        if not self.busy_query_count:
            return None
        self.busy_query_count -= 1
        return self.real_module.cudaError_t.cudaErrorNotReady

    def _cudaStreamSynchronize(self, stream_handle):
        if not int(stream_handle):  # the default stream has only synchronous copies
            return
        stream = self.streams[int(stream_handle)]
        assert stream.capture is None
        while stream.queue:
            stream.queue.pop(0)()

    def _cudaEventCreateWithFlags(self, flags):
        return [self.real_module.cudaEvent_t(next(self._handle_counter))]

    def _cudaEventRecord(self, event, stream_handle):
        self.events[int(event)] = self.streams[int(stream_handle)]

    def _cudaStreamWaitEvent(self, stream_handle, event, flags):
        """Fork or join. A forked stream appends to its origin's work, which is one valid order of execution."""
        stream = self.streams[int(stream_handle)]
        recorded_stream = self.events[int(event)]
        if recorded_stream.origin is stream:
            recorded_stream.origin = None
        else:
            stream.origin = recorded_stream

    def _cudaEventDestroy(self, event):
        del self.events[int(event)]

    def _cudaStreamBeginCapture(self, stream_handle, mode):
        self.streams[int(stream_handle)].capture = []

    def _cudaStreamEndCapture(self, stream_handle):
        stream = self.streams[int(stream_handle)]
        assert not any(other.origin is stream for other in self.streams.values()), "a fork was not joined"
        operations = stream.capture
        stream.capture = None
        if stream.is_invalidated:
            stream.is_invalidated = False
            return self.real_module.cudaError_t.cudaErrorStreamCaptureInvalidated
        return self._register_graph(self.real_module.cudaGraph_t, operations)

    def _cudaGraphInstantiate(self, graph, flags):
        return self._register_graph(self.real_module.cudaGraphExec_t, self.graphs[int(graph)])

    def _cudaGraphLaunch(self, graph, stream_handle):
        assert isinstance(graph, self.real_module.cudaGraphExec_t)
        self.streams[int(stream_handle)].queue += self.graphs[int(graph)]

    def _cudaGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    _cudaGraphExecDestroy = _cudaGraphDestroy

    def _cudaGetLastError(self):
        pass
