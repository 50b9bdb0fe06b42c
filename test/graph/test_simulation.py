"""`sonic sim`, through real processes and DDS."""

import signal

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped, Vector3

from sonic_ros.msg import Action, Locomotion, Observation, Plan, Token
from sonic_ros.robot.joints import QPOS_SIZE
from sonic_ros.srv import Push
from support.paths import get_data_path


def get_position(graph):
    return graph.get_ground_truth().pose.pose.position


def wait_for_source_timeout(graph):
    graph.wait_until(lambda: graph.status.source == "none", "the source to time out")


def test_clip_plays_to_completion(launch):
    model_path = get_data_path("policies/pair_dance_102")
    clip_path = get_data_path("motions/sonic/dance_102")
    graph = launch("sim", "--lockstep", "--duration", 33, "--model", model_path, "--motion", clip_path)
    assert graph.wait_for_exit() == 0, graph.read_output()
    playing_flags = [status.playing for status in graph.statuses if status.state == "active"]
    assert (playing_flags[0], any(playing_flags), playing_flags[-1]) == (False, True, False)
    assert get_position(graph).z > 0.7
    assert not graph.get_running_children()


def test_zero_model_falls_and_stays_on_floor_until_simulator_reset(launch):
    graph = launch("sim", "--lockstep", "--model", "zero")
    assert graph.wait_for_state("damping").fault == "fall"
    graph.wait_sim_time(4)
    assert 0.03 < get_position(graph).z < 0.3  # on the floor, not through it
    assert graph.call_service("sim/reset").success
    graph.wait_sim_time(1)
    assert get_position(graph).z > 0.7
    assert graph.status.state == "damping"
    assert graph.wait_for_exit(signal.SIGINT) == 1


def test_default_model_follows_cmd_vel_then_stops_and_recovers_from_push(launch):
    graph = launch("sim", "--lockstep", params={"cmd_vel.timeout": 3.0})
    plans = graph.collect_messages("sonic/plan", Plan)
    tokens = graph.collect_messages("sonic/token", Token)
    graph.wait_for_state("active")
    assert "starter" in graph.read_output().splitlines()[0]
    assert "model:=sonic" in graph.read_output().splitlines()[0]
    twist = Twist(linear=Vector3(x=0.5))
    graph.wait_until(
        lambda: get_position(graph).x > 2,
        "2 m of walking",
        lambda: graph.publish_message("cmd_vel", twist),
    )
    assert graph.status.source == "cmd_vel"
    assert len(plans[-1].rows) % QPOS_SIZE == 0
    assert len(tokens[-1].values) == 64

    wait_for_source_timeout(graph)
    graph.wait_sim_time(3)
    assert abs(graph.get_ground_truth().twist.twist.linear.x) < 0.05
    y_before_push = get_position(graph).y
    assert graph.call_service("sim/push", Push, velocity=Vector3(y=0.8)).success
    graph.wait_sim_time(3)
    assert get_position(graph).y != pytest.approx(y_before_push, abs=0.005)
    assert get_position(graph).z > 0.7
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert not graph.list_recordings()


class TestPlannerCommands:
    """The tests share one simulation. Each ends with no active source."""

    @pytest.fixture(scope="class")
    @classmethod
    def graph(cls, launch_for_class):
        params = {"cmd_vel.stamped": True, "cmd_vel.timeout": 3.0, "reference.locomotion_timeout": 3.0}
        graph = launch_for_class("sim", "--lockstep", params=params)
        graph.wait_for_state("active")
        return graph

    def test_stamped_cmd_vel_turns_robot(self, graph):
        subscriptions = graph.wait_until(
            lambda: graph.node.get_subscriptions_info_by_topic(f"{graph.namespace}/cmd_vel"),
            "the subscription",
        )
        assert [entry.topic_type for entry in subscriptions] == ["geometry_msgs/msg/TwistStamped"]
        turn_command = TwistStamped(twist=Twist(angular=Vector3(z=0.5)))
        graph.wait_until(
            lambda: graph.get_ground_truth().pose.pose.orientation.z > 0.5,
            "a turn",
            lambda: graph.publish_message("cmd_vel", turn_command),
        )
        wait_for_source_timeout(graph)

    def test_unsupported_locomotion_mode_is_rejected(self, graph):
        crawl_command = Locomotion(mode="crawl")
        graph.wait_until(
            lambda: "model:=sonic" in graph.status.notice,
            "a rejection",
            lambda: graph.publish_message("sonic/locomotion", crawl_command),
        )

    def test_squat_height_persists_after_timeout(self, graph):
        squat_command = Locomotion(mode="squat", height=0.55)
        graph.wait_until(
            lambda: get_position(graph).z < 0.58,
            "a squat",
            lambda: graph.publish_message("sonic/locomotion", squat_command),
        )
        wait_for_source_timeout(graph)
        graph.wait_sim_time(3)
        assert get_position(graph).z == pytest.approx(0.55, abs=0.03)


def test_stage_topics_are_readable_from_another_process(launch):
    graph = launch("sim", "--lockstep", "--planner", "none")
    observations = graph.collect_messages("sonic/observation", Observation)
    actions = graph.collect_messages("sonic/action", Action)

    def find_ticks_with_previous_action():
        return {message.tick for message in observations[:]} & {message.tick + 1 for message in actions[:]}

    tick = graph.wait_until(find_ticks_with_previous_action, "two consecutive ticks").pop()
    observation = next(message for message in observations if message.tick == tick)
    action = next(message for message in actions if message.tick == tick - 1)
    assert len(observation.encoder_input) == 1762
    assert np.any(action.values)
    np.testing.assert_array_equal(observation.decoder_input[935:964], action.values)  # the newest last action


class TestNamespaces:
    @pytest.fixture(scope="class")
    @classmethod
    def idle_graph(cls, launch_for_class):
        # In real time: a domain has one /clock, and so only one lockstep simulation.
        return launch_for_class("sim", "--autostart", "false")

    def test_cmd_vel_does_not_reach_other_namespace(self, launch, idle_graph):
        walking_graph = launch("sim", "--lockstep", params={"cmd_vel.timeout": 3.0})
        walking_graph.wait_for_state("active")
        idle_graph.wait_for_state("waiting")
        twist = Twist(linear=Vector3(x=0.5))
        walking_graph.wait_until(
            lambda: get_position(walking_graph).x > 1,
            "1 m of walking",
            lambda: walking_graph.publish_message("cmd_vel", twist),
        )
        # A controller in the state `waiting` would have reported a rejection.
        assert not any("cmd_vel" in status.notice for status in idle_graph.statuses)
        assert walking_graph.wait_for_exit(signal.SIGTERM) == 0

    def test_second_simulation_in_same_namespace_is_rejected(self, launch, idle_graph):
        idle_graph.wait_for_state("waiting")
        duplicate_graph = launch("sim", namespace=idle_graph.namespace)
        assert duplicate_graph.wait_for_exit() == 1
        assert "namespace:=NAME" in duplicate_graph.read_output()
        idle_graph.wait_sim_time(1)
        assert idle_graph.status.state == "waiting"
        assert get_position(idle_graph).z > 0.7
