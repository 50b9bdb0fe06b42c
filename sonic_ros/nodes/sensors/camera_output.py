"""Publishes the RealSense driver's topics and frames, the wrist cameras, and upstream's camera stream."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from tf2_msgs.msg import TFMessage

from sonic_ros.launching.options import Options
from sonic_ros.launching.sensor_options import STREAMED_SENSORS, parse_sensors
from sonic_ros.monitoring.frames import CAMERA_FRAME
from sonic_ros.nodes.sensors.messages import SENSOR_QOS, WorldSample, create_header, create_point_cloud
from sonic_ros.nodes.sensors.rate_monitor import RateMonitor
from sonic_ros.nodes.support.messages import fill_message
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.robot.description import CAMERA_LINK
from sonic_ros.robot.rotations import Quat, Vector
from sonic_ros.sim.sensors.camera_stream import HEAD_IMAGE_NAME, CameraStream
from sonic_ros.sim.sensors.cameras import (
    COLOR_CAMERA,
    DEPTH_CAMERA,
    FRAME_RATE,
    OPTICAL_QUAT,
    WRIST_CAMERAS,
    Camera,
    ColorImage,
    DepthImage,
    compute_colored_points,
)
from sonic_ros.sim.sensors.renderer import CameraRenderer

_HEAD_NAMESPACE = "camera/camera"


def _create_camera_info(header: Any, camera: Camera) -> Any:
    column, row = camera.principal_point
    matrix = np.array([(camera.focal_length, 0, column), (0, camera.focal_length, row), (0, 0, 1)])
    return CameraInfo(
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(matrix @ np.eye(3, 4)).ravel(),
    )


def _create_image(header: Any, pixels: ColorImage | DepthImage) -> Any:
    message = Image(
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="rgb8" if pixels.dtype == np.uint8 else "16UC1",
        step=pixels[0].nbytes,
    )
    return fill_message(message, {"data": pixels.tobytes()})


def _compute_frame_index(simulated_time: float) -> int:
    return math.floor(simulated_time * FRAME_RATE + 1e-4)  # the tolerance exceeds the time's rounding error


class CameraOutput:
    """The cameras that `options.sensors` selects. Use it only in the thread that created it.

    Args:
        node: Owns the publishers.
        spec: The world, with the robot's visual meshes.
        frame_prefix: The prefix of TF frames.
        options: The launch options.

    Raises:
        InputError: The camera stream's address cannot be bound.
    """

    def __init__(self, node: Node, spec: Any, frame_prefix: str, options: Options) -> None:
        sensors = parse_sensors(options)
        self._node = node
        self._frame_prefix = frame_prefix
        self._use_sim_time = options.use_sim_time
        self._stream = (
            CameraStream(options.camera_host, options.camera_port) if sensors & STREAMED_SENSORS else None
        )
        wrist_cameras = WRIST_CAMERAS if "wrist_cameras" in sensors else {}
        self._streamed_cameras = (
            {HEAD_IMAGE_NAME: COLOR_CAMERA} if "camera" in sensors else {}
        ) | wrist_cameras
        cameras = [COLOR_CAMERA, DEPTH_CAMERA, *wrist_cameras.values()]
        self._renderer = CameraRenderer(spec, cameras)
        # Each image is rendered at most once per frame.
        self._render_color = functools.cache(self._renderer.render_color)
        self._render_depth = functools.cache(self._renderer.render_depth)
        self._topics: dict[Any, tuple[Camera, Callable[[Any], Any]]] = {}  # by publisher
        if "camera" in sensors:
            self._add_image_topics(f"{_HEAD_NAMESPACE}/color/image_raw", COLOR_CAMERA, self._render_color)
        if "depth" in sensors:
            self._add_depth_topics()
        for name, camera in wrist_cameras.items():
            self._add_image_topics(f"camera/{name}/color/image_raw", camera, self._render_color)
        self._publish_static_transforms(cameras)
        self._rate_monitor = RateMonitor(node, "camera", FRAME_RATE)
        self._previous_sample: WorldSample | None = None
        self._previous_subscriber_counts: dict[Any, int] = {}

    def _add_topic(
        self, message_type: Any, topic: str, camera: Camera, create_message: Callable[[Any], Any]
    ) -> None:
        """Advertise `topic`. `create_message` receives a header in the optical frame of `camera`."""
        self._topics[self._node.create_publisher(message_type, topic, SENSOR_QOS)] = (camera, create_message)

    def _add_image_topics(
        self, topic: str, camera: Camera, render_image: Callable[[Camera], ColorImage | DepthImage]
    ) -> None:
        self._add_topic(Image, topic, camera, lambda header: _create_image(header, render_image(camera)))
        info_topic = f"{topic.rpartition('/')[0]}/camera_info"
        self._add_topic(CameraInfo, info_topic, camera, lambda header: _create_camera_info(header, camera))

    def _add_depth_topics(self) -> None:
        def create_points(header: Any) -> Any:
            points = compute_colored_points(
                self._render_depth(DEPTH_CAMERA), self._render_color(COLOR_CAMERA)
            )
            return create_point_cloud(header, points)

        for topic, camera in (
            ("depth/image_rect_raw", DEPTH_CAMERA),
            ("aligned_depth_to_color/image_raw", COLOR_CAMERA),
        ):
            self._add_image_topics(f"{_HEAD_NAMESPACE}/{topic}", camera, self._render_depth)
        self._add_topic(PointCloud2, f"{_HEAD_NAMESPACE}/depth/color/points", DEPTH_CAMERA, create_points)

    def _create_transform(self, parent: str, child: str, position: Vector, quat: Quat) -> Any:
        message = TransformStamped(
            header=create_header(0, self._frame_prefix + parent), child_frame_id=self._frame_prefix + child
        )
        fill_message(message.transform.translation, dict(zip("xyz", position, strict=True)))
        fill_message(message.transform.rotation, dict(zip("wxyz", quat, strict=True)))
        return message

    def _publish_static_transforms(self, cameras: Sequence[Camera]) -> None:
        transforms = []
        for camera in cameras:
            parent = CAMERA_FRAME if camera.link == CAMERA_LINK else camera.link
            frame = f"{camera.name}_frame"
            transforms += [
                self._create_transform(parent, frame, camera.position, camera.quat),
                self._create_transform(frame, f"{camera.name}_optical_frame", (0.0, 0.0, 0.0), OPTICAL_QUAT),
            ]
        self._node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS).publish(
            TFMessage(transforms=transforms)
        )

    def _is_frame_due(self, sample: WorldSample, subscriber_counts: dict[Any, int]) -> bool:
        previous = self._previous_sample
        if previous is None:
            return True
        if sample.time != previous.time:
            return _compute_frame_index(sample.time) > _compute_frame_index(previous.time)
        # The clock is stopped. A new subscriber gets one frame, and so does a change to the world.
        has_new_subscriber = any(
            count > self._previous_subscriber_counts[output] for output, count in subscriber_counts.items()
        )
        return has_new_subscriber or not np.array_equal(sample.qpos, previous.qpos)

    def _publish_frame(self, sample: WorldSample, subscriber_counts: dict[Any, int]) -> None:
        unix_time = time.time() if self._use_sim_time else sample.stamp / 1e9
        self._renderer.set_qpos(sample.qpos)
        self._render_color.cache_clear()
        self._render_depth.cache_clear()
        if self._stream and subscriber_counts[self._stream]:
            images = {name: self._render_color(camera) for name, camera in self._streamed_cameras.items()}
            self._stream.send_images(images, unix_time)
        for publisher, (camera, create_message) in self._topics.items():
            if subscriber_counts[publisher]:
                header = create_header(sample.stamp, f"{self._frame_prefix}{camera.name}_optical_frame")
                publisher.publish(create_message(header))

    def handle_samples(self, samples: Sequence[WorldSample]) -> None:
        """If a frame is due, publish the newest of `samples` to every topic and stream that has a subscriber."""
        subscriber_counts = {publisher: publisher.get_subscription_count() for publisher in self._topics}
        if self._stream:
            subscriber_counts[self._stream] = self._stream.count_subscribers()
        has_subscribers = any(subscriber_counts.values())
        if has_subscribers and self._is_frame_due(samples[-1], subscriber_counts):
            self._publish_frame(samples[-1], subscriber_counts)
            self._rate_monitor.record_frame()
        self._rate_monitor.check_rate(samples[-1].time, has_subscribers=has_subscribers)
        self._previous_sample = samples[-1]
        self._previous_subscriber_counts = subscriber_counts
