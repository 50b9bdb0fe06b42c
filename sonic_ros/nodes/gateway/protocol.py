"""The messages between the control loop and its gateway. Both run the same code, so they are pickled."""

import pickle
import socket
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sonic_ros.inputs.queue_limits import MAX_MESSAGE_COUNT

MAX_COMMAND_BYTES = 4096
BUFFER_BYTES = 512 * 1024  # of the socket, and the most that one read takes from it
_LENGTH_HEADER = struct.Struct("<I")


@dataclass(frozen=True)
class TopicSpec:
    """One subscription of the gateway.

    Attributes:
        topic: Its name: before remapping in the control loop, and resolved in the gateway.
        message_types: The accepted types. The first is subscribed to until a publisher has another.
        max_bytes: The largest serialized message that is forwarded.
        depth: The number of each publisher's newest messages that one tick takes.
        reliable: Request reliable delivery.
        raw: Forward the CDR bytes instead of the message.
        parse: A module-level function that the gateway applies to the message. It may raise `InputError`.
        sampled: A fast sensor topic: forward its newest message 100 times a second.
    """

    topic: str
    message_types: tuple[Any, ...]
    max_bytes: int = MAX_COMMAND_BYTES
    depth: int = 4
    reliable: bool = False
    raw: bool = False
    parse: Callable[[Any], Any] | None = None
    sampled: bool = False


class Sample(NamedTuple):
    """One message: its publisher's GID, its serialized size in bytes, and its pickled value or an error."""

    sender: bytes
    size: int
    payload: bytes
    error: str = ""


class Batch(NamedTuple):
    """The samples that the gateway received since its last batch. An empty batch is a heartbeat."""

    samples: list[tuple[int, Sample]]  # each with the index of its `TopicSpec`
    topic_count: int  # that it has subscribed to
    barrier: int  # the last barrier number that it received


class ServeBarrier(NamedTuple):
    """Request: acknowledge the barrier numbers that are published on `topic`."""

    topic: str


class ServeAction(NamedTuple):
    """Request: serve the PlayMotion action as `name`."""

    name: str


class GoalRequest(NamedTuple):
    """To the controller: a PlayMotion goal was accepted."""

    goal_id: bytes
    clip: str
    fps: float


class GoalCancellation(NamedTuple):
    """To the controller: the client cancelled the goal."""

    goal_id: bytes


class GoalFeedback(NamedTuple):
    """To the gateway: the goal's progress, 0 to 1."""

    goal_id: bytes
    progress: float


class GoalResult(NamedTuple):
    """To the gateway: the goal has ended."""

    goal_id: bytes
    success: bool
    message: str


def select_newest_samples(samples: Sequence[Sample], spec: TopicSpec) -> Sequence[Sample]:
    """Return the samples that one tick takes, in order of arrival.

    Every publisher's newest message ranks before any publisher's second newest, so a fast publisher cannot
    displace a slow one. The total is limited in count and in bytes, which bounds the tick's work.
    """
    if len(samples) <= 1:
        return samples
    counts_by_sender: dict[bytes, int] = {}
    ranks_and_ages = []
    for age, sample in enumerate(reversed(samples)):
        rank = counts_by_sender.get(sample.sender, 0)
        counts_by_sender[sample.sender] = rank + 1
        if rank < spec.depth:
            ranks_and_ages.append((rank, age))
    remaining_bytes = spec.max_bytes
    selected_ages: list[int] = []
    for rank, age in sorted(ranks_and_ages)[: max(MAX_MESSAGE_COUNT, spec.depth)]:
        sample = samples[-1 - age]
        if MAX_COMMAND_BYTES < sample.size <= spec.max_bytes:  # a larger one costs only its notice
            remaining_bytes -= sample.size
            if remaining_bytes < 0 and (rank or len(selected_ages) > 1):
                continue
        selected_ages.append(age)
    return [samples[-1 - age] for age in sorted(selected_ages, reverse=True)]


def send_batch(stream: socket.socket, batch: Batch) -> None:
    """Write one batch. Blocks while the socket's buffer is full."""
    data = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
    stream.sendall(_LENGTH_HEADER.pack(len(data)) + data)


class BatchReceiver:
    """Reads batches without blocking, even if the gateway stops in the middle of one."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._read_buffer = memoryview(bytearray(BUFFER_BYTES))
        self._pending_bytes = bytearray()

    def receive_batches(self) -> list[Batch]:
        """Return the complete batches that have arrived. Raises `EOFError` if the gateway has exited."""
        try:
            byte_count = self._stream.recv_into(self._read_buffer, 0, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        if not byte_count:
            raise EOFError
        self._pending_bytes += self._read_buffer[:byte_count]
        batches = []
        while len(self._pending_bytes) >= _LENGTH_HEADER.size:
            batch_end = _LENGTH_HEADER.size + _LENGTH_HEADER.unpack_from(self._pending_bytes)[0]
            if len(self._pending_bytes) < batch_end:
                break
            batches.append(pickle.loads(self._pending_bytes[_LENGTH_HEADER.size : batch_end]))
            del self._pending_bytes[:batch_end]
        return batches
