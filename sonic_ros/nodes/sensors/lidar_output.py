"""Publishes `livox/lidar`, `livox/imu` and `scan`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Imu, LaserScan, PointCloud2

from sonic_ros.monitoring.frames import FOOTPRINT_FRAME, LIDAR_FRAME
from sonic_ros.nodes.sensors.messages import (
    SENSOR_QOS,
    WorldSample,
    create_header,
    create_point_cloud,
)
from sonic_ros.nodes.sensors.rate_monitor import RateMonitor
from sonic_ros.nodes.support.messages import create_time, fill_message
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.sensors import laser_scan, lidar
from sonic_ros.sim.sensors.lidar_imu import SAMPLES_PER_PERIOD, LidarImu

_MAX_BACKLOG = 0.3  # s behind the newest state, beyond which sweeps are skipped


class LidarOutput:
    """The topics of the Livox driver, and a planar scan.

    Args:
        node: Owns the publishers.
        model: The compiled world.
        frame_prefix: The prefix of TF frames.
        has_imu_noise: Add noise and bias to the IMU. The ranges always have noise.
    """

    def __init__(self, node: Node, model: Any, frame_prefix: str, *, has_imu_noise: bool) -> None:
        self._lidar = lidar.Lidar(model)
        self._imu = LidarImu(has_noise=has_imu_noise)
        self._scan_projector = laser_scan.ScanProjector(model)
        self._frame_prefix = frame_prefix
        self._imu_message = Imu(header=create_header(0, frame_prefix + LIDAR_FRAME))
        self._imu_message.orientation_covariance[0] = -1.0  # there is no orientation estimate
        self._cloud_publisher = node.create_publisher(PointCloud2, "livox/lidar", SENSOR_QOS)
        self._imu_publisher = node.create_publisher(Imu, "livox/imu", QUEUED_QOS)
        self._scan_publisher = node.create_publisher(LaserScan, "scan", SENSOR_QOS)
        self._rate_monitor = RateMonitor(node, "lidar", 1 / lidar.SWEEP_PERIOD)
        self._previous_sample: WorldSample | None = None
        self._segments: list[lidar.Segment] = []
        self._sweep_stamp = 0

    def _publish_imu(self, start: WorldSample, end: WorldSample) -> None:
        message = self._imu_message
        gyro = message.angular_velocity
        accel = message.linear_acceleration
        for number, values in enumerate(self._imu.measure_samples(end.imu_readings).tolist(), 1):
            stamp = start.stamp + (end.stamp - start.stamp) * number // SAMPLES_PER_PERIOD
            message.header.stamp = create_time(stamp)
            gyro.x, gyro.y, gyro.z, accel.x, accel.y, accel.z = values
            self._imu_publisher.publish(message)

    def _publish_scan(self, end: WorldSample) -> None:
        world_points = np.concatenate([segment.world_points for segment in self._segments])
        message = LaserScan(
            header=create_header(end.stamp, self._frame_prefix + FOOTPRINT_FRAME),
            angle_min=laser_scan.MIN_ANGLE,
            angle_max=laser_scan.MIN_ANGLE + (laser_scan.BIN_COUNT - 1) * laser_scan.ANGLE_INCREMENT,
            angle_increment=laser_scan.ANGLE_INCREMENT,
            scan_time=lidar.SWEEP_PERIOD,
            range_min=lidar.MIN_RANGE,
            range_max=lidar.MAX_RANGE,
        )
        ranges = self._scan_projector.compute_ranges(world_points, end.qpos)
        self._scan_publisher.publish(fill_message(message, {"ranges": ranges}))

    def _extend_sweep(self, start: WorldSample, end: WorldSample) -> None:
        """Measure the period from `start` to `end`, and publish the sweep that it completes."""
        if not self._segments:
            if round(start.time / CONTROL_PERIOD) % lidar.SEGMENTS_PER_SWEEP:
                return
            self._sweep_stamp = start.stamp
        segment = self._lidar.measure_segment(start.time, (start.qpos, end.qpos), (start.stamp, end.stamp))
        self._segments.append(segment)
        if len(self._segments) < lidar.SEGMENTS_PER_SWEEP:
            return
        if self._cloud_publisher.get_subscription_count():
            header = create_header(self._sweep_stamp, self._frame_prefix + LIDAR_FRAME)
            points = np.concatenate([segment.points for segment in self._segments])
            self._cloud_publisher.publish(create_point_cloud(header, points))
        if self._scan_publisher.get_subscription_count():
            self._publish_scan(end)
        self._rate_monitor.record_frame()
        self._segments.clear()

    def handle_samples(self, samples: Sequence[WorldSample]) -> None:
        """Publish what has a subscriber, for the states that have arrived since the last call, oldest first."""
        has_sweep_subscribers = any(
            publisher.get_subscription_count() for publisher in (self._cloud_publisher, self._scan_publisher)
        )
        for end in samples:
            start = self._previous_sample
            self._previous_sample = end
            if start is None:
                continue
            is_next_period = math.isclose(end.time - start.time, CONTROL_PERIOD, abs_tol=1e-4)
            if is_next_period and len(end.imu_readings) and self._imu_publisher.get_subscription_count():
                self._publish_imu(start, end)
            is_late = samples[-1].time - end.time > _MAX_BACKLOG
            if end.reset_count != start.reset_count or is_late or not has_sweep_subscribers:
                self._segments.clear()
            elif is_next_period:
                self._extend_sweep(start, end)
            elif end.time != start.time:  # a state was lost; one with the same time is a repetition
                self._segments.clear()
        self._rate_monitor.check_rate(samples[-1].time, has_subscribers=has_sweep_subscribers)
