"""Runs what remains of an evaluation, and stores each row as soon as it exists."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import joblib  # type: ignore[import-untyped]
from tqdm import tqdm

from sonic_ros.evaluation.dispatch import Dispatcher
from sonic_ros.evaluation.pools.cluster import DaskPool
from sonic_ros.evaluation.pools.local import InProcessPool, ProcessPool
from sonic_ros.evaluation.pools.pool import Pool
from sonic_ros.evaluation.results_file import ResultsFile
from sonic_ros.evaluation.run_table import Run, RunTable
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import ClipFile, FileContents, Reply, TaskResult


@dataclass(kw_only=True)
class Session:
    """One invocation of an evaluation.

    Attributes:
        table: The runs, with the rows of those that have finished.
        evaluations: By model name.
        results_file: Receives each new row, unless it is None.
        process_count: The number of local workers; 0 is one for each core.
        scheduler_address: Unless it is empty, the workers are those of this Dask scheduler.
        max_trace_count: If there are no more runs than this, their traces are kept for `collect_traces`.
    """

    table: RunTable
    evaluations: Mapping[str, Evaluation]
    results_file: ResultsFile | None = None
    process_count: int = 0
    scheduler_address: str = ""
    max_trace_count: int = 0
    _traced_results: dict[int, TaskResult] = field(default_factory=dict, init=False)

    def _open_pool(self, run_count: int) -> Pool:
        if self.scheduler_address:
            return DaskPool(self.scheduler_address)
        process_count = min(self.process_count or joblib.cpu_count(), run_count)
        return InProcessPool() if process_count == 1 else ProcessPool(process_count)

    def _iter_replies(
        self, runs: Iterable[Run], run_count: int, *, should_keep_traces: bool
    ) -> Generator[Reply, None, None]:
        evaluations = {
            model: replace(evaluation, should_keep_traces=should_keep_traces)
            for model, evaluation in self.evaluations.items()
        }
        with closing(self._open_pool(run_count)) as pool:
            for reply in Dispatcher(pool, evaluations, runs, run_count).iter_replies():
                if isinstance(reply, TaskResult) and reply.trace:
                    self._traced_results[reply.run_id] = reply
                yield reply

    def _store_result(self, result: TaskResult) -> None:
        run = self.table.get_run(result.run_id)
        model_hash = self.evaluations[run.model].model_hash
        row = result.to_dict() | {"task": run.task_key, "model": run.model, "model_hash": model_hash}
        if isinstance(run.task.goal, ClipFile):
            row |= {"clip_path": str(run.task.goal.path), "clip_hash": result.clip_hash}
        if self.results_file:
            self.results_file.append_row(row)
        self.table.add_row(row)

    def run_pending(self) -> None:
        """Run every run that has no row, with a progress bar on a terminal. The errors are the `Dispatcher`'s."""
        table = self.table
        while True:  # a second pass runs the clips of files that have several
            run_count = table.count_runs()
            pending_count = table.count_pending_runs()
            if not pending_count:
                return
            replies = self._iter_replies(
                table.iter_pending_runs(), pending_count, should_keep_traces=run_count <= self.max_trace_count
            )
            # Without smoothing, since the runs of a batch end together.
            progress_bar = tqdm(
                total=run_count,
                initial=run_count - pending_count,
                unit="run",
                smoothing=0,
                leave=False,
                disable=None,
            )
            with closing(replies), progress_bar:
                for reply in replies:
                    if isinstance(reply, FileContents):
                        table.expand_run(reply)
                    else:
                        self._store_result(reply)
                    progress_bar.update()

    def collect_traces(self, run_ids: Sequence[int]) -> dict[int, TaskResult]:
        """Return these runs' results with their traces, by `run_id`, after repeating those that kept none."""
        runs = [self.table.get_run(run_id) for run_id in sorted(set(run_ids) - self._traced_results.keys())]
        if runs:
            with closing(self._iter_replies(runs, len(runs), should_keep_traces=True)) as replies:
                for _ in tqdm(replies, "traces", len(runs), unit="run", leave=False, disable=None):
                    pass
        return {run_id: self._traced_results[run_id] for run_id in run_ids if run_id in self._traced_results}
