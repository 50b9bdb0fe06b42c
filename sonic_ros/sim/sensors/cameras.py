"""The cameras' mounts and intrinsics, and the conversion of a depth image to points."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sonic_ros.robot.description import CAMERA_LINK
from sonic_ros.robot.rotations import Quat, Vector

ColorImage = NDArray[np.uint8]  # (height, width, 3) RGB, top row first
DepthImage = NDArray[np.uint16]  # (height, width) mm along the optical axis; 0 is no measurement

FRAME_RATE = 30  # Hz
MIN_DEPTH = 0.2  # m
MAX_DEPTH = 10.0  # m
# In a frame with x forward and z up, the orientation of one with z forward and y down.
OPTICAL_QUAT: Quat = (0.5, -0.5, 0.5, -0.5)
# The PointCloud2 layout of realsense2_camera. The bytes of `rgb` are blue, green, red and 0.
COLORED_POINT_DTYPE = np.dtype(
    {"names": ["x", "y", "z", "rgb"], "formats": ["<f4"] * 4, "offsets": [0, 4, 8, 16], "itemsize": 20}
)


@dataclass(frozen=True, kw_only=True)
class Camera:
    """A pinhole camera with square pixels and no distortion.

    Attributes:
        name: Its frames are `NAME_frame` and `NAME_optical_frame`.
        link: The link that carries it.
        position: In the link's frame, in m.
        pitch: The angle of the optical axis below the link's x axis, in rad.
        width: In pixels.
        height: In pixels.
        vertical_fov: The vertical field of view, in degrees.
    """

    name: str
    link: str
    position: Vector = (0.0, 0.0, 0.0)
    pitch: float = 0.0
    width: int = 640
    height: int = 480
    vertical_fov: float

    @property
    def quat(self) -> Quat:
        """The orientation (w, x, y, z) of `NAME_frame` in the link's frame."""
        return (math.cos(self.pitch / 2), 0.0, math.sin(self.pitch / 2), 0.0)

    @property
    def focal_length(self) -> float:
        """In pixels."""
        return self.height / 2 / math.tan(math.radians(self.vertical_fov) / 2)

    @property
    def principal_point(self) -> tuple[float, float]:
        """The column and the row of the optical axis. The centre of the top left pixel is (0, 0)."""
        return (self.width - 1) / 2, (self.height - 1) / 2


COLOR_CAMERA = Camera(name="camera_color", link=CAMERA_LINK, position=(0.0, 0.015, 0.0), vertical_fov=42.5)
DEPTH_CAMERA = Camera(name="camera_depth", link=CAMERA_LINK, width=848, vertical_fov=58.0)
# By upstream's name. The G1 has no standard wrist camera; these look down at the space in front of the palm.
WRIST_CAMERAS = {
    f"{side}_wrist": Camera(
        name=f"{side}_wrist_color",
        link=f"{side}_wrist_yaw_link",
        position=(0.0, palm_side * 0.045, 0.08),
        pitch=math.radians(30),
        vertical_fov=58.0,
    )
    for side, palm_side in (("left", -1), ("right", 1))
}


def compute_colored_points(depth_image: DepthImage, color_image: ColorImage) -> NDArray[np.void]:
    """Return the depth pixels that the colour camera sees, as `COLORED_POINT_DTYPE` in the depth's optical frame.

    Args:
        depth_image: Of `DEPTH_CAMERA`.
        color_image: Of `COLOR_CAMERA`, which has the same orientation.
    """
    depth_column, depth_row = DEPTH_CAMERA.principal_point
    color_column, color_row = COLOR_CAMERA.principal_point
    x_slopes = (np.arange(DEPTH_CAMERA.width, dtype=np.float32) - depth_column) / DEPTH_CAMERA.focal_length
    y_slopes = (np.arange(DEPTH_CAMERA.height, dtype=np.float32) - depth_row) / DEPTH_CAMERA.focal_length
    z = np.maximum(depth_image, 1) * np.float32(0.001)
    baseline = COLOR_CAMERA.position[1] - DEPTH_CAMERA.position[1]  # to the left, which is optical -x
    columns = np.rint((x_slopes + baseline / z) * COLOR_CAMERA.focal_length + color_column).astype(np.int32)
    rows = np.rint(y_slopes * COLOR_CAMERA.focal_length + color_row).astype(np.int32)[:, None]
    is_visible = (depth_image > 0) & (columns >= 0) & (columns < COLOR_CAMERA.width)
    is_visible &= (rows >= 0) & (rows < COLOR_CAMERA.height)

    points = np.zeros(np.count_nonzero(is_visible), COLORED_POINT_DTYPE)
    points["x"] = (x_slopes * z)[is_visible]
    points["y"] = (y_slopes[:, None] * z)[is_visible]
    points["z"] = z[is_visible]
    pixel_indices = (rows * COLOR_CAMERA.width + columns)[is_visible]
    red, green, blue = color_image.reshape(-1, 3).take(pixel_indices, axis=0).astype(np.uint32).T
    points["rgb"] = (red << 16 | green << 8 | blue).view(np.float32)
    return points
