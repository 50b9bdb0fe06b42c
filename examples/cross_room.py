"""Walk to a goal around obstacles, using only `scan` and `odom`.

sonic sim --scene room --sensors lidar
python examples/cross_room.py [--ros-args -p goal:=[7.3,-1.8] -r __ns:=/g1]
"""

import cmath
import math
import signal
import sys
from collections import deque

import numpy as np
import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from sensor_msgs.msg import LaserScan

from sonic_ros.msg import ClockLimit

CELL_SIZE = 0.1  # m
GRID_MARGIN = 4.0  # m of room for detours, around the start and the goal
MAX_GOAL_DISTANCE = 30.0  # m; the planning time grows with its square
MAX_RANGE = 4.0  # m; beyond it, the head's sway can lift floor points into the scan
ROBOT_RADIUS = 0.4  # m
PREFERRED_CLEARANCE = 1.0  # m
LOOKAHEAD_CELLS = 5
GOAL_TOLERANCE = 0.15  # m


class GridPlanner:
    """Plans on a square grid, which keeps every obstacle that it is given. Positions are x + iy, in m."""

    def __init__(self, start: complex, goal: complex) -> None:
        size = round((abs(goal - start) + 2 * GRID_MARGIN) / CELL_SIZE)
        self.origin = (start + goal - size * CELL_SIZE * (1 + 1j)) / 2
        self.is_free = np.ones((size, size), bool)
        # The distance from each cell to its eight neighbours.
        step = sparse.diags([1.0, 1.0], [-1, 1], (size, size))
        self.edges = (sparse.kronsum(step, step) + math.sqrt(2) * sparse.kron(step, step)).tocsr()
        self.edges.eliminate_zeros()

    def find_cells(self, positions: np.ndarray | complex) -> np.ndarray:
        """Return the flat index of the cell nearest to each position."""
        offsets = np.round((positions - self.origin) / CELL_SIZE)
        indices = (offsets.real.astype(int), offsets.imag.astype(int))
        return np.ravel_multi_index(indices, self.is_free.shape, mode="clip")

    def add_obstacles(self, positions: np.ndarray) -> None:
        """Mark the cells of `positions` as occupied."""
        self.is_free.flat[self.find_cells(positions)] = False

    def find_waypoint(self, position: complex, goal: complex) -> complex | None:
        """Return a point ahead on the cheapest path, or None if the robot does not fit through that path."""
        self.is_free[[0, -1], :] = self.is_free[:, [0, -1]] = False
        clearances = ndimage.distance_transform_edt(self.is_free, CELL_SIZE).ravel()
        costs = (
            1 + 30 * np.maximum(0, PREFERRED_CLEARANCE - clearances) ** 2 + 1e6 * (clearances < ROBOT_RADIUS)
        )
        graph = self.edges @ sparse.diags(costs)
        _, next_cells = dijkstra(graph, indices=self.find_cells(goal), return_predecessors=True)
        path = [self.find_cells(position)]
        while next_cells[path[-1]] >= 0:
            path.append(next_cells[path[-1]])
        remaining_path = path[LOOKAHEAD_CELLS:] or path[-1:]
        if clearances[remaining_path].min() < ROBOT_RADIUS:
            return None
        return self.origin + CELL_SIZE * complex(*np.unravel_index(remaining_path[0], self.is_free.shape))


class Navigator(Node):
    """Replans on each scan, and steers along the path. `exit_status` is None until it has finished."""

    def __init__(self) -> None:
        super().__init__("cross_room")
        self.goal = complex(*self.declare_parameter("goal", [7.3, -1.8]).value)  # in the odom frame
        self.exit_status: int | None = None
        self.planner: GridPlanner | None = None
        self.scans: deque[LaserScan] = deque(maxlen=1)
        self.odometries: deque[Odometry] = deque(maxlen=100)
        self.velocity_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self.limit_publisher = self.create_publisher(ClockLimit, "sim/clock_limit", 1)
        self.holds_clock = self.get_parameter("use_sim_time").value  # in lockstep, the simulation then waits
        scan_qos = 10 if self.holds_clock else qos_profile_sensor_data  # reliable: a held clock sends no more
        self.create_subscription(LaserScan, "scan", lambda scan: self.scans.append(scan), scan_qos)
        self.create_subscription(Odometry, "odom", lambda odometry: self.odometries.append(odometry), 100)

    def process_scan(self) -> None:
        """If there is a new scan, and the odometry has reached its stamp, publish a velocity."""
        if not self.scans:
            return
        stamp = Time.from_msg(self.scans[0].header.stamp)
        odometry = next((item for item in self.odometries if Time.from_msg(item.header.stamp) >= stamp), None)
        if odometry is None:
            return
        self.velocity_publisher.publish(self.compute_velocity(self.scans.pop(), odometry))
        if self.holds_clock:
            limit = (stamp + Duration(seconds=0.25)).to_msg()
            self.limit_publisher.publish(ClockLimit(holder=self.get_name(), limit=limit))

    def compute_velocity(self, scan: LaserScan, odometry: Odometry) -> Twist:
        """Add `scan` to the grid, and return the velocity towards the goal."""
        pose = odometry.pose.pose
        position = complex(pose.position.x, pose.position.y)
        quat = pose.orientation
        yaw = math.atan2(2 * (quat.w * quat.z + quat.x * quat.y), 1 - 2 * (quat.y**2 + quat.z**2))
        distance = abs(self.goal - position)
        if distance < GOAL_TOLERANCE:
            return self.finish_run(0, "Reached the goal.")
        if not distance < MAX_GOAL_DISTANCE:
            return self.finish_run(
                2, f"The goal is {distance:.0f} m away; the limit is {MAX_GOAL_DISTANCE:g} m."
            )
        self.planner = self.planner or GridPlanner(position, self.goal)
        ranges = np.asarray(scan.ranges)
        (bins,) = np.nonzero((scan.range_min <= ranges) & (ranges < MAX_RANGE))
        angles = yaw + scan.angle_min + bins * scan.angle_increment
        self.planner.add_obstacles(position + ranges[bins] * np.exp(1j * angles))
        waypoint = self.planner.find_waypoint(position, self.goal)
        if waypoint is None:
            return self.finish_run(1, f"There is no path to the goal with {ROBOT_RADIUS} m of clearance.")
        yaw_error = math.remainder(cmath.phase(waypoint - position) - yaw, math.tau)
        command = Twist()
        command.linear.x = min(0.5, distance) * max(0.0, 1 - abs(yaw_error))  # 0 beyond 1 rad
        command.angular.z = max(-0.7, min(0.7, yaw_error))
        return command

    def finish_run(self, exit_status: int, message: str) -> Twist:
        """Print `message`, set `exit_status`, and return a zero velocity."""
        print(message)
        self.exit_status = exit_status
        return Twist()


if __name__ == "__main__":
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)  # so that the zero velocity can still be sent
    node = Navigator()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: node.finish_run(1, "Interrupted."))
    print("Waiting for scan and odom. The simulator needs sensors:=lidar.", flush=True)
    while node.exit_status is None:
        rclpy.spin_once(node, timeout_sec=0.1)
        node.process_scan()
    node.velocity_publisher.publish(Twist())
    node.limit_publisher.publish(ClockLimit(holder=node.get_name(), release=True))
    sys.exit(node.exit_status)
