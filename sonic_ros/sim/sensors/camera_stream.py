"""Upstream's camera stream: one msgpack message of JPEG images per frame, on a ZMQ publisher."""

import errno
import io
from collections.abc import Mapping

import msgpack
import zmq
from PIL import Image

from sonic_ros.errors import InputError
from sonic_ros.sim.sensors.cameras import ColorImage

HEAD_IMAGE_NAME = "ego_view"
_JPEG_QUALITY = 80  # as upstream's
_SEND_QUEUE_DEPTH = 20  # messages per subscriber, as upstream's; a slow one loses further messages
_MAX_MESSAGE_BYTES = 4096  # inbound; a subscriber sends only its handshake and its subscription
_MAX_EVENTS_PER_POLL = 100
_COUNT_CHANGES = {b"\x01": 1, b"\x00": -1}  # by XPUB's message for the empty prefix


def _encode_jpeg(image: ColorImage) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


class CameraStream:
    """The publishing socket.

    Args:
        host: The bind address.
        port: The TCP port.

    Raises:
        InputError: The address cannot be bound.
    """

    def __init__(self, host: str, port: int) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.XPUB)  # unlike PUB, it reports subscriptions
        self._socket.sndhwm = _SEND_QUEUE_DEPTH
        self._socket.maxmsgsize = _MAX_MESSAGE_BYTES
        # Report each subscription and its end, also on a disconnection.
        self._socket.setsockopt(zmq.XPUB_VERBOSER, 1)
        self._subscriber_count = 0
        try:
            self._socket.bind(f"tcp://{host}:{port}")
        except zmq.ZMQError as error:
            self.close()
            hint = (
                "Stop the program that uses the port, or select another with camera_port:=PORT (--camera-port)."
                if error.errno in (errno.EADDRINUSE, errno.EACCES)
                else "Set camera_host to an IPv4 address of this machine, such as 127.0.0.1."
            )
            raise InputError(
                f"The camera stream cannot bind port {port} on {host!r} ({zmq.strerror(error.errno or 0)}). {hint}"
            ) from None

    def count_subscribers(self) -> int:
        """Return the number of clients that are subscribed to the empty prefix; the messages have no topic."""
        for _ in range(_MAX_EVENTS_PER_POLL):
            if not self._socket.poll(0):
                break
            self._subscriber_count = max(
                0, self._subscriber_count + _COUNT_CHANGES.get(self._socket.recv(), 0)
            )
        return self._subscriber_count

    def send_images(self, images: Mapping[str, ColorImage], unix_time: float) -> None:
        """Send `images`, by upstream's names, with the capture time `unix_time` in s.

        The JPEGs are msgpack bytes. Upstream's client decodes the other form, base64, with red and blue exchanged.
        """
        message = {
            "timestamps": dict.fromkeys(images, unix_time),
            "images": {name: _encode_jpeg(image) for name, image in images.items()},
        }
        self._socket.send(msgpack.packb(message), zmq.NOBLOCK)

    def close(self) -> None:
        """Close the socket, and wait until the port is free."""
        self._context.destroy(linger=0)
