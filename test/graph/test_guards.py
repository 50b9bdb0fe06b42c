"""Each guard, through real processes and DDS, with faults injected into the simulator.

A ROS domain has one /clock, and so one lockstep simulation at a time: tests share a launch by class, not by module.
"""

import math
import signal
from itertools import pairwise

import numpy as np
import pytest
from geometry_msgs.msg import Twist, Vector3
from unitree_hg.msg import LowCmd

from sonic_ros.cli.main import main
from sonic_ros.msg import Locomotion, Tick
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.recording.log import LogReader
from sonic_ros.robot import serialization
from sonic_ros.robot.joints import ACTION_SCALE, DEFAULT_POSE
from sonic_ros.robot.remote import Button
from sonic_ros.srv import Fault, Push
from support.robots import is_damping, write_modified_starter

# The state guard's defaults do not depend on the machine's load here, since lockstep counts simulated time.
BASE_PARAMETERS = {"guards.state_timeout": 0.3, "guards.state_warn": 0.05, "cmd_vel.timeout": 3.0}
FORWARD_VELOCITY = Twist(linear=Vector3(x=0.4))
WARN_SEVERITY = 1
HALT_SEVERITY = 3


def start_simulation(launch, *arguments, params=None):
    """Return an active lockstep graph that collects its `ticks` and its serialised `commands`."""
    graph = launch("sim", "--lockstep", *arguments, params=BASE_PARAMETERS | (params or {}))
    graph.ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    graph.commands = graph.collect_messages("sim/lowcmd", LowCmd, raw=True)
    graph.wait_for_state("active")
    graph.wait_until(lambda: graph.ticks and graph.commands, "ticks and commands")
    return graph


def inject_fault(graph, fault_type, *, joint="", **numeric_fields):
    fields = {name: float(value) for name, value in numeric_fields.items()}
    response = graph.call_service("sim/fault", Fault, kind=fault_type, joint=joint, **fields)
    assert response.success, response.message


def get_severity(graph, guard):
    tick = graph.ticks[-1]
    return dict(zip(tick.guards, tick.levels, strict=True)).get(guard, 0)


def get_position(graph):
    return graph.get_ground_truth().pose.pose.position


def publish_forward_velocity(graph):
    graph.publish_message("cmd_vel", FORWARD_VELOCITY)


def walk_until(graph, condition, description):
    graph.wait_until(condition, description, lambda: publish_forward_velocity(graph))


def assert_commands_are_valid(graph):
    """Check that there were both targets and damping. `is_damping` asserts that each command is finite."""
    assert {is_damping(command) for command in graph.commands[:]} == {False, True}


def assert_damping_latches(graph, guard, cause=""):
    """Check that damping outlasts its cause and that only sonic/reset ends it. The robot is active afterwards."""
    status = graph.wait_for_state("damping")
    assert status.fault == guard
    assert cause in status.cause
    graph.wait_until(lambda: is_damping(graph.commands[-1]), "damping on lowcmd")
    inject_fault(graph, "none")
    assert graph.call_service("sim/reset").success
    assert not graph.call_service("sonic/start").success
    graph.wait_sim_time(0.6)
    assert graph.status.state == "damping"
    assert is_damping(graph.commands[-1])
    assert graph.call_service("sim/reset").success
    assert graph.call_service("sonic/reset").success
    graph.wait_for_state("active")
    graph.wait_until(lambda: graph.ticks[-1].state == "active", "the new run's ticks")


