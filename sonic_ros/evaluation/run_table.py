"""The runs of an evaluation and their rows, in a temporary SQLite file, so that memory use is constant."""

import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sonic_ros.evaluation.sources import ListedGoal
from sonic_ros.evaluation.task import ClipFile, FileContents, Row, Task
from sonic_ros.planning.velocity import Velocity

_SCHEMA = """
PRAGMA cache_size = -512;  -- KiB
PRAGMA journal_mode = OFF;
CREATE TABLE goals (source_index, sort_key, short_name, long_name, identifier, goal);
CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, model, task, seed, position, clip_index, name, goal);
CREATE TABLE results (model, task, seed, content, PRIMARY KEY (model, task, seed));
CREATE INDEX run_order ON runs (model, position, clip_index, seed);
"""
# A goal gets the shortest of its names that no other goal has. One that is listed again gets a number.
_NAME_GOALS = """
CREATE TABLE named_goals AS
SELECT
    row_number() OVER (ORDER BY source_index, sort_key) AS position,
    CASE
        WHEN count(*) OVER (PARTITION BY short_name) = count(*) OVER (PARTITION BY identifier) THEN short_name
        WHEN count(*) OVER (PARTITION BY long_name) = count(*) OVER (PARTITION BY identifier) THEN long_name
        ELSE identifier
    END AS name,
    row_number() OVER (PARTITION BY identifier ORDER BY source_index, sort_key) AS occurrence,
    identifier,
    goal
FROM goals ORDER BY position
"""
_INSERT_RUN = (
    "INSERT INTO runs (model, task, seed, position, clip_index, name, goal) VALUES (?, ?, ?, ?, ?, ?, ?)"
)
_PENDING_RUNS = "runs LEFT JOIN results USING (model, task, seed) WHERE content IS NULL"
_FINISHED_RUNS = "runs JOIN results USING (model, task, seed)"
_PAGE_SIZE = 256


class Run(NamedTuple):
    """A task of one model.

    Attributes:
        model: The model's name.
        task_key: Identifies the goal in `results.jsonl`: a clip's absolute path, or else its name.
        task: What the worker receives.
    """

    model: str
    task_key: str
    task: Task


class RunTable:
    """One run for each model, goal and seed.

    Args:
        sources: The goals, grouped by the argument that named them.
        models: The models' names.
        seeds: Of the repeats of each goal.
        seconds: As `Task.seconds`.
        from_standing: As `Task.from_standing`, for clips.
    """

    def __init__(
        self,
        sources: Iterable[Iterable[ListedGoal]],
        models: Sequence[str],
        seeds: Sequence[int],
        *,
        seconds: float | None = None,
        from_standing: bool = True,
    ) -> None:
        self.models = models
        self._has_repeats = len(seeds) > 1
        self._duration = seconds
        self._from_standing = from_standing
        self._database = sqlite3.connect("")  # on disk, and deleted even if the process is killed
        try:
            self._database.executescript(_SCHEMA)
            self._insert_runs(sources, seeds)
        except BaseException:
            self.close()
            raise

    def _insert_runs(self, sources: Iterable[Iterable[ListedGoal]], seeds: Sequence[int]) -> None:
        database = self._database
        for source_index, goals in enumerate(sources):
            database.executemany(
                "INSERT INTO goals VALUES (?, ?, ?, ?, ?, ?)",
                ((source_index, goal.sort_key, *goal.names, pickle.dumps(goal.goal)) for goal in goals),
            )
        database.execute(_NAME_GOALS)
        for model in self.models:
            for position, name, occurrence, identifier, goal in database.execute("SELECT * FROM named_goals"):
                suffix = f" #{occurrence}" if occurrence > 1 else ""
                database.executemany(
                    _INSERT_RUN,
                    ((model, identifier + suffix, seed, position, 0, name + suffix, goal) for seed in seeds),
                )

    def close(self) -> None:
        """Delete the table."""
        self._database.close()

    def _query_count(self, tables: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {tables}").fetchone()[0])

    def count_runs(self) -> int:
        """Return the number of runs of all models."""
        return self._query_count("runs")

    def count_pending_runs(self) -> int:
        """Return the number of runs that have no row."""
        return self._query_count(_PENDING_RUNS)

    def count_unlisted_rows(self) -> int:
        """Return the number of rows that belong to none of the runs."""
        return self._query_count("results") - self._query_count(_FINISHED_RUNS)

    def get_run(self, run_id: int) -> Run:
        """Return the run whose task has `run_id`."""
        query = "SELECT model, task, seed, name, goal FROM runs WHERE id = ?"
        model, task_key, seed, name, serialized_goal = self._database.execute(query, (run_id,)).fetchone()
        goal = pickle.loads(serialized_goal)
        from_standing = self._from_standing or isinstance(goal, Velocity)
        label = f"{name} (seed {seed})" if self._has_repeats else name
        return Run(model, task_key, Task(label, goal, self._duration, from_standing, seed, run_id))

    def iter_pending_runs(self) -> Iterator[Run]:
        """Yield the runs that have no row, model by model, without those that `expand_run` adds meanwhile."""
        (max_id,) = self._database.execute("SELECT max(id) FROM runs").fetchone()
        query = f"SELECT id FROM {_PENDING_RUNS} AND id > ? AND id <= ? ORDER BY id LIMIT {_PAGE_SIZE}"
        run_id = 0
        while True:
            page = self._database.execute(query, (run_id, max_id)).fetchall()
            if not page:
                return
            for (run_id,) in page:
                yield self.get_run(run_id)

    def expand_run(self, contents: FileContents) -> None:
        """Replace the run of a file by one for each of its clips."""
        database = self._database
        query = "SELECT model, task, seed, position, name, goal FROM runs WHERE id = ?"
        model, task_key, seed, position, name, goal = database.execute(query, (contents.run_id,)).fetchone()
        database.execute("DELETE FROM runs WHERE id = ?", (contents.run_id,))
        path = pickle.loads(goal).path
        for index, clip_name in enumerate(contents.clip_names):
            clip_goal = pickle.dumps(ClipFile(path, index))
            database.execute(
                _INSERT_RUN,
                (model, f"{task_key}:{index}", seed, position, index, f"{name}/{clip_name}", clip_goal),
            )

    def add_row(self, row: Row) -> None:
        """Store a row under its `model`, `task` and `seed`."""
        values = (row["model"], row["task"], row["seed"], json.dumps(row))
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", values)

    def iter_rows(self, model: str) -> Iterator[tuple[int, Row]]:
        """Yield the `run_id` and the row of each finished run of `model`, in the order of the goals."""
        query = (
            f"SELECT id, content FROM {_FINISHED_RUNS} WHERE model = ? ORDER BY position, clip_index, seed"
        )
        for run_id, content in self._database.execute(query, (model,)):
            yield run_id, json.loads(content)

    def iter_row_pairs(self, baseline_model: str, model: str) -> Iterator[tuple[str, Row, Row]]:
        """Yield the goal's name and the rows of both models, for each goal and seed that both have finished."""
        query = """
            SELECT name, baseline.content, other.content FROM runs
            JOIN results AS baseline USING (model, task, seed)
            JOIN results AS other ON other.model = ? AND other.task = runs.task AND other.seed = runs.seed
            WHERE runs.model = ? ORDER BY position, clip_index, runs.seed
        """
        for name, baseline_content, content in self._database.execute(query, (model, baseline_model)):
            yield name, json.loads(baseline_content), json.loads(content)
