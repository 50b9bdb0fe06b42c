"""A fake CUDA driver that runs the real kernels in Triton's interpreter, in the simulated runtime's memory."""

import inspect
import pickle

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from sonic_ros.inference.backends.triton import compiler, kernels

SCRATCH_POINTER_COUNT = 2


class SimulatedDriver:
    """Replaces the module `cuda.bindings.driver`. A binary is a pickled `KernelSpec`.

    Attributes:
        launches: The spec of each launch, and whether it was allowed to overlap its predecessor.
        load_status: What `cuModuleLoadData` returns.
    """

    def __init__(self, real_module, runtime):
        self.real_module = real_module
        self.runtime = runtime
        self.modules = {}
        self.launches = []
        self.load_status = real_module.CUresult.CUDA_SUCCESS

    def __getattr__(self, name):
        real_member = getattr(self.real_module, name)
        if not inspect.isroutine(real_member):
            return real_member

        def call_fake(*arguments):
            inspect.signature(real_member).bind(*arguments)
            return getattr(self, f"_{name}")(*arguments)

        return call_fake

    def _cuModuleLoadData(self, image):
        handle = max(self.modules, default=0) + 1
        self.modules[handle] = pickle.loads(image)
        return self.load_status, handle

    def _cuModuleUnload(self, handle):
        del self.modules[handle]

    def _cuModuleGetFunction(self, handle, name):
        assert name.decode() == self.modules[handle].name
        return self.real_module.CUresult.CUDA_SUCCESS, handle

    def _cuLaunchKernelEx(self, config, handle, parameters, extra):
        spec = self.modules[handle]
        addresses, _ = parameters
        assert len(addresses) == len(spec.pointer_types) + SCRATCH_POINTER_COUNT
        assert config.blockDimX == 32 * spec.warp_count
        self.launches.append((spec, config.numAttrs == 1))
        block_count = config.gridDimX
        self.runtime.enqueue_operation(config.hStream, lambda: interpret_kernel(spec, block_count, addresses))
        return (self.real_module.CUresult.CUDA_SUCCESS,)


class SimulatedCublas:
    """Replaces the cuBLAS library, with BLAS's column-major semantics. A handle is its stream."""

    def __init__(self, runtime):
        self.runtime = runtime

    def cublasSetStream_v2(self, handle, stream):
        handle.value = stream.value
        return 0

    def cublasSgemv_v2(self, handle, transpose, m, n, alpha, a, lda, x, incx, beta, y, incy):
        assert (transpose, alpha._obj.value, beta._obj.value, incx, incy) == (1, 1, 0, 1, 1)

        def get_view(pointer, size):
            return self.runtime.get_memory_view("Device", pointer.value, 4 * size).view(np.float32)

        matrix = get_view(a, lda * n).reshape((lda, n), order="F")[:m]
        self.runtime.enqueue_operation(
            handle.value, lambda: np.matmul(matrix.T, get_view(x, m), get_view(y, n))
        )
        return 0

    def _return_success(self, *arguments):
        return 0

    cublasCreate_v2 = cublasDestroy_v2 = cublasSetWorkspace_v2 = _return_success


def install_interpreter(monkeypatch, runtime):
    """Interpret in place of compiling, and check each memory access against `runtime`'s allocations.

    TRITON_INTERPRET would have to be set before Triton's import, and then this process could not compile.
    """

    def create_binary(spec, architecture, force_rebuild=False):
        return compiler.KernelBinary(pickle.dumps(spec), 0, len(spec.pointer_types) + SCRATCH_POINTER_COUNT)

    def call_interpreted(function, *arguments, **options):
        return interpreter.InterpretedFunction(function.fn).rewrite()(*arguments, **options)

    def check_bounds(method_name, mask_index):
        method = getattr(interpreter.InterpreterBuilder, method_name)

        def access_memory(builder, *arguments):
            pointers = arguments[0].data
            pointers = pointers[np.broadcast_to(arguments[mask_index].data.astype(bool), pointers.shape)]
            is_valid = np.zeros(pointers.shape, bool)
            for address, block in (runtime.allocations["Host"] | runtime.allocations["Device"]).items():
                is_valid |= (address <= pointers) & (pointers < address + len(block))
            assert is_valid.all(), f"{method_name} is out of bounds"
            return method(builder, *arguments)

        monkeypatch.setattr(interpreter.InterpreterBuilder, method_name, access_memory)

    monkeypatch.setattr(compiler, "load_binary", create_binary)
    monkeypatch.setattr(JITFunction, "__call__", call_interpreted)
    # Triton's own functions see only `triton.language.core`, which the interpreter patches for these globals.
    monkeypatch.setattr(kernels, "core", tl.core, raising=False)
    for name in ("gdc_launch_dependents", "gdc_wait"):  # inline assembly; interpreted kernels never overlap
        monkeypatch.setattr(kernels, name, lambda: None)
    check_bounds("create_masked_load", 1)
    check_bounds("create_masked_store", 2)


def interpret_kernel(spec, block_count, addresses):
    pointers = []
    for pointer_type, address in zip(spec.pointer_types, addresses, strict=False):
        assert address % 16 == 0 or not pointer_type.is_aligned
        dtype = tl.str_to_ty(f"*{pointer_type.element_type}", None)
        pointers.append(tl.tensor(interpreter.TensorHandle(np.array([address], np.uint64), dtype), dtype))
    function = interpreter.InterpretedFunction(getattr(kernels, spec.name).fn)
    with np.errstate(all="ignore"):
        function[(block_count,)](*pointers, **spec.constants)
