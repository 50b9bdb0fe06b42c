"""What a worker receives and returns for one run. Everything here is picklable."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sonic_ros.evaluation.episode_result import EpisodeResult
from sonic_ros.evaluation.trace import Trace
from sonic_ros.evaluation.tracking_metrics import TrackingMetrics
from sonic_ros.motion.motion import Motion
from sonic_ros.planning.velocity import Velocity

Row = dict[str, Any]  # one line of results.jsonl, and one entry in `runs` of `sonic eval --json`


class ClipFile(NamedTuple):
    """A clip that the worker reads.

    Attributes:
        path: A motion file or a clip directory.
        clip_index: Selects one of the clips of a file that has several. None until the file has been read.
    """

    path: Path
    clip_index: int | None = None


Goal = Motion | ClipFile | Velocity | None  # None selects the motion that is embedded in the model


class Task(NamedTuple):
    """The specification of one episode.

    Attributes:
        name: Label in the table and the report.
        goal: A clip to track or a velocity to follow.
        seconds: Duration; None is the whole clip, or `runner.DEFAULT_VELOCITY_DURATION`.
        from_standing: Start as the robot does, not in the clip's first frame.
        seed: Seed of the pushes and the sensor noise.
        run_id: Identifies the task to the process that submitted it.
    """

    name: str
    goal: Goal
    seconds: float | None = None
    from_standing: bool = True
    seed: int = 0
    run_id: int = 0


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """The result of one task.

    Attributes:
        run_id: That of the task.
        name: The task's name.
        command: The commanded velocity; None for a clip.
        seed: The task's seed.
        failure: Why the task failed, or "".
        error: Why the task could not be run, or "". It is then also the `failure`.
        backend: The description of the inference engine.
        clip_hash: The `compute_clip_hash` of a `ClipFile`, from before it was read.
        result: The episode's metrics.
        tracking: Upstream's metrics.
        trace: The episode's trace, if `Evaluation.should_keep_traces`.
    """

    run_id: int
    name: str
    command: Velocity | None
    seed: int
    failure: str = ""
    error: str = ""
    backend: str = ""
    clip_hash: str = ""
    result: EpisodeResult = field(default_factory=EpisodeResult)
    tracking: TrackingMetrics = field(default_factory=TrackingMetrics)
    trace: Trace | None = None

    @classmethod
    def from_task(cls, task: Task, **values: Any) -> "TaskResult":
        """Return the result of `task`, with `values` as its other fields."""
        command = task.goal if isinstance(task.goal, Velocity) else None
        return cls(run_id=task.run_id, name=task.name, command=command, seed=task.seed, **values)

    @classmethod
    def from_error(cls, task: Task, message: str) -> "TaskResult":
        """Return the result of a task that could not be run."""
        return cls.from_task(task, failure=message, error=message)

    def to_dict(self) -> Row:
        """Return this run's row, without the keys that identify its model and its goal."""
        return {
            "name": self.name,
            "seed": self.seed,
            "command": self.command,
            "success": not self.failure,
            "failure": self.failure,
            "error": self.error,
            **asdict(self.result),
            **asdict(self.tracking),
            "backend": self.backend,
        }


class FileContents(NamedTuple):
    """The reply to a task whose `ClipFile` has several clips. The submitter replaces it by one task for each."""

    run_id: int
    clip_names: list[str]


Reply = TaskResult | FileContents
