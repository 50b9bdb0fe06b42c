"""examples/cross_room.py in the scene `room`, and the scan that it and config/nav2.yaml use."""

import subprocess
import sys
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
import yaml
from builtin_interfaces.msg import Time
from sensor_msgs.msg import LaserScan

from sonic_ros.msg import ClockLimit, WorldState
from sonic_ros.robot.rotations import compute_yaw
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.robot import SimulatedG1
from support.graph import TIMEOUT
from support.maps import ROOM_MAP_PATH, read_map
from support.paths import ROOT

GOAL = (7.3, -1.8)  # the example's default


def record_world_states(graph, should_advance):
    """Collect `sim/world_state` without a gap, by holding the clock. It stops while `should_advance()` is false."""
    states = []
    publisher = graph.node.create_publisher(ClockLimit, "sim/clock_limit", 1)
    limit = ClockLimit(holder=graph.node.get_name())

    def publish_limit():
        if states and should_advance():
            seconds, nanoseconds = divmod(round((states[-1].time + 0.3) * 1e9), 10**9)
            limit.limit = Time(sec=seconds, nanosec=nanoseconds)
        publisher.publish(limit)

    graph.node.create_subscription(WorldState, "sim/world_state", lambda state: states.append(state), 100)
    graph.node.create_timer(0.02, publish_limit)
    return states


def run_example(graph, *ros_arguments):
    command = [
        sys.executable,
        ROOT / "examples/cross_room.py",
        "--ros-args",
        "-r",
        f"__ns:={graph.namespace}",
    ]
    return subprocess.run(
        [*command, "-p", "use_sim_time:=true", *ros_arguments],
        capture_output=True,
        text=True,
        timeout=5 * TIMEOUT,
    )


@pytest.fixture(scope="module")
def crossing(launch_for_module):
    graph = launch_for_module("sim", "--lockstep", "--noise", "--scene", "room", "--sensors", "lidar")
    graph.wait_for_state("active")
    # The clock runs only while the example does, which saves CPU time.
    states = record_world_states(graph, lambda: "cross_room" in graph.node.get_node_names())
    scans = graph.collect_messages("scan", LaserScan, 100)
    result = run_example(graph)
    return SimpleNamespace(graph=graph, result=result, states=states[:], scans=scans[:])


def test_example_reaches_goal_without_contact(crossing):
    assert crossing.result.returncode == 0, crossing.result.stdout + crossing.result.stderr
    assert crossing.graph.status.state == "active"
    poses = np.array([state.qpos for state in crossing.states])
    assert np.linalg.norm(poses[0, :2]) < 0.1
    assert np.linalg.norm(poses[-1, :2] - GOAL) < 0.4
    assert np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).max() < 0.03, "states are missing"
    robot = SimulatedG1(world=WorldConfig(scene="room"))

    def list_collisions(qpos):
        robot.data.qpos[:] = qpos
        mujoco.mj_fwdPosition(robot.model, robot.data)
        return robot.list_collisions()

    assert [collision for qpos in poses for collision in list_collisions(qpos)] == []
    assert list_collisions([3.5, -1.0, *poses[0, 2:]])  # negative control: inside the partition


def test_scan_agrees_with_bundled_map(crossing):
    room_map = read_map(ROOM_MAP_PATH)
    poses = {(state.stamp.sec, state.stamp.nanosec): state.qpos for state in crossing.states}
    distances = []
    for scan in crossing.scans[::10]:
        qpos = poses.get((scan.header.stamp.sec, scan.header.stamp.nanosec))
        if qpos:
            ranges = np.array(scan.ranges)
            (bins,) = np.nonzero(np.isfinite(ranges))
            angles = compute_yaw(qpos[3:7]) + scan.angle_min + bins * scan.angle_increment
            points = qpos[:2] + ranges[bins, None] * np.column_stack((np.cos(angles), np.sin(angles)))
            distances += room_map.measure_obstacle_distances(points).tolist()
    assert len(distances) > 3000
    assert np.percentile(distances, 95) < 0.15


def test_nav2_obstacle_sources_name_the_published_scan(crossing):
    config = yaml.safe_load((ROOT / "config/nav2.yaml").read_text())
    topics = dict(crossing.graph.node.get_topic_names_and_types())
    for name in ("local_costmap", "global_costmap"):
        parameters = config[name][name]["ros__parameters"]
        assert "obstacle_layer" in parameters["plugins"]
        layer = parameters["obstacle_layer"]
        source = layer[layer["observation_sources"]]
        assert topics[crossing.graph.namespace + source["topic"]] == [
            f"sensor_msgs/msg/{source['data_type']}"
        ]
        assert (
            max(layer["min_obstacle_height"], source["min_obstacle_height"])
            < 0
            < source["max_obstacle_height"]
        )
    assert crossing.scans[0].header.frame_id.endswith("/base_footprint")  # so its points have a height of 0


def test_example_reports_goal_inside_wall(crossing):
    result = run_example(crossing.graph, "-p", "goal:=[8.5,-1.8]")
    assert result.returncode == 1
    assert "no path" in result.stdout
