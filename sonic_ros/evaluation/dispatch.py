"""Divides runs into chunks for a pool, and submits again the runs that a lost worker did not finish."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from sonic_ros.errors import CheckError
from sonic_ros.evaluation.pools.pool import Chunk, Pool
from sonic_ros.evaluation.run_table import Run
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Reply, Task, TaskResult

MAX_LOSS_COUNT = 4  # of one task, which has then become a row with an error
_ISOLATION_LOSS_COUNT = (
    2  # after this many losses each task runs alone, to find the one that crashes a worker
)
_MAX_BATCHES_PER_CHUNK = 8  # a batch is not full at the end of its chunk

logger = logging.getLogger(__name__)


def select_chunk_size(remaining_count: int, run_count: int, worker_count: int, batch_size: int) -> int:
    """Return the size of the next chunk. Chunks shrink to one batch, so that the workers end together."""
    if remaining_count == run_count and run_count > batch_size * worker_count:
        return 1  # a full batch of long clips would delay the first result by a minute
    min_size = min(batch_size, math.ceil(run_count / worker_count))
    size = math.ceil(remaining_count / (2 * worker_count - 1))
    return max(min_size, min(size, _MAX_BATCHES_PER_CHUNK * batch_size))


class Dispatcher:
    """Keeps each worker of a pool busy.

    Args:
        pool: The workers.
        evaluations: By model name.
        runs: Consumed as the workers become idle. A chunk ends where the model changes.
        run_count: The number of `runs`.
    """

    def __init__(
        self, pool: Pool, evaluations: Mapping[str, Evaluation], runs: Iterable[Run], run_count: int
    ) -> None:
        self._pool = pool
        self._chunk_ids = itertools.count()
        self._new_chunks = self._iter_chunks(evaluations, runs, run_count)
        self._retried_chunks: deque[Chunk] = deque()
        self._running_chunks: dict[int, tuple[Chunk, dict[int, Task]]] = {}  # with their unfinished tasks
        self._consecutive_loss_count = 0

    def _iter_chunks(
        self, evaluations: Mapping[str, Evaluation], runs: Iterable[Run], run_count: int
    ) -> Iterator[Chunk]:
        remaining_count = run_count
        for model, model_runs in itertools.groupby(runs, lambda run: run.model):
            evaluation = evaluations[model]
            while True:
                worker_count = self._pool.count_workers()
                size = select_chunk_size(remaining_count, run_count, worker_count, evaluation.max_batch_size)
                tasks = [run.task for run in itertools.islice(model_runs, size)]
                if not tasks:
                    break
                remaining_count -= len(tasks)
                yield Chunk(next(self._chunk_ids), evaluation, tasks)

    def _submit_chunks(self) -> None:
        while len(self._running_chunks) < self._pool.count_workers():
            chunk = self._retried_chunks.popleft() if self._retried_chunks else next(self._new_chunks, None)
            if chunk is None:
                return
            self._running_chunks[chunk.chunk_id] = (chunk, {task.run_id: task for task in chunk.tasks})
            self._pool.submit_chunk(chunk)

    def _handle_loss(self, chunk: Chunk, tasks: list[Task]) -> Iterator[TaskResult]:
        self._consecutive_loss_count += 1
        if self._consecutive_loss_count > 2 * MAX_LOSS_COUNT * self._pool.count_workers():
            raise CheckError(
                f"{self._consecutive_loss_count} workers in sequence died without a result. Check the free "
                "memory, and run with --jobs 1 and without --scheduler to see the cause."
            )
        loss_count = chunk.loss_count + 1
        if loss_count >= MAX_LOSS_COUNT:
            for task in tasks:
                yield TaskResult.from_error(task, f"its worker died {loss_count} times while running it")
            return
        logger.warning("A worker was lost. Its %d unfinished runs are submitted again.", len(tasks))
        for group in [[task] for task in tasks] if loss_count >= _ISOLATION_LOSS_COUNT else [tasks]:
            self._retried_chunks.append(Chunk(next(self._chunk_ids), chunk.evaluation, group, loss_count))

    def iter_replies(self) -> Iterator[Reply]:
        """Yield exactly one reply for each run, in the order in which they end.

        Raises:
            InputError: A worker cannot load the model, the backend or a stage.
            CheckError: The networks fail their self-check, or the workers keep dying.
        """
        self._submit_chunks()
        while self._running_chunks:
            for chunk_id, reply in self._pool.receive_messages():
                if chunk_id not in self._running_chunks:  # from a worker that was wrongly considered lost
                    continue
                chunk, unfinished_tasks = self._running_chunks[chunk_id]
                if reply is None:
                    del self._running_chunks[chunk_id]
                    if unfinished_tasks:
                        yield from self._handle_loss(chunk, list(unfinished_tasks.values()))
                elif unfinished_tasks.pop(reply.run_id, None):
                    self._consecutive_loss_count = 0
                    yield reply
            self._submit_chunks()
