"""Which of a topic's queued messages are processed on one tick."""

import socket

import pytest

from sonic_ros.inputs.queue_limits import MAX_MESSAGE_COUNT
from sonic_ros.nodes.gateway.protocol import (
    Batch,
    BatchReceiver,
    Sample,
    TopicSpec,
    select_newest_samples,
    send_batch,
)


def make_samples(sender, sample_count, size=50):
    return [Sample(sender, size, bytes([index])) for index in range(sample_count)]


def test_fast_publisher_does_not_displace_slow_publisher():
    slow_samples = make_samples(b"slow", 1)
    fast_samples = make_samples(b"fast", 200)
    assert (
        select_newest_samples(slow_samples + fast_samples, TopicSpec("topic", (), depth=4))
        == slow_samples + fast_samples[-4:]
    )


def test_message_count_is_limited_for_many_publishers():
    samples = [sample for sender in range(50) for sample in make_samples(bytes([sender]), 2)]
    assert select_newest_samples(samples, TopicSpec("topic", ())) == samples[1::2][-MAX_MESSAGE_COUNT:]


def test_large_messages_share_byte_budget_but_second_publisher_is_kept():
    slow_samples = make_samples(b"slow", 1, size=90_000)
    fast_samples = make_samples(b"fast", 10, size=40_000)
    spec = TopicSpec("topic", (), max_bytes=100_000, depth=16)
    assert select_newest_samples(fast_samples, spec) == fast_samples[-2:]
    assert select_newest_samples(slow_samples + fast_samples, spec) == slow_samples + fast_samples[-1:]


def test_partial_batch_does_not_block_receiver():
    batch = Batch([(0, sample) for sample in make_samples(b"sender", 3)], 1, 0)
    writer, reader = socket.socketpair()
    with reader:
        with writer:
            send_batch(writer, batch)
            data = reader.recv(4096)
            receiver = BatchReceiver(reader)
            assert receiver.receive_batches() == []
            writer.sendall(data + data[:10])
            assert receiver.receive_batches() == [batch]
            writer.sendall(data[10:])
            assert receiver.receive_batches() == [batch]
        with pytest.raises(EOFError):
            receiver.receive_batches()


def test_oversized_message_is_kept_for_its_notice():
    samples = make_samples(b"sender", 1, size=1 << 25) + make_samples(b"sender", 1)
    assert select_newest_samples(samples, TopicSpec("topic", ())) == samples
