"""One recorded session of the ROS inputs, the hands and the action, with the default input type; and its export."""

import csv
import functools
import math
import signal
import socket

import numpy as np
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped, Twist, Vector3
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState, Joy
from unitree_hg.msg import HandCmd

from sonic_ros.action import PlayMotion
from sonic_ros.motion.load import load_clips
from sonic_ros.msg import Reference, Token
from sonic_ros.recording.export import export_recording
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.rotations import conjugate_quat, rotate_vector
from support.stepping import run_scripted_simulation, step_ticks, step_until


def create_target_pose(x, y, z, frame_id="base_link"):
    message = PoseStamped()
    message.header.frame_id = frame_id
    message.pose.position.x = x
    message.pose.position.y = y
    message.pose.position.z = z
    return message


def compute_left_hand_position(robot):
    """Return the tracked point of the left hand in the pelvis frame."""
    wrist = robot.data.body("left_wrist_yaw_link")
    world_position = wrist.xpos + rotate_vector(wrist.xquat, (0.18, -0.025, 0))
    return np.array(rotate_vector(conjugate_quat(robot.state.quat), world_position - robot.position))


def wait_for_status(graph, **expected_fields):
    graph.wait_until(
        lambda: all(getattr(graph.status, name) == value for name, value in expected_fields.items()),
        str(expected_fields),
    )


def send_play_goal(graph, client, clip, on_feedback=None):
    """Return the goal's handle, and the future of its result."""
    graph.wait_until(client.server_is_ready, "the action server")
    goal_future = graph.call_in_executor(client.send_goal_async, PlayMotion.Goal(clip=clip), on_feedback)
    graph.wait_until(goal_future.done, "the goal's acceptance")
    goal_handle = goal_future.result()
    return goal_handle, graph.call_in_executor(goal_handle.get_result_async)


def check_wrist_and_hand_targets(graph, robot, left_commands, right_commands, hand_targets):
    target_position = (0.35, 0.2, 0.15)

    def publish_target():
        graph.publish_message("sonic/targets/left_wrist", create_target_pose(*target_position))

    def publish_target_and_velocity():
        publish_target()
        graph.publish_message("cmd_vel", Twist(linear=Vector3(x=0.3)))

    graph.publish_message("sonic/hands", JointState(name=["left_hand_index_0_joint"], position=[-1.0]))
    yield from step_ticks(100, publish_target)
    wait_for_status(graph, source="targets/left_wrist", encoder_mode="teleop")
    start_position = robot.position.copy()
    yield from step_ticks(200, publish_target_and_velocity)
    wait_for_status(graph, source="cmd_vel", encoder_mode="teleop")
    assert np.linalg.norm(compute_left_hand_position(robot) - target_position) < 0.12
    assert math.dist(robot.position, start_position) > 0.5
    np.testing.assert_allclose(robot.get_hand_state(0)[0], [0, 0, 0, 0, 0, -1, 0], atol=0.1)
    assert not right_commands
    motor_command = left_commands[-1].motor_cmd[6]
    assert (motor_command.mode, motor_command.kp) == (0x16, 1.5)
    assert hand_targets[-1].position[hand_targets[-1].name.index("left_hand_index_0_joint")] == -1
    yield from step_ticks(100)
    wait_for_status(graph, source="none", encoder_mode="g1")


def check_upper_body_target(graph, robot):
    elbow_target = JointState(name=["right_elbow_joint"], position=[-0.2])
    yield from step_ticks(100, lambda: graph.publish_message("sonic/upper_body", elbow_target))
    assert abs(robot.state.q[25] + 0.2) < 0.2
    assert abs(robot.state.q[18] - DEFAULT_POSE[18]) < 0.3
    yield from step_ticks(60)


def check_invalid_messages(graph):
    for topic, message, expected_reason in [
        ("sonic/targets/head", create_target_pose(0.0, 0.0, 0.4, "map"), "transform it to base_link"),
        ("sonic/targets/head", create_target_pose(math.nan, 0.0, 0.4), "not finite"),
        ("sonic/upper_body", JointState(name=["left_knee_joint"], position=[1.0]), "cannot move"),
        ("sonic/hands", JointState(name=["left_hand_thumb_0_joint"]), "a position for each name"),
        ("sonic/external_token", Token(values=[0.0] * 3), "3 values"),
        ("sonic/reference", Reference(), "0 frames"),
        ("sonic/reference", Reference(joint_positions=[0.0] * 33000), "the limit is"),
    ]:
        yield from step_until(
            lambda reason=expected_reason: reason in graph.status.notice,
            functools.partial(graph.publish_message, topic, message),
        )
        wait_for_status(graph, source="none", state="active")


