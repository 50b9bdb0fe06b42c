"""Shows the lidar's points and the camera's image, of the simulator or of the real drivers."""

from typing import Any

import numpy as np
import viser
from numpy.typing import NDArray
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2, PointField

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.nodes.viewer.pose_view import PoseView
from sonic_ros.nodes.viewer.subscriptions import OnDemandSubscription, get_stamp_seconds
from sonic_ros.viewer.browser.status_panel import format_alert, format_panel
from sonic_ros.viewer.browser.world_display import WorldDisplay

_LIDAR_TOPIC = "livox/lidar"
_UNITREE_LIDAR_TOPIC = "/utlidar/cloud_livox_mid360"  # which the G1 itself publishes
_CAMERA_TOPIC = "camera/camera/color/image_raw"
_MIN_PERIOD = 0.18  # s; with the two limits below, under 1 MB/s
_MAX_POINT_COUNT = 10_000
_IMAGE_WIDTH = 320  # px
_HALF_SWEEP_DURATION = 0.05  # s; a cloud's stamp is that of its first point
_CHANNEL_STEPS = {"rgb8": 1, "bgr8": -1}


def read_points(cloud: Any) -> Floats:
    """Return at most `_MAX_POINT_COUNT` of the valid points of a `PointCloud2`, as (N, 3) m.

    Raises:
        InputError: The cloud has another layout.
    """
    offsets = {field.name: field.offset for field in cloud.fields if field.datatype == PointField.FLOAT32}
    try:
        layout: Any = {"names": list("xyz"), "formats": ["<f4"] * 3, "itemsize": cloud.point_step}
        layout["offsets"] = [offsets[name] for name in "xyz"]
        records: NDArray[np.void] = np.frombuffer(cloud.data, np.dtype(layout))
    except (KeyError, ValueError):
        raise InputError("The lidar's cloud needs the float32 fields x, y and z.") from None
    if len(records) > _MAX_POINT_COUNT:  # a regular stride would drop whole laser lines
        records = records[np.random.default_rng(0).choice(len(records), _MAX_POINT_COUNT, replace=False)]
    points = np.column_stack([records[name] for name in "xyz"]).astype(float)
    is_valid = np.isfinite(points).all(axis=1) & points.any(axis=1)  # the driver reports no return as zero
    return np.compress(is_valid, points, axis=0)


def read_pixels(image: Any) -> NDArray[np.uint8]:
    """Return an `Image` as (rows, columns, RGB), subsampled to about `_IMAGE_WIDTH`.

    Raises:
        InputError: The image has another encoding, or an inconsistent size.
    """
    if image.encoding not in _CHANNEL_STEPS:
        raise InputError(f"The camera's encoding is {image.encoding!r:.40}; expected rgb8 or bgr8.")
    if not (0 < 3 * image.width <= image.step and 0 < image.height * image.step == len(image.data)):
        raise InputError("The camera's image is empty, or its data does not match its size.")
    rows = np.frombuffer(image.data, np.uint8).reshape(image.height, image.step)
    pixels = rows[:, : 3 * image.width].reshape(image.height, image.width, 3)
    stride = max(1, image.width // _IMAGE_WIDTH)
    return np.ascontiguousarray(pixels[::stride, ::stride, :: _CHANNEL_STEPS[image.encoding]])


class SensorView:
    """Adds a checkbox for each sensor at the current position of `gui`, and subscribes only while it is checked.

    Args:
        node: The node that owns the subscriptions.
        gui: The page's GUI.
        display: The 3D view.
        pose_view: Provides the lidar's pose.
        simulated_sensors: The launch's sensors, which are shown initially; None without the built-in simulator.
    """

    def __init__(
        self,
        node: Node,
        gui: viser.GuiApi,
        display: WorldDisplay,
        pose_view: PoseView,
        simulated_sensors: frozenset[str] | None,
    ) -> None:
        self._display = display
        self._pose_view = pose_view
        self._has_drivers = simulated_sensors is None
        lidar_topics = [_LIDAR_TOPIC, _UNITREE_LIDAR_TOPIC] if self._has_drivers else [_LIDAR_TOPIC]
        self._cloud_subscriptions = [
            OnDemandSubscription(node, PointCloud2, topic, min_period=_MIN_PERIOD, is_reliable=True)
            for topic in lidar_topics
        ]
        self._images = OnDemandSubscription(
            node, Image, _CAMERA_TOPIC, min_period=_MIN_PERIOD, is_reliable=True
        )
        self._checkboxes = {
            name: gui.add_checkbox(name.capitalize(), name in (simulated_sensors or ()))
            for name in ("lidar", "camera")
        }
        hint = "Is its driver running?" if self._has_drivers else "It needs the launch argument sensors."
        self._no_data_notices = {
            "lidar": f"No recent points on {' or '.join(lidar_topics)}. {hint}",
            "camera": f"No recent image on {_CAMERA_TOPIC}. {hint}",
        }
        self._notices = dict(self._no_data_notices)
        self._notice_block = gui.add_html("")
        self._camera_panel = gui.add_panel(visible=False)
        with self._camera_panel.add_tab("Head camera"):
            self._image = gui.add_image(np.zeros((3, 4, 3), np.uint8), format="jpeg", jpeg_quality=80)
        self._camera_panel.float(x=-12, y=12, width=280)

    def set_enabled(self, is_enabled: bool) -> None:
        """Subscribe to the sensors that are checked, or to none."""
        for subscription in self._cloud_subscriptions:
            subscription.set_enabled(is_enabled and self._checkboxes["lidar"].value)
        self._images.set_enabled(is_enabled and self._checkboxes["camera"].value)

    def _show_cloud(self, cloud: Any) -> None:
        stamp = get_stamp_seconds(cloud.header.stamp) + _HALF_SWEEP_DURATION
        position, rotation = self._pose_view.get_lidar_pose(stamp)
        self._display.show_points(read_points(cloud) @ rotation.T + position)

    def _show_image(self, image: Any) -> None:
        self._image.image = read_pixels(image)

    def update(self) -> None:
        """Show the newest messages, or why there are none."""
        notices = []
        for name, subscriptions, show_message in (
            ("lidar", self._cloud_subscriptions, self._show_cloud),
            ("camera", [self._images], self._show_image),
        ):
            if not self._checkboxes[name].value:
                self._notices[name] = self._no_data_notices[name]
                continue
            messages = [message for subscription in subscriptions for message in subscription.take_messages()]
            # A frozen image would look live. A simulation's sensors stop with its time, and so remain valid.
            if self._has_drivers and all(subscription.is_stale for subscription in subscriptions):
                self._notices[name] = self._no_data_notices[name]
            try:
                if messages:
                    show_message(messages[0])
                    self._notices[name] = ""
            except InputError as error:
                self._notices[name] = str(error)
            if self._notices[name]:
                notices.append(format_alert(self._notices[name], "info"))
        self._notice_block.content = format_panel("".join(notices))
        self._camera_panel.visible = not self._notices["camera"]
        if self._notices["lidar"]:
            self._display.show_points(None)
