"""The actor and the critic, and their checkpoint file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonic_ros.errors import InputError
from sonic_ros.files import require_file, write_atomically
from sonic_ros.robot import joints
from training import environment, mirror, policy
from training.network import Network


class Agent:
    """The state that a checkpoint stores.

    Attributes:
        seed: Seeds the initial weights and the training run.
        iteration: The number of completed training iterations.
        actor: The policy network.
        critic: The value network.
        log_std: The log of the exploration noise's standard deviation, for each controlled joint.
        joint_range: (2, 29): the minimum and maximum reference angles in training, rad, hardware order.
    """

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.seed = seed
        self.iteration = 0
        self.actor = Network(policy.INPUT_MIRROR, (256, 128, 64), policy.OUTPUT_MIRROR, rng)
        self.critic = Network(environment.CRITIC_MIRROR, (256, 128), mirror.EVEN, rng)
        self.log_std = np.full(policy.NUM_CONTROLLED, -1.0, np.float32)
        self.joint_range = np.stack([joints.DEFAULT_POSE, joints.DEFAULT_POSE])

    def save_checkpoint(self, path: Path) -> None:
        """Replace `path` atomically, so that an interrupted run leaves a complete file."""
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, seed=self.seed, iteration=self.iteration, **self._get_arrays())

    @classmethod
    def from_checkpoint(cls, path: Path) -> "Agent":
        """Load an agent. Raise `InputError` if the file is missing, or does not match these networks."""
        hint = "Create one with `python -m training.train`."
        try:
            with np.load(require_file(path, "a checkpoint", hint)) as checkpoint:
                agent = cls(int(checkpoint["seed"]))
                agent.iteration = int(checkpoint["iteration"])
                for key, array in agent._get_arrays().items():
                    array[...] = checkpoint[key]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path}: this is not a checkpoint of these networks. {hint}") from None
        return agent

    def _get_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by their keys in the checkpoint file."""
        arrays: dict[str, NDArray[Any]] = {"log_spread": self.log_std, "joint_range": self.joint_range}
        for name, network in (("actor", self.actor), ("critic", self.critic)):
            arrays[f"{name}_moments"] = network.normaliser.moments
            arrays |= {f"{name}_{i}": array for i, array in enumerate(network.parameters)}
        return arrays
