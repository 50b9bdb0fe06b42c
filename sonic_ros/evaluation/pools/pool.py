"""The interface of a pool. Unlike `concurrent.futures`, it returns each result of a chunk as soon as it exists."""

import os
from collections.abc import Generator
from typing import NamedTuple, Protocol

from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Reply, Task
from sonic_ros.inference.threads import THREAD_LIMIT_VARIABLE


class Chunk(NamedTuple):
    """Tasks of one model, which one worker runs.

    Attributes:
        loss_count: The number of workers that were lost while they ran these tasks.
    """

    chunk_id: int
    evaluation: Evaluation
    tasks: list[Task]
    loss_count: int = 0


class Message(NamedTuple):
    """A reply to one task of a chunk. A `reply` of None means that the chunk has ended, or lost its worker."""

    chunk_id: int
    reply: Reply | None


class Pool(Protocol):
    """Workers that each run one chunk at a time."""

    def count_workers(self) -> int:
        """Return the number of chunks that can run at once, which is at least 1."""

    def submit_chunk(self, chunk: Chunk) -> None:
        """Start a chunk. Fewer than `count_workers` must be running."""

    def receive_messages(self) -> list[Message]:
        """Wait for messages, and return them, or none after a timeout. Raise any exception of a worker."""

    def close(self) -> None:
        """Abandon the running chunks."""


def run_chunk(chunk: Chunk) -> Generator[Message, None, None]:
    """Run a chunk in this thread, and yield the message of each reply."""
    os.environ.setdefault(THREAD_LIMIT_VARIABLE, "1")  # each core has a worker
    replies = chunk.evaluation.run_tasks(chunk.tasks)
    try:
        for reply in replies:
            yield Message(chunk.chunk_id, reply)
    finally:
        replies.close()
