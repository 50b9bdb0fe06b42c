"""The pools on this machine."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from sonic_ros.errors import CheckError, InputError
from sonic_ros.evaluation.pools.pool import Chunk, Message, run_chunk
from sonic_ros.evaluation.worker_cache import WORKER_CACHE
from sonic_ros.inference.threads import THREAD_LIMIT_VARIABLE
from sonic_ros.text import escape_lines


class InProcessPool:
    """A `Pool` whose only worker is the caller of `receive_messages`."""

    def __init__(self) -> None:
        self._has_thread_limit = THREAD_LIMIT_VARIABLE in os.environ
        self._chunk_id = 0
        self._messages: Generator[Message, None, None] | None = None

    def count_workers(self) -> int:
        """Return 1."""
        return 1

    def submit_chunk(self, chunk: Chunk) -> None:
        """Store the chunk."""
        self._chunk_id = chunk.chunk_id
        self._messages = run_chunk(chunk)

    def receive_messages(self) -> list[Message]:
        """Run the chunk until its next reply."""
        assert self._messages is not None
        return [next(self._messages, Message(self._chunk_id, None))]

    def close(self) -> None:
        """Abandon the chunk, free the model, and restore the environment."""
        if self._messages:
            self._messages.close()
        WORKER_CACHE.clear_contents()
        if not self._has_thread_limit:
            os.environ.pop(THREAD_LIMIT_VARIABLE, None)


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg = escape_lines(record.getMessage())
    record.args = ()
    return True


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _serve_chunks(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if logging.lastResort:  # it prints the file readers' warnings, which contain file names
        logging.lastResort.addFilter(_escape_record)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            chunk = connection.recv()
            try:
                for message in run_chunk(chunk):
                    connection.send(message)
            except (InputError, CheckError) as error:
                connection.send(error)
            except Exception:  # which need not be picklable
                connection.send(RuntimeError(f"A worker raised an exception.\n{traceback.format_exc()}"))
            connection.send(Message(chunk.chunk_id, None))


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection

    def terminate_process(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


class ProcessPool:
    """A `Pool` of up to `worker_count` processes, started on demand. One that dies does not affect the others."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._idle_workers: list[_Worker] = []
        self._busy_workers: dict[int, _Worker] = {}  # by chunk ID

    def count_workers(self) -> int:
        """Return the maximum number of processes."""
        return self._worker_count

    @staticmethod
    def _start_worker() -> _Worker:
        context = multiprocessing.get_context("spawn")  # CUDA and ONNX Runtime do not survive a fork
        connection, worker_connection = context.Pipe()
        process = context.Process(target=_serve_chunks, args=(worker_connection,), daemon=True)
        with worker_connection:
            process.start()
        return _Worker(process, connection)

    def submit_chunk(self, chunk: Chunk) -> None:
        """Send the chunk to an idle worker, or to a new one."""
        worker = self._idle_workers.pop() if self._idle_workers else self._start_worker()
        self._busy_workers[chunk.chunk_id] = worker
        with contextlib.suppress(ConnectionError):  # `receive_messages` reports the loss
            worker.connection.send(chunk)

    def _receive_message(self, chunk_id: int) -> Message:
        try:
            message: Message | Exception = self._busy_workers[chunk_id].connection.recv()
        except (EOFError, OSError):
            self._busy_workers.pop(chunk_id).terminate_process()
            return Message(chunk_id, None)
        if isinstance(message, Exception):
            raise message
        if message.reply is None:
            self._idle_workers.append(self._busy_workers.pop(chunk_id))
        return message

    def receive_messages(self) -> list[Message]:
        """Wait for a message, and return one from each worker that has any."""
        chunk_ids = {worker.connection: chunk_id for chunk_id, worker in self._busy_workers.items()}
        ready_connections = wait(list(chunk_ids))
        return [
            self._receive_message(chunk_id)
            for connection, chunk_id in chunk_ids.items()
            if connection in ready_connections
        ]

    def close(self) -> None:
        """End every worker."""
        for worker in (*self._idle_workers, *self._busy_workers.values()):
            worker.terminate_process()
