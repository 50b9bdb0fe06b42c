"""Runs the tasks of one model in this process, in batches if its networks are large."""

import copy
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from sonic_ros.errors import CheckError, CommandRejectedError, InputError
from sonic_ros.evaluation.conditions import Conditions, Criteria
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.protocols import count_played_frames, follow_velocity, track_clip
from sonic_ros.evaluation.task import ClipFile, FileContents, Reply, Task, TaskResult
from sonic_ros.evaluation.tracking_metrics import TrackingMetrics, compute_tracking_metrics
from sonic_ros.evaluation.worker_cache import DEFAULT_BATCH_SIZE, WORKER_CACHE, LoadedPolicy, PolicyKey
from sonic_ros.inference.batching import BATCH_BACKENDS
from sonic_ros.inference.batching_scheduler import Clock, run_batched_jobs
from sonic_ros.inference.engine import PolicyEngine
from sonic_ros.motion.decoding.orders import UNKNOWN_ORDERS, ColumnOrders
from sonic_ros.motion.motion import Motion
from sonic_ros.parameters.fields import assign_values
from sonic_ros.pipeline.components_file import add_plugin_directory
from sonic_ros.pipeline.controller import Controller
from sonic_ros.pipeline.settings import Settings
from sonic_ros.planning.planner import read_planner_spec
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.sensors.noise import SensorNoise

DEFAULT_VELOCITY_DURATION = 20.0  # s
MIN_BATCHED_RUN_COUNT = 8  # fewer runs are faster on the CPU backend's integer kernel
_BATCH_THRESHOLD_BYTES = 8 << 20  # a smaller decoder stays in the CPU cache