class TestStateGuards:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        graph = start_simulation(launch_for_class)
        assert not any(tick.guards or tick.state_gaps or tick.bad_crc for tick in graph.ticks[:])
        return graph

    def test_brief_gap_and_single_bad_crc_are_counted_without_violation(self, graph):
        first_index = len(graph.ticks)
        initial_tick = graph.ticks[first_index - 1]
        expected_crc_count = initial_tick.bad_crc + 1
        inject_fault(graph, "state_loss", duration=0.03)  # the states of two ticks: 40 ms
        graph.wait_until(
            lambda: graph.ticks[-1].state_gaps == initial_tick.state_gaps + 1, "the gap to be counted"
        )
        inject_fault(graph, "bad_crc", value=1)
        graph.wait_until(lambda: graph.ticks[-1].bad_crc == expected_crc_count, "the bad CRC to be counted")
        graph.wait_sim_time(1)
        assert (graph.status.state, graph.ticks[-1].bad_crc) == ("active", expected_crc_count)
        assert not any(tick.guards for tick in graph.ticks[first_index:])

    @pytest.mark.parametrize("fault_type", ["state_loss", "state_frozen", "bad_crc"])
    def test_missing_state_warns_then_damps(self, graph, fault_type):
        first_index = len(graph.ticks)
        inject_fault(graph, fault_type)
        assert_damping_latches(graph, "state")
        ticks = graph.ticks[first_index:]
        assert min(tick.state_age for tick in ticks if "state" in tick.guards) == pytest.approx(0.06)
        assert min(tick.state_age for tick in ticks if tick.state == "damping" and tick.guards) < 0.5
        assert_commands_are_valid(graph)

    def test_non_finite_state_damps(self, graph):
        inject_fault(graph, "nan")
        assert_damping_latches(graph, "invalid_state")
        assert_commands_are_valid(graph)

    @pytest.mark.parametrize("speed", [36, -36])
    def test_excessive_joint_speed_damps(self, graph, speed):
        inject_fault(graph, "joint_speed", value=speed, joint="right_elbow_joint")
        assert_damping_latches(graph, "joint_speed", "right_elbow_joint")
        assert_commands_are_valid(graph)


class TestActionGuards:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class, tmp_path_factory):
        # Policy joints 27 and 28 are the wrists' yaw.
        model_directory = write_modified_starter(
            tmp_path_factory.mktemp("action_guards") / "model", triggers=[(27, 100), (28, 3e38)]
        )
        params = {"guards.joint_speed": 1e4, "guards.fall_tilt": 3.0}
        return start_simulation(launch_for_class, "--model", model_directory, params=params)

    def test_non_finite_action_damps(self, graph):
        inject_fault(graph, "joint_speed", value=30, joint="right_wrist_yaw_joint")
        assert_damping_latches(graph, "invalid_action")
        assert_commands_are_valid(graph)

    def test_excessive_action_is_clipped_then_damps(self, graph):
        first_index = len(graph.ticks)
        inject_fault(graph, "joint_speed", value=30, joint="left_wrist_yaw_joint")
        assert_damping_latches(graph, "action_limit")
        clipped_tick = next(tick for tick in graph.ticks[first_index:] if "action_limit" in tick.guards)
        command = serialization.LowCmd()
        assert command.deserialize(clipped_tick.lowcmd.tobytes())
        expected_q = DEFAULT_POSE + 20 * ACTION_SCALE  # far outside the joints' ranges
        np.testing.assert_allclose(command.q, expected_q, rtol=1e-6)
        assert_commands_are_valid(graph)


def test_fall_and_operator_damping_each_save_fault_recording(launch, capsys):
    # Depending on the gait phase, a fall can trip these two guards before the tilt guard. Each has its own test.
    graph = start_simulation(launch, params={"guards.joint_speed": 1e4, "guards.action_time": 60.0})
    walk_until(graph, lambda: get_position(graph).x > 0.3, "walking")
    assert graph.call_service("sim/push", Push, velocity=Vector3(x=-6.0)).success
    assert_damping_latches(graph, "fall")
    inject_fault(graph, "remote", value=Button.SELECT)
    assert_damping_latches(graph, "operator", "Select")
    assert graph.call_service("sonic/damp").success
    assert_damping_latches(graph, "operator")

    graph.wait_for_exit(signal.SIGINT)
    recordings = graph.list_recordings()
    assert [path.stem.rpartition("_")[2] for path in recordings] == ["fall", "operator", "operator"]
    fall_recording = recordings[0]
    ticks = list(LogReader(fall_recording).read_ticks())
    assert ticks[-1].fault == "fall"
    assert any("cmd_vel (0.4, 0.0, 0.0)" in tick.inputs for tick in ticks)
    assert main(["replay", str(fall_recording)]) == 0
    assert "are reproduced" in capsys.readouterr().out


