"""Loads compiled kernels and enqueues them through the CUDA driver, in place of Triton's PyTorch launcher."""

import ctypes
import weakref
from importlib import import_module
from typing import Any, NamedTuple

from sonic_ros.errors import CheckError
from sonic_ros.inference.backends import cuda
from sonic_ros.inference.backends.triton import compiler


class Launch(NamedTuple):
    """One launch of a kernel.

    Attributes:
        spec: The kernel.
        block_count: The number of thread blocks.
        addresses: The device pointer for each of `spec.pointer_types`.
    """

    spec: compiler.KernelSpec
    block_count: int
    addresses: tuple[int, ...]


class Launcher:
    """Owns the kernels that are loaded on `device`."""

    def __init__(self, device: cuda.Device) -> None:
        self._device = device
        self._driver = import_module("cuda.bindings.driver")
        self._kernels: dict[str, tuple[Any, compiler.KernelBinary]] = {}

    def bind_launch(self, launch: Launch, stream: cuda.Stream, *, can_overlap: bool) -> cuda.StreamOperation:
        """Compile and load a kernel, and return the operation that enqueues it.

        Args:
            launch: The kernel and its arguments.
            stream: The stream to enqueue it on.
            can_overlap: Whether it may start before the previous kernel on `stream` ends.

        Raises:
            CheckError: The kernel fails to compile or to load.
        """
        driver = self._driver
        function, binary = self._load_kernel(launch.spec)
        config = driver.CUlaunchConfig()
        config.gridDimX = launch.block_count
        config.blockDimX = compiler.WARP_SIZE * launch.spec.warp_count
        for dimension in ("gridDimY", "gridDimZ", "blockDimY", "blockDimZ"):
            setattr(config, dimension, 1)
        config.sharedMemBytes = binary.shared_memory_bytes
        config.hStream = driver.CUstream(int(stream.handle))
        if can_overlap:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs = [attribute]
            config.numAttrs = 1
        addresses = launch.addresses + (0,) * (binary.parameter_count - len(launch.addresses))
        parameters = (addresses, (ctypes.c_void_p,) * len(addresses))
        return lambda: self._call_driver("cuLaunchKernelEx", config, function, parameters, 0)

    def _load_kernel(self, spec: compiler.KernelSpec) -> tuple[Any, compiler.KernelBinary]:
        key = repr(spec)
        if key not in self._kernels:
            architecture = self._device.architecture
            binary = compiler.load_binary(spec, architecture)
            status, module = self._driver.cuModuleLoadData(binary.cubin)
            if status:  # the cached binary may be from an earlier value of TRITON_PTXAS_PATH
                binary = compiler.load_binary(spec, architecture, force_rebuild=True)
                status, module = self._driver.cuModuleLoadData(binary.cubin)
            if status:
                raise CheckError(
                    f"The NVIDIA driver cannot load Triton's {spec.name} ({status.name}). Upgrade the driver, "
                    "or set TRITON_PTXAS_PATH to the ptxas of a CUDA version that it supports."
                )
            weakref.finalize(self, self._driver.cuModuleUnload, module).atexit = False
            self._kernels[key] = (
                self._call_driver("cuModuleGetFunction", module, spec.name.encode()),
                binary,
            )
        return self._kernels[key]

    def _call_driver(self, function_name: str, *arguments: object) -> Any:
        return cuda.call_checked(self._driver, function_name, *arguments)
