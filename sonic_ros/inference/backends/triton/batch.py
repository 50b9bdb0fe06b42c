"""The engine that runs one policy on a batch of observations."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sonic_ros.arrays import Tensor
from sonic_ros.inference.network import Mode, RunFunction


@dataclass(eq=False, kw_only=True)
class BatchPolicyEngine:
    """The buffers of a `PolicyEngine`, with one row for each sample.

    Attributes:
        encoder_input: Column 0 is each sample's encoder mode.
        decoder_input: The token and the other observation terms.
        token: A view of the token's columns of `decoder_input`.
        action: The decoder's output, in policy order.
        description: The backend, and the results of its self-check.
        encoder_functions: Compute every sample's `token` in one mode.
        decoder_function: Computes `action` from `decoder_input`.
        fused_functions: Compute every sample's `token` and `action` in one mode. Empty if they cannot be fused.
    """

    encoder_input: Tensor
    decoder_input: Tensor
    token: Tensor
    action: Tensor
    description: str
    encoder_functions: Mapping[Mode, RunFunction]
    decoder_function: RunFunction
    fused_functions: Mapping[Mode, RunFunction]

    def run(self) -> None:
        """Compute `token` and `action`, in one launch if all samples have the same mode.

        Raises:
            ValueError: A sample's encoder mode is unknown.
        """
        modes = [None] if None in self.encoder_functions else np.unique(self.encoder_input[:, 0]).tolist()
        for mode in modes:
            if mode not in self.encoder_functions:
                raise ValueError(f"Encoder mode {mode:g} is not one of {list(self.encoder_functions)}.")
        if len(modes) == 1 and self.fused_functions:
            self.fused_functions[modes[0]]()
            return
        tokens = np.empty_like(self.token)
        for mode in modes:
            self.encoder_functions[mode]()
            np.copyto(tokens, self.token, where=mode is None or self.encoder_input[:, :1] == mode)
        self.token[:] = tokens
        self.decoder_function()