class TestHardwareGuards:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        return start_simulation(launch_for_class)

    def test_elevated_winding_temperature_warns(self, graph):
        inject_fault(graph, "heat", value=102, joint="left_hip_pitch_joint")
        graph.wait_until(lambda: get_severity(graph, "heat") == WARN_SEVERITY, "a warning")

    @pytest.mark.parametrize(
        ("guard", "fault_type", "fault_fields", "expected_texts"),
        [
            ("heat", "heat", {"value": 114}, ["winding of left_knee_joint", "114", "per minute"]),
            (
                "motor_fault",
                "motor_fault",
                {"value": 0b10001},
                ["left_knee_joint: current too high, chip too hot"],
            ),
            ("battery", "battery", {"value": 15}, ["15 %"]),
            ("following", "stuck_joint", {"value": -0.6, "joint": "left_elbow_joint"}, ["left_elbow_joint"]),
        ],
        ids=["heat", "motor_fault", "battery", "following"],
    )
    def test_recoverable_fault_halts_without_damping(
        self, graph, guard, fault_type, fault_fields, expected_texts
    ):
        walk_until(graph, lambda: graph.status.source == "cmd_vel", "walking")
        inject_fault(graph, fault_type, **fault_fields)
        walk_until(graph, lambda: get_severity(graph, guard) == HALT_SEVERITY, f"a halt for {guard}")
        graph.wait_sim_time(3, lambda: publish_forward_velocity(graph))
        assert (graph.status.state, graph.status.source) == ("active", "none")
        assert abs(graph.get_ground_truth().twist.twist.linear.x) < 0.05
        assert all(text in " ".join(graph.status.warnings) for text in expected_texts)
        inject_fault(graph, "none")
        graph.wait_until(lambda: not get_severity(graph, guard), "recovery")
        assert graph.call_service("sonic/resume").success  # the halt has blocked the publisher

    def test_loss_of_motor_control_damps(self, graph):
        inject_fault(graph, "motor_fault", value=1 << 31)
        assert_damping_latches(graph, "motor_fault", "the host lost the motor")

    def test_overheated_casing_damps_and_blocks_restart(self, graph):
        inject_fault(graph, "casing_heat", value=86)
        assert graph.wait_for_state("damping").fault == "heat"
        inject_fault(graph, "casing_heat", value=72)
        assert graph.call_service("sim/reset").success
        assert graph.call_service("sonic/reset").success
        graph.wait_until(
            lambda: "casing of left_knee_joint is at 72" in graph.status.notice, "the rejected start"
        )
        assert graph.status.state == "waiting"
        inject_fault(graph, "none")
        graph.wait_for_state("active")


class TestCommandsAfterHaltedClip:
    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        graph = start_simulation(launch_for_class, "--motion", "squat")
        graph.wait_until(lambda: graph.status.source == "clip", "the clip")
        graph.wait_until(lambda: get_position(graph).z < 0.7, "the descent")
        assert graph.call_service("sonic/halt").success
        return graph

    @pytest.mark.parametrize(
        ("topic", "message", "expected_text"),
        [
            ("cmd_vel", Twist(linear=Vector3(x=math.nan)), "not finite"),
            ("cmd_vel", Twist(angular=Vector3(z=1e9)), "1000000000"),
            ("sonic/locomotion", Locomotion(mode="x" * 100_000), "the limit is"),
            ("sonic/locomotion", Locomotion(mode="walk", speed=math.inf), "must be finite"),
            ("sonic/locomotion", Locomotion(mode="walk", direction=Vector3(x=math.nan)), "unit vectors"),
        ],
        ids=["nan_velocity", "excessive_velocity", "oversized_mode", "infinite_speed", "nan_direction"],
    )
    def test_invalid_command_is_dropped_with_notice(self, graph, topic, message, expected_text):
        graph.wait_until(
            lambda: expected_text in graph.status.notice,
            expected_text,
            lambda: graph.publish_message(topic, message),
        )
        assert (graph.status.state, graph.status.source) == ("active", "none")

    def test_source_changes_are_blended(self, graph):
        walk_until(graph, lambda: get_position(graph).x > 0.5, "walking")
        ticks = [tick for tick in graph.ticks[:] if tick.policy_ran]
        reference_jumps = [
            np.abs(np.subtract(current.reference_q, previous.reference_q)).max()
            for previous, current in pairwise(ticks)
            if current.tick == previous.tick + 1 and current.motion != previous.motion
        ]
        assert reference_jumps
        assert max(reference_jumps) < 0.05
        assert get_position(graph).z > 0.7
