"""The pool on a Dask cluster. Its workers need the same version of sonic_ros, and the files at the same paths."""

import contextlib
import logging
import pickle
import time
import uuid
from collections.abc import Iterator
from typing import Any

from sonic_ros.errors import CheckError, InputError
from sonic_ros.evaluation.pools.pool import Chunk, Message, run_chunk
from sonic_ros.evaluation.provenance import get_version

_CONNECT_TIMEOUT = 10  # s
_POLL_PERIOD = 0.05  # s
_WORKER_COUNT_PERIOD = 2.0  # s

logger = logging.getLogger(__name__)


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask distributed. Install it with `pip install distributed`, or install "
            "sonic_ros with its `dask` extra."
        ) from None
    return distributed


def _run_remote_chunk(serialized_chunk: bytes, version: str, queue_name: str, event_name: str) -> None:
    """Run a chunk on a worker, while its event is set, and put each message in the queue."""
    if version != get_version():
        raise InputError(
            f"A Dask worker has sonic_ros {get_version()}; expected {version}. Install that there."
        )
    distributed = _import_distributed()
    client = distributed.get_client()
    event = distributed.Event(event_name, client)
    if event.is_set():
        # Dask restarts the whole chunk of a lost worker. The client submits only its unfinished tasks instead.
        return
    event.set()
    queue = distributed.Queue(queue_name, client)
    try:
        with contextlib.closing(run_chunk(pickle.loads(serialized_chunk))) as messages:
            for message in messages:
                if not event.is_set():
                    return
                queue.put(pickle.dumps(message))
    finally:
        queue.close()


class DaskPool:
    """A `Pool` with one worker for each thread of the cluster. Workers may join and leave.

    Args:
        address: The scheduler's, as in tcp://127.0.0.1:8786.

    Raises:
        InputError: Dask is not installed, or the scheduler cannot be reached.
    """

    def __init__(self, address: str) -> None:
        self._distributed = _import_distributed()
        self._address = address
        try:
            self._client = self._distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler is {address!r}, but no Dask scheduler answers there ({error}). Start one with "
                "`dask scheduler`, and specify the address that it prints."
            ) from None
        self._name = f"sonic-eval-{uuid.uuid4().hex}"
        self._queue = self._distributed.Queue(self._name, self._client)
        self._futures: dict[int, Any] = {}
        self._thread_count: int | None = None
        self._next_count_time = 0.0

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ConnectionError(f"the client is {self._client.status}")
            yield
        except OSError as error:
            raise CheckError(
                f"The connection to the Dask scheduler at {self._address} was lost ({error}). Restart it, and "
                "repeat the command; with --output it resumes."
            ) from None

    def _get_event(self, chunk_id: int) -> Any:
        return self._distributed.Event(f"{self._name}-{chunk_id}", self._client)

    def count_workers(self) -> int:
        """Return the number of threads of the cluster, or 1 if it has none: that chunk waits for a worker."""
        if time.monotonic() >= self._next_count_time:
            with self._convert_errors():
                thread_count = sum(self._client.nthreads().values())
            if thread_count == 0 and self._thread_count != 0:
                logger.warning(
                    "The Dask scheduler has no worker. Waiting for `dask worker %s`.", self._address
                )
            self._thread_count = thread_count
            self._next_count_time = time.monotonic() + _WORKER_COUNT_PERIOD
        return self._thread_count or 1

    def submit_chunk(self, chunk: Chunk) -> None:
        """Submit the chunk as one Dask task."""
        key = f"{self._name}-{chunk.chunk_id}"
        with self._convert_errors():
            self._futures[chunk.chunk_id] = self._client.submit(
                _run_remote_chunk, pickle.dumps(chunk), get_version(), self._name, key, key=key
            )

    def receive_messages(self) -> list[Message]:
        """Return the queued messages, and then one for each chunk that has ended."""
        # The futures are read first, so that the queue has every reply of those that are done.
        ended_ids = [chunk_id for chunk_id, future in self._futures.items() if future.done()]
        errors = []
        with self._convert_errors():
            messages: list[Message] = list(map(pickle.loads, self._queue.get(batch=True)))
            for chunk_id in ended_ids:
                future = self._futures.pop(chunk_id)
                if future.status == "error":
                    errors.append(future.exception())
                future.release()
                self._get_event(chunk_id).clear()
                messages.append(Message(chunk_id, None))
        for error in errors:
            if not isinstance(error, self._distributed.KilledWorker):
                raise error
        if not messages:
            time.sleep(_POLL_PERIOD)
        return messages

    def close(self) -> None:
        """Stop the running chunks at their next reply, and disconnect."""
        with contextlib.suppress(CheckError), self._convert_errors():
            for chunk_id in self._futures:
                self._get_event(chunk_id).clear()
            self._queue.close()
        self._client.close()
