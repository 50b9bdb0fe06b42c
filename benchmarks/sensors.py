"""The simulated sensors in real time: their rates at a subscriber, the real-time factor and the LowCmd rate."""

import multiprocessing
import os
import re
import signal
import time

import numpy as np
import rclpy
from geometry_msgs.msg import Twist, Vector3
from sensor_msgs.msg import Image, Imu, LaserScan, PointCloud2
from unitree_hg.msg import LowCmd

from benchmarks.common import (
    TimestampedSubscription,
    call_periodically,
    format_percentiles,
    get_generated_model,
    launch_graph,
    print_row,
)
from benchmarks.graph import RELAXED_GUARD_PARAMETERS
from sonic_ros.msg import WorldState
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos
from support.stepping import find_free_port

DURATION = 8  # s; the subscription's queue holds 10 s of LowCmd
POLL_PERIOD = 0.05  # s
CIRCLING_TWIST = Twist(linear=Vector3(x=0.3), angular=Vector3(z=0.5))
# By label: the sensor, the topic and the message type.
TOPICS = {
    "lidar": ("lidar", "livox/lidar", PointCloud2),
    "scan": ("lidar", "scan", LaserScan),
    "IMU": ("lidar", "livox/imu", Imu),
    "colour": ("camera", "camera/camera/color/image_raw", Image),
    "depth": ("depth", "camera/camera/depth/image_rect_raw", Image),
}


def measure_topic_rates(namespace, sensors, connection):
    """Subscribe as a user's node on this host does: best effort, and without this package's DDS profile.

    Sends None once every topic has delivered a message, and then the rate in Hz by label.
    """
    for name in ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"):
        os.environ.pop(name, None)
    os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    rclpy.init()
    node = rclpy.create_node("sensor_subscriber", namespace=namespace)
    subscriptions = {
        label: PolledSubscription(node, message_type, topic, make_best_effort_qos(50), raw=True)
        for label, (sensor, topic, message_type) in TOPICS.items()
        if sensor in sensors
    }
    for label, subscription in subscriptions.items():
        assert subscription.wait_for_message(30), f"no {label} message arrived"
    counts = dict.fromkeys(subscriptions, 0)

    def count_messages():
        for label, subscription in subscriptions.items():
            counts[label] += len(list(subscription.take_messages()))

    count_messages()
    counts = dict.fromkeys(subscriptions, 0)
    start_time = time.monotonic()
    connection.send(None)
    call_periodically(count_messages, round(DURATION / POLL_PERIOD), POLL_PERIOD)
    connection.send({label: count / (time.monotonic() - start_time) for label, count in counts.items()})
    node.destroy_node()
    rclpy.shutdown()


def benchmark_sensors(title, scene, sensors, *arguments, twist=None, params=None):
    sensor_arguments = ("--scene", scene, "--sensors", sensors, "--camera-port", find_free_port())
    with launch_graph("sim", "--headless", *sensor_arguments, *arguments, params=params) as graph:
        lowcmd_subscription = TimestampedSubscription(graph, "sim/lowcmd", LowCmd)
        world_subscription = TimestampedSubscription(graph, "sim/world_state", WorldState, raw=False)
        graph.wait_for_state("active")
        spawn_context = multiprocessing.get_context("spawn")
        connection, child_connection = spawn_context.Pipe()
        subscriber = spawn_context.Process(
            target=measure_topic_rates,
            args=[graph.namespace, sensors.split(","), child_connection],
            daemon=True,
        )
        subscriber.start()
        graph.wait_until(connection.poll, "the first message of each sensor")
        connection.recv()
        sensors_process = graph.find_child("nodes.sensors")
        sensors_process.cpu_percent()
        lowcmd_subscription.take_messages()
        world_subscription.take_messages()

        def publish_twist():
            if twist:
                graph.publish_message("cmd_vel", twist)

        call_periodically(publish_twist, round(DURATION / POLL_PERIOD), POLL_PERIOD)
        lowcmd_samples = lowcmd_subscription.take_messages()
        cpu_percent = sensors_process.cpu_percent()
        (start_time, first_state), *_, (end_time, last_state) = world_subscription.take_messages()
        rates = connection.recv()
        subscriber.join()
        assert graph.status.state == "active", graph.status
        renderer = re.search(r"Cameras: (.*)\.\n", graph.read_output())[1]
        graph.wait_for_exit(signal.SIGINT)
    intervals = np.diff([stamp for stamp, _ in lowcmd_samples])
    print_row(
        f"Sensors at a subscriber, `{scene}`, {title}",
        ", ".join(f"{label} {rate:.1f} Hz" for label, rate in rates.items()),
        f"{cpu_percent:.0f} % of a core; {renderer}",
    )
    print_row(
        "LowCmd during that run",
        f"{1 / intervals.mean():.1f} Hz; interval {format_percentiles(intervals)}",
        f"{(last_state.time - first_state.time) / (end_time - start_time):.3f} x real time",
    )


if __name__ == "__main__":
    benchmark_sensors("starter, walking", "room", "lidar,camera", "--model", "starter", twist=CIRCLING_TWIST)
    benchmark_sensors("starter, with depth", "table", "lidar,camera,depth", "--model", "starter")
    full_size_model = ("--model", get_generated_model("random", "sonic"))
    benchmark_sensors(
        "networks of `sonic`'s size",
        "room",
        "lidar,camera",
        *full_size_model,
        params=RELAXED_GUARD_PARAMETERS,
    )
