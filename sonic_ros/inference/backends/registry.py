"""The backends by name. To add one, add its entry to `BACKENDS`."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from sonic_ros.errors import InputError
from sonic_ros.inference.backends import cpu, gpu
from sonic_ros.inference.backends.cuda import Device
from sonic_ros.inference.backends.triton.backend import TritonBackend
from sonic_ros.inference.network import Network, Runner

AUTO_BACKEND = "auto"


class DeviceBackend(Protocol):
    """A backend whose networks share a CUDA stream, and use pinned buffers from `device`."""

    device: Device

    def open_runner(self, network: Network, *, fp16: bool) -> Runner:
        """Load, check and warm up `network`. Raise `BackendUnavailableError` or `CheckError`."""

    def fuse_runners(self, encoder: Runner, decoder: Runner) -> Runner | None:
        """Return a checked runner of both networks, or None if this backend cannot fuse them."""


class Backend(NamedTuple):
    """An entry of the registry. Exactly one of `open_runner` and `create_device_backend` is set.

    Attributes:
        open_runner: Loads, checks and warms up a network, given `fp16`. Raises `BackendUnavailableError` or
            `CheckError`.
        create_device_backend: Creates the state of one engine, given whether that has high priority. Raises
            the same errors.
        is_auto_candidate: Whether `auto` tries this backend.
        is_policy_only: Whether it runs only encoders and decoders, and so not the planner.
    """

    open_runner: Callable[[Network, bool], Runner] | None = None
    create_device_backend: Callable[[bool], DeviceBackend] | None = None
    is_auto_candidate: bool = True
    is_policy_only: bool = False


# In the order in which `auto` tries them. TensorRT is first until the Triton kernels are measured beside it.
BACKENDS = {
    "tensorrt": Backend(create_device_backend=lambda is_high: gpu.TensorRtBackend(is_high_priority=is_high)),
    "triton": Backend(create_device_backend=lambda _: TritonBackend(), is_policy_only=True),
    "cuda": Backend(lambda network, fp16: gpu.open_cuda_provider_runner(network, fp16=fp16)),
    "cpu": Backend(lambda network, _: cpu.open_tuned_runner(network)),
    "onnxruntime": Backend(lambda network, _: cpu.open_reference_runner(network), is_auto_candidate=False),
}
BACKEND_NAMES = (AUTO_BACKEND, *BACKENDS)


def validate_backend(name: str) -> None:
    """Raise `InputError` unless `name` is one of `BACKEND_NAMES`."""
    if name not in BACKEND_NAMES:
        raise InputError(f"Unknown backend {name!r}; expected one of: {', '.join(BACKEND_NAMES)}.")


def validate_planner_backend(name: str) -> None:
    """Raise `InputError` unless `name`, which was given for the planner alone, can run a planner."""
    validate_backend(name)
    if is_policy_only(name):
        names = ", ".join(other for other in BACKEND_NAMES if not is_policy_only(other))
        raise InputError(
            f"planner_backend is {name!r}, which cannot run a planner; expected one of: {names}."
        )


def is_policy_only(name: str) -> bool:
    """Return whether `name` is a backend that runs only encoders and decoders."""
    return name in BACKENDS and BACKENDS[name].is_policy_only


def get_candidate_names(name: str, *, is_policy: bool) -> list[str]:
    """Return the keys of `BACKENDS` to try, in order, when the backend `name` is requested.

    Args:
        name: One of `BACKEND_NAMES`.
        is_policy: Whether the network is an encoder or a decoder. If not, a policy-only `name` means `auto`.
    """
    if name != AUTO_BACKEND and (is_policy or not is_policy_only(name)):
        return [name]
    return [
        candidate
        for candidate, backend in BACKENDS.items()
        if backend.is_auto_candidate and (is_policy or not backend.is_policy_only)
    ]
