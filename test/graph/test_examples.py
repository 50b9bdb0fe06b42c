"""Each program of examples/, run as a subprocess against the simulator."""

import cmath
import signal
import subprocess
import sys

import numpy as np
import pytest
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.robot import hands
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.rotations import IDENTITY, compute_yaw, rotate_vector, wrap_angle
from support.graph import TIMEOUT
from support.paths import ROOT


def start_example(graph, filename, *arguments):
    ros_arguments = ["--ros-args", "-r", f"__ns:={graph.namespace}", "-p", "use_sim_time:=true"]
    command = [sys.executable, ROOT / "examples" / filename, *arguments, *ros_arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_example(process, expected_status=0):
    try:
        output, _ = process.communicate(timeout=3 * TIMEOUT)
    finally:
        process.kill()
    assert process.returncode == expected_status, output
    return output


def run_example(graph, filename, *arguments, expected_status=0):
    return wait_for_example(start_example(graph, filename, *arguments), expected_status)


def get_stamp(message):
    return message.header.stamp.sec, message.header.stamp.nanosec


def parse_planar_poses(serialized_messages):
    """Return the horizontal position, as x + iy, and the yaw of each `Odometry` message, by stamp."""
    poses = {}
    for serialized in serialized_messages[:]:
        message = deserialize_message(serialized, Odometry)
        position = message.pose.pose.position
        quat = message.pose.pose.orientation
        poses[get_stamp(message)] = (
            complex(position.x, position.y),
            compute_yaw((quat.w, quat.x, quat.y, quat.z)),
        )
    return poses


def compute_relative_path(poses, stamps):
    """Return the positions at `stamps` in the frame of the first pose."""
    origin, heading = poses[stamps[0]]
    return np.array([(poses[stamp][0] - origin) * cmath.rect(1, -heading) for stamp in stamps])


def test_square_returns_to_start_and_odometry_matches_ground_truth(launch):
    graph = launch("sim", "--lockstep", "--noise")
    graph.wait_for_state("active")
    graph.wait_sim_time(1)
    odom_messages = graph.collect_messages("odom", Odometry, 100, raw=True)
    ground_truth_messages = graph.collect_messages("sim/ground_truth", Odometry, 100, raw=True)
    graph.wait_until(lambda: odom_messages and ground_truth_messages, "odom")
    run_example(graph, "square.py")
    graph.wait_sim_time(2)
    estimated_poses = parse_planar_poses(odom_messages)
    true_poses = parse_planar_poses(ground_truth_messages)
    stamps = sorted(set(estimated_poses) & set(true_poses))
    estimated_path = compute_relative_path(estimated_poses, stamps)
    true_path = compute_relative_path(true_poses, stamps)
    for corner in (2, 2 + 2j, 2j):
        assert np.abs(true_path - corner).min() < 0.25
    assert abs(true_path[-1]) < 0.25
    assert abs(wrap_angle(true_poses[stamps[-1]][1] - true_poses[stamps[0]][1])) < 0.25
    assert np.abs(estimated_path - true_path).max() < 0.03 * 8


class TestClipPlayback:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        graph = launch_for_class("sim", "--lockstep", params={"stream.timeout": 3.0})
        graph.wait_for_state("active")
        return graph

    def test_play_clip_reports_unknown_clip(self, graph):
        assert "missing_clip" in run_example(graph, "play_clip.py", "missing_clip", expected_status=1)

    def test_streamed_tokens_reproduce_played_clip(self, graph, request):
        streamer = start_example(graph, "stream_tokens.py")
        request.addfinalizer(streamer.kill)
        graph.wait_until(
            lambda: graph.node.count_publishers(f"{graph.namespace}/sonic/external_token"),
            "the token publisher",
        )
        ground_truths = graph.collect_messages("sim/ground_truth", Odometry, 100)
        assert "played squat" in run_example(graph, "play_clip.py", "squat")
        wait_for_example(streamer)
        graph.wait_until(lambda: graph.status.encoder_mode != "token", "the end of the token stream")
        graph.wait_sim_time(2)
        first_token_stamp = next(
            get_stamp(status) for status in graph.statuses if status.encoder_mode == "token"
        )
        heights = [(get_stamp(message), message.pose.pose.position.z) for message in ground_truths[:]]
        min_clip_height = min(height for stamp, height in heights if stamp <= first_token_stamp)
        min_token_height = min(height for stamp, height in heights if stamp > first_token_stamp)
        assert min_clip_height < 0.65
        assert min_token_height == pytest.approx(min_clip_height, abs=0.03)
        assert graph.get_ground_truth().pose.pose.position.z > 0.7


def compute_left_wrist_point(kinematics, joint_state):
    kinematics.set_pose(IDENTITY, np.array(joint_state.position[:29]))
    position, quat = kinematics.get_link_pose("left_wrist_yaw_link")
    return position + rotate_vector(quat, THREE_POINTS.offsets[0])


class TestRobotWithHands:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        graph = launch_for_class(
            "sim", "--lockstep", "--hands", "dex3", params={"reference.overlay_timeout": 3.0}
        )
        graph.wait_for_state("active")
        return graph

    def test_place_wrist_reaches_target_and_publishes_marker(self, graph):
        target = np.array([0.35, 0.2, 0.15])
        joint_states = graph.collect_messages("joint_states", JointState)
        serialized_markers = graph.collect_messages("sonic/target/markers", MarkerArray, raw=True)
        graph.wait_until(lambda: joint_states and serialized_markers, "the monitor")
        initial_markers = deserialize_message(serialized_markers[0], MarkerArray).markers
        assert {marker.action for marker in initial_markers} == {Marker.DELETE}
        run_example(graph, "place_wrist.py")
        kinematics = Kinematics()
        position_errors = [
            np.linalg.norm(compute_left_wrist_point(kinematics, message) - target)
            for message in joint_states[::5]
        ]
        assert position_errors[0] > 0.2
        assert min(position_errors) < 0.05
        marker_positions = [
            marker.pose.position
            for serialized in serialized_markers[:]
            for marker in deserialize_message(serialized, MarkerArray).markers
            if marker.ns == "left_wrist" and marker.action == Marker.ADD
        ]
        assert min(np.linalg.norm((point.x, point.y, point.z) - target) for point in marker_positions) < 1e-6

    def test_finger_command_appears_in_measured_and_target_joint_states(self, graph):
        joint_name = "right_hand_index_0_joint"
        measured_states = graph.collect_messages("joint_states", JointState)
        target_states = graph.collect_messages("sonic/target/joint_states", JointState)

        def is_finger_closed(messages):
            return messages and messages[-1].position[messages[-1].name.index(joint_name)] > 0.7

        graph.wait_until(
            lambda: is_finger_closed(measured_states) and is_finger_closed(target_states),
            "a finger to close",
            lambda: graph.publish_message("sonic/hands", JointState(name=[joint_name], position=[0.8])),
        )
        assert tuple(measured_states[-1].name) == NAMES + hands.NAMES
        tf_messages = graph.collect_messages("/tf", TFMessage)
        transforms = graph.wait_until(lambda: tf_messages, "/tf")[-1].transforms
        frame_prefix = f"{graph.namespace[1:]}/"
        expected_frames = {
            f"{frame_prefix}right_hand_index_1_link",
            f"{frame_prefix}target/right_hand_index_1_link",
        }
        assert expected_frames < {transform.child_frame_id for transform in transforms}


class TestInterrupt:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        graph = launch_for_class("sim", "--lockstep", params={"cmd_vel.timeout": 3.0})
        graph.wait_for_state("active")
        return graph

    def test_interrupted_square_publishes_zero_velocity(self, graph, request):
        velocities = graph.collect_messages("cmd_vel", Twist, 100)
        process = start_example(graph, "square.py")
        request.addfinalizer(process.kill)
        graph.wait_until(lambda: velocities and velocities[-1].linear.x > 0, "a forward velocity")
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in wait_for_example(process)
        graph.wait_until(lambda: velocities[-1] == Twist(), "the zero velocity")

    def test_interrupted_play_clip_cancels_goal(self, graph, request):
        simulator = graph.find_child("simulator")
        simulator.suspend()  # so that the clip cannot reach its end
        request.addfinalizer(simulator.resume)
        process = start_example(graph, "play_clip.py", "walk")
        request.addfinalizer(process.kill)
        graph.wait_until(lambda: graph.status.source == "clip", "the clip")
        process.send_signal(signal.SIGINT)
        assert "cancelled" in wait_for_example(process, expected_status=1)
        graph.wait_until(lambda: graph.status.source == "none", "the halt")
