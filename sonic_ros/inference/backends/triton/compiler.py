"""Compiles the kernels ahead of time, which needs no GPU, no PyTorch and no C compiler."""

import functools
import importlib.metadata
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sonic_ros.errors import CheckError
from sonic_ros.inference import cache
from sonic_ros.inference.network import BackendUnavailableError

PACKAGE_NAME = "triton"
MIN_VERSION = (3, 6)
WARP_SIZE = 32
_KERNELS_PATH = Path(__file__).with_name("kernels.py")


class PointerType(NamedTuple):
    """The type of a kernel's pointer parameter.

    Attributes:
        element_type: Triton's name for it, such as "fp32".
        is_aligned: Whether the address is a multiple of 16 bytes, which permits vector loads.
    """

    element_type: str = "fp32"
    is_aligned: bool = True


@dataclass(frozen=True)
class KernelSpec:
    """One specialisation of a kernel.

    Attributes:
        name: A function in `kernels`.
        pointer_types: The types of its leading parameters.
        constants: Its remaining parameters, by name.
        warp_count: The warps in a thread block.
    """

    name: str
    pointer_types: tuple[PointerType, ...]
    constants: dict[str, int | str]
    warp_count: int


class KernelBinary(NamedTuple):
    """A compiled kernel.

    Attributes:
        cubin: The machine code.
        shared_memory_bytes: The dynamic shared memory of a thread block.
        parameter_count: Includes the scratch pointers that Triton appends, which these kernels do not use.
    """

    cubin: bytes
    shared_memory_bytes: int
    parameter_count: int


def get_triton_version() -> str:
    """Return Triton's version without importing it. Raise `BackendUnavailableError` if it is unusable."""
    hint = "Run `pip install --upgrade triton`."
    try:
        version = importlib.metadata.version(PACKAGE_NAME)
    except importlib.metadata.PackageNotFoundError:
        raise BackendUnavailableError("triton", "Triton is not installed", hint) from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_VERSION:
        raise BackendUnavailableError("triton", f"Triton {version} is older than 3.6", hint)
    return version


def load_binary(spec: KernelSpec, architecture: int, *, force_rebuild: bool = False) -> KernelBinary:
    """Return the machine code of `spec`, from the cache if possible.

    Args:
        spec: The kernel.
        architecture: The compute capability times ten, such as 87 for Orin.
        force_rebuild: Compile even if it is cached.

    Raises:
        CheckError: Triton fails to compile it.
    """

    def write_binary(directory: Path) -> None:
        kernel = compile_kernel(spec, architecture)
        (directory / "cubin").write_bytes(kernel.asm["cubin"])
        parameter_list = kernel.asm["ptx"].partition(".entry")[2].partition(")")[0]
        sizes = [kernel.metadata.shared, parameter_list.count(".param ")]
        (directory / "sizes.json").write_text(json.dumps(sizes))

    key = (_get_toolchain_key(), architecture, spec)
    directory = cache.get_or_build_entry("triton", key, write_binary, force_rebuild=force_rebuild)
    return KernelBinary(
        (directory / "cubin").read_bytes(), *json.loads((directory / "sizes.json").read_text())
    )


def compile_kernel(spec: KernelSpec, architecture: int) -> Any:
    """Return Triton's `CompiledKernel` for `spec`. Raise `CheckError` if Triton fails."""
    try:
        import triton
        from triton.backends.compiler import GPUTarget

        from sonic_ros.inference.backends.triton import kernels

        function = getattr(kernels, spec.name)
        pointers = zip(function.arg_names, spec.pointer_types, strict=False)
        signature = {name: f"*{pointer.element_type}" for name, pointer in pointers}
        signature |= dict.fromkeys(function.arg_names[len(signature) :], "constexpr")
        alignments = {
            (index,): [["tt.divisibility", 16]]
            for index, pointer in enumerate(spec.pointer_types)
            if pointer.is_aligned
        }
        source = triton.compiler.ASTSource(function, signature, spec.constants, alignments)
        target = GPUTarget("cuda", architecture, WARP_SIZE)
        options = {"num_warps": spec.warp_count, "enable_fp_fusion": True}
        with tempfile.TemporaryDirectory() as directory, triton.knobs.cache.scope():
            triton.knobs.cache.dir = directory  # the binary is stored in this package's cache instead
            kernel = triton.compile(source, target=target, options=options)
    except Exception as error:  # Triton's passes and ptxas raise unrelated types
        cause = " ".join(str(error).split())[-300:]
        raise CheckError(f"Triton cannot compile {spec.name} for sm_{architecture} ({cause}).") from error
    return kernel


@functools.cache
def _get_toolchain_key() -> str:
    return f"{get_triton_version()} {cache.compute_digest([_KERNELS_PATH, Path(__file__)])}"
