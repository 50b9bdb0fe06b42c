"""Selects each network's backend, and records the reasons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sonic_ros.errors import CheckError
from sonic_ros.inference.backends import registry
from sonic_ros.inference.network import BackendUnavailableError, Network, Runner


class BackendSelector:
    """Opens the networks of one engine.

    Args:
        requested_backends: Every name that will be passed to `open_runner`. They determine where buffers
            are allocated.
        is_policy: True for an encoder and a decoder, whose GPU stream has the highest priority. Any other
            graph's has the lowest.
        fp16: Whether dense layers use half precision on a GPU.

    Raises:
        InputError: A requested backend is unknown, or is a device backend and unavailable.
    """

    def __init__(self, requested_backends: Sequence[str], *, is_policy: bool, fp16: bool) -> None:
        self._is_policy = is_policy
        self._fp16 = fp16
        self._requested_backends = requested_backends
        self._device_backends: dict[str, registry.DeviceBackend] = {}
        self._runner_descriptions: list[str] = []
        self._skip_reasons: dict[str, None] = {}  # an ordered set
        candidates: list[str] = []
        for name in requested_backends:
            registry.validate_backend(name)
            candidates += registry.get_candidate_names(name, is_policy=is_policy)
            if not is_policy and registry.is_policy_only(name):
                self._record_skip_reason(name, "it runs only encoders and decoders")
        for name in dict.fromkeys(candidates):
            create_device_backend = registry.BACKENDS[name].create_device_backend
            try:
                if create_device_backend:
                    self._device_backends[name] = create_device_backend(is_policy)
            except (BackendUnavailableError, CheckError) as error:
                if name in requested_backends:
                    raise
                self._record_skip_reason(name, error)

    @property
    def description(self) -> str:
        """The backend of each opened network, followed by the reasons why others were skipped."""
        return "; ".join([*self._runner_descriptions, *self._skip_reasons])

    def allocate_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a buffer that every candidate backend can use."""
        for backend in self._device_backends.values():
            return backend.device.allocate_pinned_zeros(shape, dtype)
        return np.zeros(shape, dtype)

    def open_runner(self, network: Network, backend: str) -> Runner:
        """Load, check and warm up `network` on `backend`. Only `auto` falls back after a failure.

        Raises:
            InputError: The backend is unavailable, or ONNX Runtime cannot run the graph.
            CheckError: The network fails to build, or fails the self-check.
        """
        *preferred_candidates, last_candidate = registry.get_candidate_names(
            backend, is_policy=self._is_policy
        )
        for name in preferred_candidates:
            if name in self._device_backends or registry.BACKENDS[name].open_runner:
                try:
                    return self._open_candidate(network, name)
                except (BackendUnavailableError, CheckError) as error:
                    self._record_skip_reason(name, error)
        try:
            return self._open_candidate(network, last_candidate)
        except CheckError as error:
            version_hint = f"Try another version of backend `{last_candidate}`'s library"
            hint = "Disable fp16" if self._fp16 else version_hint
            raise CheckError(f"{error} {hint}, or choose backend `cpu`.") from None

    def fuse_runners(self, encoder: Runner, decoder: Runner) -> Runner | None:
        """Return a runner of both networks, or None unless one backend runs both and can fuse them.

        Their buffers are overwritten.

        Raises:
            CheckError: The fused runner of a backend that was requested by name fails the self-check.
        """
        for name, backend in self._device_backends.items():
            try:
                fused_runner = backend.fuse_runners(encoder, decoder)
            except CheckError as error:
                if name in self._requested_backends:
                    raise
                self._runner_descriptions.append(f"not fused ({error})")
                return None
            if fused_runner:
                self._runner_descriptions.append(f"each tick: {fused_runner.description}")
                return fused_runner
        return None

    def _open_candidate(self, network: Network, name: str) -> Runner:
        open_runner = registry.BACKENDS[name].open_runner
        if open_runner:
            runner = open_runner(network, self._fp16)
        else:
            runner = self._device_backends[name].open_runner(network, fp16=self._fp16)
        prefix = "" if network.role == "graph" else f"{network.role}: "
        self._runner_descriptions.append(prefix + runner.description)
        network.clear_buffers()
        return runner

    def _record_skip_reason(self, name: str, cause: Exception | str) -> None:
        reason = cause.reason if isinstance(cause, BackendUnavailableError) else cause
        self._skip_reasons[f"not `{name}` ({reason})"] = None
