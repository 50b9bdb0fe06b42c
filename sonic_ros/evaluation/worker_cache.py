"""What a worker keeps between tasks: one model's engines, the simulated robots, and the last clip file."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import mujoco

from sonic_ros.errors import CheckError, InputError
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.provenance import compute_clip_hash, compute_model_hash, compute_scene_hash
from sonic_ros.evaluation.shared_robot import SharedModel, SharedModelG1
from sonic_ros.inference.batching import BatchNetworks, open_batch_networks
from sonic_ros.inference.engine import PolicyEngine
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.load import read_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import ModelFiles
from sonic_ros.sim.robot import SimulatedG1

DEFAULT_BATCH_SIZE = 64

logger = logging.getLogger(__name__)


class PolicyKey(NamedTuple):
    """The fields of `Evaluation` that determine its engines."""

    files: ModelFiles
    model_hash: str
    backend: str
    batch_size: int


class LoadedPolicy:
    """A model's specification, and its engines, which are opened on first use.

    Raises:
        InputError: The model is invalid, or its files do not have the hash in `key`.
    """

    def __init__(self, key: PolicyKey) -> None:
        self.key = key
        self.model_spec = load_model_spec(key.files, log_issues=False)  # each worker would repeat them
        if key.model_hash and compute_model_hash(key.files) != key.model_hash:
            raise InputError(
                f"{key.files.decoder}: a worker reads other model files than those with which the evaluation "
                "started. Give every worker the same files, and do not overwrite them during the evaluation."
            )

    @cached_property
    def engine(self) -> PolicyEngine:
        """The engine for one episode at a time."""
        return self.model_spec.open_engine(self.key.backend)

    @cached_property
    def batch_networks(self) -> BatchNetworks | None:
        """The batched networks, or None if they cannot be opened and no batch size was requested."""
        files = self.key.files
        config = self.model_spec.config
        assert files.encoder is not None
        try:
            return open_batch_networks(
                files.encoder,
                files.decoder,
                token_slice=config.token_slice,
                modes=self.model_spec.input_modes,
                backend=self.key.backend,
                batch_size=self.key.batch_size or DEFAULT_BATCH_SIZE,
                fp16=config.encoder_fp16,
            )
        except CheckError as error:
            if self.key.batch_size:
                raise CheckError(f"{error} Use --batch-size 1.") from None
            logger.warning("%s Running one episode at a time.", error)
            return None


class WorkerCache(threading.local):
    """Has separate contents in each thread, since a Dask worker may run several tasks at once."""

    def __init__(self) -> None:
        self.clear_contents()

    def clear_contents(self) -> None:
        """Free everything."""
        self._policy: LoadedPolicy | None = None
        self._idle_robots: list[SimulatedG1] = []
        self._shared_model: SharedModel | None = None
        self._world_key: object = None
        self.clear_clips()

    def clear_clips(self) -> None:
        """Free the last clip file, so that it is read again."""
        self._clip_key: object = None
        self._clips: list[Motion] = []
        self._hashed_path: Path | None = None
        self._clip_hash = ""

    def get_policy(self, key: PolicyKey) -> LoadedPolicy:
        """Return the policy of `key`, which replaces any other."""
        if self._policy is None or self._policy.key != key:
            self._policy = None  # frees its weights first
            self._policy = LoadedPolicy(key)
        return self._policy

    def get_clips(self, path: Path, fps: float | None, orders: ColumnOrders) -> list[Motion]:
        """Return the result of `read_clips`. The seeds of a clip, and the clips of a file, share one read."""
        if self._clip_key != (path, fps, orders):
            self._clip_key = None
            self._clips = []  # frees them first
            self._clips = read_clips(path, fps, orders)
            self._clip_key = (path, fps, orders)
        return self._clips

    def get_clip_hash(self, path: Path) -> str:
        """Return `compute_clip_hash(path)`. The seeds of a clip, and the clips of a file, share one read."""
        if path != self._hashed_path:
            self._clip_hash = compute_clip_hash(path)
            self._hashed_path = path
        return self._clip_hash

    def load_world(self, conditions: Conditions) -> None:
        """Build the world and the payload of `conditions` for `borrow_robot`, unless they are the present ones.

        Raises:
            InputError: The scene is invalid, or its files do not have the hash in `conditions`.
        """
        world = conditions.world
        key = (world, conditions.scene_hash, conditions.payload_mass)
        if key == self._world_key:
            return
        if conditions.scene_hash and compute_scene_hash(world) != conditions.scene_hash:
            raise InputError(
                f"{world.scene}: a worker reads other scene files than those with which the evaluation started. "
                "Give every worker the same files, and do not overwrite them during the evaluation."
            )
        template = SimulatedG1(world=world)
        template.model.body("torso_link").mass += conditions.payload_mass
        mujoco.mj_setConst(template.model, template.data)
        self._shared_model = SharedModel(template.model, world)
        self._idle_robots = []
        self._world_key = key

    @contextlib.contextmanager
    def borrow_robot(self) -> Iterator[SimulatedG1]:
        """Yield a robot that no other episode uses, in the world of the last `load_world`."""
        assert self._shared_model is not None
        robot = self._idle_robots.pop() if self._idle_robots else SharedModelG1(self._shared_model)
        try:
            yield robot
        finally:
            self._idle_robots.append(robot)


WORKER_CACHE = WorkerCache()
