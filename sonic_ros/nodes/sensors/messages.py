"""Conversions between ROS messages and the sensor models' arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rclpy.qos import QoSProfile
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from sonic_ros.arrays import Floats
from sonic_ros.nodes.support.messages import create_time, fill_message

SENSOR_QOS = QoSProfile(depth=10)  # reliable, as the drivers' are
_FIELD_TYPES = {"float32": PointField.FLOAT32, "float64": PointField.FLOAT64, "uint8": PointField.UINT8}


class WorldSample(NamedTuple):
    """The content of a `sonic_ros/msg/WorldState`.

    Attributes:
        time: Simulated, in s.
        stamp: The ROS time, in ns.
        reset_count: Increases when the robot is moved discontinuously.
        qpos: The world's generalised positions.
        imu_readings: (N, 6) readings of the lidar's IMU since the previous message, in rad/s and m/s².
    """

    time: float
    stamp: int
    reset_count: int
    qpos: Floats
    imu_readings: Floats


def parse_world_state(message: Any) -> WorldSample:
    """Convert a `sonic_ros/msg/WorldState`."""
    return WorldSample(
        time=message.time,
        stamp=message.stamp.sec * 10**9 + message.stamp.nanosec,
        reset_count=message.reset_count,
        qpos=np.asarray(message.qpos),
        imu_readings=np.reshape(message.lidar_imu, (-1, 6)),
    )


def create_header(stamp: int, frame_id: str) -> Any:
    """Return a `std_msgs/Header` with `stamp`, in ns."""
    return Header(stamp=create_time(stamp), frame_id=frame_id)


def create_point_cloud(header: Any, points: NDArray[np.void]) -> Any:
    """Return an unordered `PointCloud2` with the layout of the structured array `points`."""
    assert points.dtype.fields
    fields = [
        PointField(name=name, offset=field[1], datatype=_FIELD_TYPES[field[0].name], count=1)
        for name, field in points.dtype.fields.items()
    ]
    message = PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        point_step=points.itemsize,
        row_step=points.nbytes,
        is_dense=True,
    )
    return fill_message(message, {"data": points.tobytes()})