def check_unknown_clip(graph, client):
    _, result_future = send_play_goal(graph, client, "no_such_clip")
    graph.wait_until(result_future.done, "the rejection")
    result = result_future.result().result
    assert not result.success
    assert "no_such_clip" in result.message


def check_clip_cancellation(graph, client):
    goal_handle, result_future = send_play_goal(graph, client, "walk")
    wait_for_status(graph, source="clip")
    yield from step_ticks(50)
    graph.call_in_executor(goal_handle.cancel_goal_async)
    graph.wait_until(result_future.done, "the cancellation")
    assert result_future.result().status == GoalStatus.STATUS_CANCELED
    wait_for_status(graph, source="none")


def check_clip_progress(graph, client):
    progress_values = []
    _, result_future = send_play_goal(
        graph, client, "squat", lambda message: progress_values.append(message.feedback.progress)
    )
    wait_for_status(graph, source="clip")
    yield from step_ticks(140)
    graph.wait_until(lambda: any(0.4 < progress < 0.6 for progress in progress_values), "progress")
    yield from step_ticks(140)
    graph.wait_until(result_future.done, "the result")
    assert result_future.result().result.success
    assert progress_values == sorted(progress_values)


def check_damping_aborts_clip(graph, client):
    _, result_future = send_play_goal(graph, client, "wave")
    wait_for_status(graph, source="clip")
    back_button = Joy(buttons=[0] * 6 + [1])  # held, and repeated as by joy_node
    graph.wait_until(
        result_future.done, "the end of the action", lambda: graph.publish_message("joy", back_button)
    )
    assert "Select was pressed on the joy" in result_future.result().result.message


def check_exported_logs(output_directory):
    def read_log_values(name):
        return np.loadtxt(output_directory / f"{name}.csv", delimiter=",", skiprows=1)[:, 5:]

    rows = list(csv.DictReader((output_directory / "left_hand_action.csv").read_text().splitlines()))
    assert rows[0]["index"] == "0"
    assert float(rows[-1]["left_hand_act_5"]) == -1
    q = read_log_values("q")
    assert q.shape == (len(rows), 29)
    assert q[:, 25].min() < 0
    assert len(list(output_directory.glob("*.csv"))) == 22
    assert read_log_values("left_hand_q")[:, 5].min() < -0.8
    assert abs(np.median(read_log_values("torso_accel")[:, 2]) - 9.81) < 0.5
    walk_clip = load_clips(output_directory / "recorded_motion")[0]
    assert walk_clip.name.startswith("planner_motion_")
    assert math.dist(*walk_clip.body_pos[[0, -1], 0]) > 0.5


def test_session_of_ros_commands_is_executed_and_exported(launch, tmp_path):
    recording_path = tmp_path / "run.mcap"
    occupied_socket = socket.create_server(("127.0.0.1", 0))
    graph = launch(
        *("sim", "--lockstep", "--headless", "--model", "starter", "--hands", "dex3"),
        *("--zmq-out-port", occupied_socket.getsockname()[1], "--record", recording_path),
    )
    client = ActionClient(graph.node, PlayMotion, "sonic/play_motion")
    left_commands = graph.collect_messages("sim/dex3/left/cmd", HandCmd)
    right_commands = graph.collect_messages("sim/dex3/right/cmd", HandCmd)
    hand_targets = graph.collect_messages("sonic/target/hands", JointState)

    def run_script(robot):
        yield from step_until(lambda: graph.status.state == "active")
        yield from check_wrist_and_hand_targets(graph, robot, left_commands, right_commands, hand_targets)
        yield from check_upper_body_target(graph, robot)
        yield from check_invalid_messages(graph)
        check_unknown_clip(graph, client)
        yield from check_clip_cancellation(graph, client)
        yield from check_clip_progress(graph, client)
        check_damping_aborts_clip(graph, client)

    with occupied_socket:
        run_scripted_simulation(graph, run_script, hands="dex3")
    assert "There is no ZMQ output" in graph.read_output()
    graph.find_child("simulator").kill()
    graph.wait_for_exit(signal.SIGINT)
    export_recording(recording_path, tmp_path / "logs")
    check_exported_logs(tmp_path / "logs")
