"""The ZMQ input sockets against a real publisher: the size limit, and the identity of the publisher."""

import time

import psutil
import pytest
import zmq

from sonic_ros.inputs.packed import pack
from sonic_ros.inputs.zmq_sockets import ZmqSockets
from support.rig import create_pose_fields

TIMEOUT = 60  # s
MIB = 1 << 20


class ZmqLink:
    """A publisher, and the controller's sockets connected to it."""

    def __init__(self, rig, conflate):
        self.rig = rig
        self.frame_index = 0
        self._bind_publisher("tcp://127.0.0.1:*")
        self._endpoint = self.publisher.last_endpoint.decode()
        port = int(self._endpoint.rpartition(":")[2])
        self.sockets = ZmqSockets(rig.input_router, "127.0.0.1", port, "pose", conflate=conflate)
        self.wait_for_subscriptions("pose", "command")

    def _bind_publisher(self, endpoint):
        self.context = zmq.Context()
        self.publisher = self.context.socket(zmq.XPUB)
        self.publisher.xpub_verbose = True
        self.publisher.bind(endpoint)

    def restart_publisher(self):
        self.context.destroy(linger=0)
        self._bind_publisher(self._endpoint)
        self.wait_for_subscriptions("pose", "command")

    def wait_until(self, condition, on_poll=lambda: None):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, self.rig.input_router.notice
            on_poll()
            time.sleep(0.01)
            self.sockets.poll()

    def wait_for_subscriptions(self, *topics):
        pending_subscriptions = {b"\x01" + topic.encode() for topic in topics}

        def read_subscriptions():
            while self.publisher.poll(0):
                pending_subscriptions.discard(self.publisher.recv())

        self.wait_until(lambda: not pending_subscriptions, read_subscriptions)

    def send_pose(self):
        self.publisher.send(pack("pose", create_pose_fields(self.frame_index, 1)))
        self.frame_index += 1

    def send_oversized_message(self, topic, byte_count=2 * MIB):
        self.publisher.send(topic.encode().ljust(byte_count, b"\0"))
        self.wait_for_subscriptions(topic)

    @property
    def active_source(self):
        return self.rig.reference_manager.arbiter.active_source


@pytest.fixture(params=[False, True], ids=["queued", "conflated"])
def link(request, make_stub_rig):
    link = ZmqLink(make_stub_rig(), request.param)
    yield link
    link.sockets.close()
    link.context.destroy(linger=0)


@pytest.mark.parametrize("topic", ["pose", "command"])
def test_poses_and_stop_arrive_after_oversized_messages(link, topic):
    for _ in range(3):
        link.send_oversized_message(topic)
    assert link.rig.input_router.drop_counts == {f"zmq {topic}": 3}
    assert "the limit is 1048576 bytes" in link.rig.input_router.notice
    link.send_pose()
    link.wait_until(lambda: link.active_source == "zmq")
    link.publisher.send(pack("command", {"stop": True}))
    link.wait_until(lambda: link.rig.is_damping)


def test_stop_directly_behind_oversized_pose_arrives(link):
    link.publisher.send(b"pose".ljust(32 * MIB, b"\0"))
    link.publisher.send(pack("command", {"stop": True}))
    link.wait_until(lambda: link.rig.is_damping and link.rig.input_router.drop_counts["zmq pose"])


def test_oversized_message_is_not_stored(link):
    data = b"pose" + b"x" * (100 * MIB)
    resident_bytes = psutil.Process().memory_info().rss
    # The sockets are not polled, so a received copy would stay in their queue.
    link.publisher.send(data, copy=False, track=True).wait(TIMEOUT)
    assert psutil.Process().memory_info().rss - resident_bytes < len(data) / 2


def test_halted_stream_is_unblocked_by_new_publisher_but_not_by_reconnection(link):
    link.wait_until(lambda: link.active_source == "zmq", link.send_pose)
    link.rig.controller.halt()
    link.send_oversized_message("pose")
    link.wait_until(lambda: "is blocked" in link.rig.input_router.notice, link.send_pose)
    assert link.active_source == "none"
    link.send_pose()  # still queued when its publisher exits
    link.restart_publisher()
    assert link.active_source == "none"
    link.wait_until(lambda: link.active_source == "zmq", link.send_pose)