def _describe_error(error: Exception) -> str:
    is_expected = isinstance(error, InputError | CommandRejectedError)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model, the conditions to evaluate it under, and the success criteria.

    Attributes:
        files: The model.
        model_hash: Unless it is empty, a worker refuses files that have another `compute_model_hash`.
        backend: Name of the inference backend.
        batch_size: The number of clips to run at once. 0 selects it by the model, the backend and `run_count`.
        run_count: The number of this model's runs in the whole evaluation. A task's engine depends on this, not
            on the tasks that remain or that share its worker, so that its result is reproducible.
        stages: The entries of a components file.
        components_file: Plugins are importable from its directory.
        parameters: The controller's parameters that differ from the defaults, by dotted name.
        encoder_mode: The ID of the mode in which clips are tracked; None selects the first usable one.
        fps: Frame rate of clip files that store none.
        orders: Joint and quaternion orders of clip files.
        conditions: The world and the disturbances.
        criteria: What fails a run.
        should_keep_traces: Return each episode's trace, for a report or a video.
    """

    files: ModelFiles
    model_hash: str = ""
    backend: str = "auto"
    batch_size: int = 0
    run_count: int = 1
    stages: Mapping[str, Any] = field(default_factory=dict)
    components_file: Path | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    encoder_mode: int | None = None
    fps: float | None = None
    orders: ColumnOrders = UNKNOWN_ORDERS
    conditions: Conditions = field(default_factory=Conditions)
    criteria: Criteria = field(default_factory=Criteria)
    should_keep_traces: bool = False

    @property
    def max_batch_size(self) -> int:
        """The largest number of episodes that run at once."""
        if self.batch_size:
            return self.batch_size
        if self.files.encoder is None or self.backend not in BATCH_BACKENDS:
            return 1
        return DEFAULT_BATCH_SIZE if self.files.decoder.stat().st_size > _BATCH_THRESHOLD_BYTES else 1

    def _should_batch(self, task: Task) -> bool:
        if isinstance(task.goal, Velocity) or self.max_batch_size == 1:  # each controller loads a planner
            return False
        is_one_of_many = isinstance(task.goal, ClipFile) and task.goal.clip_index is not None
        return bool(self.batch_size) or is_one_of_many or self.run_count >= MIN_BATCHED_RUN_COUNT

    def _get_policy(self) -> LoadedPolicy:
        return WORKER_CACHE.get_policy(PolicyKey(self.files, self.model_hash, self.backend, self.batch_size))

    def _create_controller(self, task: Task, model_spec: ModelSpec, engine: PolicyEngine) -> Controller:
        if self.components_file:
            add_plugin_directory(self.components_file)
        settings = assign_values(Settings(), self.parameters) if self.parameters else Settings()
        planner_path = self.files.planner if isinstance(task.goal, Velocity) else None
        return Controller(
            model_spec,
            engine,
            settings,
            active=not task.from_standing,
            planner_spec=read_planner_spec(planner_path, settings.planning.mode_count)
            if planner_path
            else None,
            planner_backend=self.backend,
            lockstep=True,
            stages=self.stages,
        )

    def _load_goal(self, task: Task, model_spec: ModelSpec) -> Motion | Velocity | FileContents:
        goal = task.goal
        if isinstance(goal, Velocity):
            return goal
        if goal is None:
            return model_spec.embedded_clips[0]
        if isinstance(goal, ClipFile):
            clips = WORKER_CACHE.get_clips(goal.path, self.fps, self.orders)
            if goal.clip_index is None and len(clips) > 1:
                return FileContents(task.run_id, [clip.name for clip in clips])
            goal = clips[goal.clip_index or 0]
        if not task.from_standing and goal.joint_pos is None:
            raise InputError("A clip without joint angles defines no initial pose. Omit --start clip.")
        return copy.copy(goal)  # the episode sets its `encoder_mode`

    def _run_episode(
        self, controller: Controller, task: Task, goal: Motion | Velocity, clock: Clock
    ) -> TaskResult:
        conditions = self.conditions
        tracking = TrackingMetrics()
        with WORKER_CACHE.borrow_robot() as robot:
            episode = Episode(
                controller,
                robot,
                delay_ticks=conditions.delay / CONTROL_PERIOD,
                noise=SensorNoise(task.seed, conditions.noise_scale) if conditions.noise_scale else None,
                push_speed=conditions.push_speed,
                seed=task.seed,
                clock=clock,
            )
            if isinstance(goal, Velocity):
                result = follow_velocity(episode, goal, task.seconds or DEFAULT_VELOCITY_DURATION)
            else:
                result = track_clip(
                    episode,
                    goal,
                    task.seconds,
                    from_standing=task.from_standing,
                    encoder_mode=self.encoder_mode,
                )
            trace = episode.build_trace()
        if isinstance(goal, Motion) and goal.joint_pos is not None and goal.body_pos is not None:
            tracking = compute_tracking_metrics(trace, count_played_frames(goal, task.seconds))
        return TaskResult.from_task(
            task,
            failure=self.criteria.get_failure_reason(result, tracking),
            backend=controller.engine.description,
            result=result,
            tracking=tracking,
            trace=trace if self.should_keep_traces else None,
        )

    def _run_task(self, task: Task, model_spec: ModelSpec, engine: PolicyEngine, clock: Clock) -> Reply:
        clip_hash = WORKER_CACHE.get_clip_hash(task.goal.path) if isinstance(task.goal, ClipFile) else ""
        reply = self._run_goal(task, model_spec, engine, clock)
        return replace(reply, clip_hash=clip_hash) if isinstance(reply, TaskResult) else reply

    def _run_goal(self, task: Task, model_spec: ModelSpec, engine: PolicyEngine, clock: Clock) -> Reply:
        """An error of the clip or of its episode becomes the result. One that every task would have propagates."""
        try:
            goal = self._load_goal(task, model_spec)
        except Exception as error:
            return TaskResult.from_error(task, _describe_error(error))
        if isinstance(goal, FileContents):
            return goal
        with closing(self._create_controller(task, model_spec, engine)) as controller:
            try:
                return self._run_episode(controller, task, goal, clock)
            except CheckError:
                raise
            except Exception as error:
                return TaskResult.from_error(task, _describe_error(error))

    def run_tasks(self, tasks: Sequence[Task]) -> Generator[Reply, None, None]:
        """Run the tasks in this thread, and yield each one's reply as soon as it has ended.

        Raises:
            InputError: The model, the scene, the backend or a stage cannot be loaded.
            CheckError: The networks fail their self-check.
        """
        policy = self._get_policy()
        WORKER_CACHE.load_world(self.conditions)
        WORKER_CACHE.clear_clips()
        jobs = []
        for task in tasks:
            job = partial(self._run_task, task, policy.model_spec)
            if self._should_batch(task) and policy.batch_networks:
                jobs.append(job)
            else:
                yield job(policy.engine, time.perf_counter)
        if jobs and policy.batch_networks:
            yield from run_batched_jobs(jobs, policy.batch_networks, self.max_batch_size)

    def run(self, task: Task) -> TaskResult:
        """Run one task, which must not name a file of several clips. The errors are those of `run_tasks`."""
        (reply,) = self.run_tasks([task])
        if isinstance(reply, FileContents):
            raise ValueError(f"{task.name} has {len(reply.clip_names)} clips; set clip_index.")
        return reply
