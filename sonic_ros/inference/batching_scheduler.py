"""Interleaves jobs that each use a `PolicyEngine`, and runs their network calls as batches.

Each job runs in a greenlet. Its engine's `encode` and `decode` switch to the scheduler, which resumes the job
once the result is in its buffers. A job is therefore ordinary blocking code, such as `Controller.step`.
"""

import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from greenlet import greenlet  # type: ignore[import-untyped]

from sonic_ros.arrays import Tensor
from sonic_ros.inference.batching import BatchFunction, BatchNetworks
from sonic_ros.inference.engine import PolicyEngine, SequentialPolicyEngine, allocate_policy_buffers

ResultT = TypeVar("ResultT")
Clock = Callable[[], float]
# Receives an engine of its own, and a clock in s that counts only its own work and its fraction of each batch.
Job = Callable[[PolicyEngine, Clock], ResultT]


class _Request(NamedTuple):
    function: BatchFunction
    input_buffer: Tensor
    output_buffer: Tensor


class _JobContext(Generic[ResultT]):
    """A job with its greenlet, its engine and its clock."""

    result: ResultT
    request: _Request

    def __init__(self, job: Job[ResultT], networks: BatchNetworks) -> None:
        buffers = allocate_policy_buffers(
            encoder_input_size=networks.encoder_input_size,
            decoder_input_size=networks.decoder_input_size,
            token_slice=networks.token_slice,
        )
        encoder_functions = {
            mode: partial(self._await_request, _Request(function, buffers.encoder_input, buffers.token))
            for mode, function in networks.encoder_functions.items()
        }
        decoder_request = _Request(networks.decoder_function, buffers.decoder_input, buffers.action)
        engine = SequentialPolicyEngine(
            **buffers._asdict(),
            description=networks.description,
            encoder_functions=encoder_functions,
            decoder_function=partial(self._await_request, decoder_request),
        )
        self.elapsed_time = 0.0
        self._resume_time = 0.0
        self.greenlet = greenlet(partial(self._run_job, job, engine))

    def _run_job(self, job: Job[ResultT], engine: PolicyEngine) -> None:
        self.result = job(engine, self._read_clock)

    def _read_clock(self) -> float:
        return self.elapsed_time + time.perf_counter() - self._resume_time

    def _await_request(self, request: _Request) -> None:
        self.request = request
        assert self.greenlet.parent is not None
        self.greenlet.parent.switch()

    def resume_job(self) -> None:
        """Run the job until its next network call, or to its end."""
        self._resume_time = time.perf_counter()
        self.greenlet.switch()
        self.elapsed_time = self._read_clock()


def _run_next_batch(
    contexts: list[_JobContext[ResultT]], decoder: BatchFunction
) -> list[_JobContext[ResultT]]:
    """Answer the requests for one network, and return their contexts. Encoders go first, to fill the batch."""
    functions = (context.request.function for context in contexts)
    function = next((function for function in functions if function is not decoder), decoder)
    batch = [context for context in contexts if context.request.function is function]
    start_time = time.perf_counter()
    outputs = function(np.array([context.request.input_buffer for context in batch]))
    time_per_sample = (time.perf_counter() - start_time) / len(batch)
    for context, output in zip(batch, outputs, strict=True):
        context.request.output_buffer[:] = output
        context.elapsed_time += time_per_sample
    return batch


def run_batched_jobs(
    jobs: Iterable[Job[ResultT]], networks: BatchNetworks, batch_size: int
) -> Generator[ResultT, None, None]:
    """Run up to `batch_size` jobs at once, and yield each result when its job ends. The next job then starts.

    An exception in a job propagates to the caller. That, or closing the generator, unwinds the other jobs.
    """
    pending_jobs = iter(jobs)
    contexts: list[_JobContext[ResultT]] = []
    try:
        while True:
            job = next(pending_jobs, None) if len(contexts) < batch_size else None
            if job is not None:
                contexts.append(_JobContext(job, networks))
                ready_contexts = contexts[-1:]
            elif contexts:
                ready_contexts = _run_next_batch(contexts, networks.decoder_function)
            else:
                return
            for context in ready_contexts:
                context.resume_job()
                if context.greenlet.dead:
                    contexts.remove(context)
                    yield context.result
    finally:
        for context in contexts:
            context.greenlet.throw()
