"""The services of `simulation_interfaces` and `sim/clock_limit`, through real processes and DDS."""

import functools
import math
import re
import secrets
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Quaternion, Twist, Vector3
from simulation_interfaces import srv
from simulation_interfaces.msg import EntityCategory, EntityFilters, EntityState, Result, SimulatorFeatures
from simulation_interfaces.msg import SimulationState as State
from unitree_hg.msg import LowCmd

from sonic_ros.msg import ClockLimit, Tick, WorldState
from sonic_ros.nodes.simulator.entity_services import EntityServices
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.sim.objects import ObjectState
from support.paths import ROOT
from support.robots import is_damping

VELOCITY_TIMEOUT = 2.0  # s


def call_simulator(graph, service_type, **fields):
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", service_type.__name__).lower()
    return graph.call_service(f"sim/{name}", service_type, **fields)


def set_state(graph, state):
    return call_simulator(graph, srv.SetSimulationState, state=State(state=state)).result.result


def step_simulation(graph, step_count):
    return call_simulator(graph, srv.StepSimulation, steps=step_count).result.result


def get_entity_state(graph, name):
    response = call_simulator(graph, srv.GetEntityState, entity=name)
    assert response.result.result == Result.RESULT_OK
    return response.state


def set_entity_state(graph, name, state):
    flags = {"set_pose": True, "set_twist": True} if hasattr(srv.SetEntityState.Request, "set_pose") else {}
    return call_simulator(graph, srv.SetEntityState, entity=name, state=state, **flags).result.result


def get_robot_time(tick):
    return int.from_bytes(tick.lowstate[16:20], "little") / 1000


def launch_observed_graph(launch, *arguments, **params):
    """Launch a simulation, and collect its `graph.world_states`."""
    graph = launch("sim", *arguments, params={"cmd_vel.timeout": VELOCITY_TIMEOUT} | params)
    graph.world_states = graph.collect_messages("sim/world_state", WorldState, QUEUED_QOS)
    return graph


def pause_simulation(graph):
    """Pause, wait until the controller has run its last tick, and return the simulated time."""
    assert set_state(graph, State.STATE_PAUSED) == Result.RESULT_OK
    graph.wait_until(lambda: graph.world_states[-1].state == State.STATE_PAUSED, "a paused world state")
    pause_time = graph.world_states[-1].time
    assert step_simulation(graph, 1) == Result.RESULT_OK
    graph.wait_until(lambda: graph.world_states[-1].time > pause_time, "the step's world state")
    return graph.world_states[-1].time


def wait_for_repeated_states(graph, count):
    """Wait for `count` more world states, which arrive at 10 Hz while the physics does not advance."""
    end_count = len(graph.world_states) + count
    graph.wait_until(lambda: len(graph.world_states) >= end_count, "repeated world states")


@pytest.mark.parametrize("arguments", [["--lockstep"], []], ids=["lockstep", "real_time"])
def test_pause_and_steps_leave_controller_running_without_fault(launch, arguments):
    timeouts = {"guards.state_timeout": 2.0, "guards.state_warn": 2.0, "guards.stall_timeout": 2.0}
    graph = launch_observed_graph(launch, *arguments, **timeouts)
    graph.wait_for_state("active")
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    twist = Twist(linear=Vector3(x=0.3))
    graph.wait_until(
        lambda: ticks and ticks[-1].source == "cmd_vel",
        "walking",
        lambda: graph.publish_message("cmd_vel", twist),
    )
    assert step_simulation(graph, 1) == Result.RESULT_OPERATION_FAILED
    pause_time = pause_simulation(graph)
    assert set_state(graph, State.STATE_PAUSED) == srv.SetSimulationState.Response.ALREADY_IN_TARGET_STATE
    assert call_simulator(graph, srv.GetSimulationState).state.state == State.STATE_PAUSED
    graph.wait_until(lambda: get_robot_time(ticks[-1]) == pause_time, "the step's tick")

    # A command that is still being sent survives a pause longer than its timeout and those of the guards.
    start_index = len(ticks) - 1
    end_time = time.monotonic() + VELOCITY_TIMEOUT + 0.5
    graph.wait_until(
        lambda: time.monotonic() > end_time, on_poll=lambda: graph.publish_message("cmd_vel", twist)
    )
    assert step_simulation(graph, 5) == Result.RESULT_OK
    graph.wait_until(lambda: len(ticks) > start_index + 5, "five ticks")
    stepped_ticks = ticks[start_index:]
    assert np.diff([get_robot_time(tick) for tick in stepped_ticks]) == pytest.approx([0.02] * 5)
    assert np.diff([tick.now for tick in stepped_ticks]) == pytest.approx([0.02] * 5)
    assert all(tick.policy_ran and tick.source == "cmd_vel" for tick in stepped_ticks)

    # One that stopped ends with the first tick after the pause.
    wait_for_repeated_states(graph, round(10 * VELOCITY_TIMEOUT) + 5)
    assert "[paused]" in graph.read_output()
    assert len(ticks) == start_index + 6
    assert set_state(graph, State.STATE_PLAYING) == Result.RESULT_OK
    graph.wait_until(lambda: len(ticks) > start_index + 30, "ticks after the pause")
    last_tick, first_tick, second_tick = ticks[start_index + 5 : start_index + 8]
    assert first_tick.now - last_tick.now < VELOCITY_TIMEOUT
    assert second_tick.source == "none"
    assert {status.fault for status in graph.statuses} == {""}
    assert graph.get_ground_truth().pose.pose.position.z > 0.6

    pause_simulation(graph)
    assert graph.call_service("sonic/halt").success
    status_command = [sys.executable, "-m", "sonic_ros", "status", "--namespace", graph.namespace]
    assert "active" in subprocess.run(status_command, capture_output=True, text=True, check=True).stdout
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert not graph.list_recordings()


def test_damping_applies_in_real_time_pause_and_steps_count_towards_duration(launch):
    graph = launch_observed_graph(launch, "--planner", "none", "--duration", 2)
    graph.wait_until(lambda: graph.status.state == "ramping" and graph.world_states, "the ramp")
    pause_simulation(graph)
    graph.wait_until(lambda: graph.status.state == "active", on_poll=lambda: step_simulation(graph, 25))
    graph.publish_message("sim/clock_limit", ClockLimit(holder="slam"))
    graph.wait_until(lambda: "slam sets sim/clock_limit" in graph.read_output(), "the warning")
    commands = graph.collect_messages("sim/lowcmd", LowCmd, raw=True)
    assert graph.call_service("sonic/damp").success
    assert graph.wait_for_state("damping").fault == "operator"
    assert step_simulation(graph, 1) == Result.RESULT_OK
    graph.wait_until(lambda: commands and is_damping(commands[-1]), "a damping command")
    response = call_simulator(graph, srv.StepSimulation, steps=1000)
    assert response.result.result == Result.RESULT_OPERATION_FAILED
    assert "the run has ended" in response.result.error_message
    assert graph.wait_for_exit() == 0
    assert "Ran for 2.0 s" in graph.read_output()


class TestEntities:
    """The tests share one simulation. Each starts paused, with a world that was reset and an active policy."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_graph(cls, launch_for_class):
        graph = launch_observed_graph(launch_for_class, "--lockstep", "--scene", "table", "--planner", "none")
        graph.wait_until(lambda: graph.status.state == "active" and graph.world_states, "the policy")
        pause_simulation(graph)
        return graph

    @pytest.fixture
    def graph(self, shared_graph):
        assert call_simulator(shared_graph, srv.ResetSimulation).result.result == Result.RESULT_OK
        return shared_graph

    def test_entities_are_filtered_by_name(self, graph):
        def list_entities(**filters):
            response = call_simulator(graph, srv.GetEntities, filters=EntityFilters(**filters))
            return response.result.result, response.entities

        assert {"g1", "table", "cube"} <= set(list_entities()[1])
        assert list_entities(filter="^(cube|g[[:digit:]])$") == (Result.RESULT_OK, ["g1", "cube"])
        assert list_entities(filter="(") == (Result.RESULT_OPERATION_FAILED, [])
        assert list_entities(categories=[EntityCategory()]) == (Result.RESULT_FEATURE_UNSUPPORTED, [])
        features = call_simulator(graph, srv.GetSimulatorFeatures).features.features
        assert SimulatorFeatures.ENTITY_STATE_SETTING in features
        assert SimulatorFeatures.SIMULATION_RESET_TIME not in features

    def test_object_follows_ballistic_path_from_set_state_until_reset(self, graph):
        initial_state = get_entity_state(graph, "cube")
        state = EntityState()
        state.pose.position.y = 2.0
        state.pose.position.z = 3.0
        state.pose.orientation.x = state.pose.orientation.w = math.sqrt(0.5)
        state.twist.linear.x = 1.0
        state.twist.angular.z = 2.0
        assert set_entity_state(graph, "cube", state) == Result.RESULT_OK
        graph.wait_until(lambda: 3.0 in graph.world_states[-1].qpos, "the new pose in the paused world state")
        assert step_simulation(graph, 20) == Result.RESULT_OK
        state = get_entity_state(graph, "cube")
        position = state.pose.position
        assert (position.x, position.y, position.z) == pytest.approx(
            (0.4, 2, 3 - 9.81 * 0.4**2 / 2), abs=0.01
        )
        assert (state.header.frame_id, state.twist.angular.z) == ("world", pytest.approx(2, abs=0.01))
        assert call_simulator(graph, srv.ResetSimulation, scope=2).result.result == Result.RESULT_OK
        assert get_entity_state(graph, "cube").pose == initial_state.pose

    def test_invalid_requests_get_their_result_codes_and_change_nothing(self, graph):
        initial_state = get_entity_state(graph, "cube")
        invalid_pose = srv.SetEntityState.Response.INVALID_POSE
        for path, value, expected_result in (
            ("pose.position.x", math.nan, invalid_pose),
            ("pose.position.z", 1e9, invalid_pose),
            ("pose.orientation.w", 0.0, invalid_pose),
            ("twist.angular.y", math.nan, Result.RESULT_OPERATION_FAILED),
            ("header.frame_id", "odom", Result.RESULT_FEATURE_UNSUPPORTED),
        ):
            state = EntityState()
            *parent_names, name = path.split(".")
            setattr(functools.reduce(getattr, parent_names, state), name, value)
            assert set_entity_state(graph, "cube", state) == expected_result, path
        assert set_entity_state(graph, "table", EntityState()) == Result.RESULT_OPERATION_FAILED
        assert set_entity_state(graph, "cub", EntityState()) == Result.RESULT_NOT_FOUND
        for scope in (1, 3, 8):
            response = call_simulator(graph, srv.ResetSimulation, scope=scope)
            assert response.result.result == Result.RESULT_FEATURE_UNSUPPORTED
        assert set_state(graph, State.STATE_NO_WORLD) == Result.RESULT_FEATURE_UNSUPPORTED
        assert get_entity_state(graph, "cube") == initial_state

    def test_robot_keeps_set_position_and_heading(self, graph):
        assert step_simulation(graph, 50) == Result.RESULT_OK
        reset_count = graph.world_states[-1].reset_count
        state = get_entity_state(graph, "g1")
        state.pose.position.x = -2.0
        state.pose.orientation = Quaternion(z=math.sin(1.25), w=math.cos(1.25))
        assert set_entity_state(graph, "g1", state) == Result.RESULT_OK
        assert step_simulation(graph, 150) == Result.RESULT_OK
        pose = get_entity_state(graph, "g1").pose
        assert (pose.position.x, pose.position.z) == pytest.approx((-2, 0.77), abs=0.15)
        assert 2 * math.atan2(pose.orientation.z, pose.orientation.w) == pytest.approx(2.5, abs=0.2)
        assert graph.world_states[-1].reset_count > reset_count
        assert graph.status.state == "active"

    def test_one_reset_returns_fallen_robot_to_policy(self, graph):
        state = get_entity_state(graph, "g1")
        state.twist.linear.x = -6.0
        assert step_simulation(graph, 2) == Result.RESULT_OK  # releases the harness
        assert set_entity_state(graph, "g1", state) == Result.RESULT_OK
        assert step_simulation(graph, 150) == Result.RESULT_OK
        graph.wait_for_state("damping")
        assert call_simulator(graph, srv.ResetSimulation).result.result == Result.RESULT_OK
        graph.wait_for_state("waiting")
        assert step_simulation(graph, 300) == Result.RESULT_OK
        graph.wait_for_state("active")
        assert get_entity_state(graph, "g1").pose.position.z > 0.7

    def test_other_services_respond_during_steps_and_stop_cancels_them(self, graph):
        client = graph.node.create_client(srv.StepSimulation, "sim/step_simulation")
        graph.wait_until(client.service_is_ready, "the service")
        future = client.call_async(srv.StepSimulation.Request(steps=10**12))
        graph.wait_sim_time(0.2)
        assert step_simulation(graph, 1) == Result.RESULT_OPERATION_FAILED
        assert set_state(graph, State.STATE_STOPPED) == Result.RESULT_OK
        graph.wait_until(future.done, "the cancellation")
        assert "stopped" in future.result().result.error_message
        assert set_state(graph, State.STATE_PAUSED) == srv.SetSimulationState.Response.INCORRECT_TRANSITION
        assert set_state(graph, State.STATE_PLAYING) == Result.RESULT_OK
        graph.wait_until(lambda: graph.world_states[-1].state == State.STATE_PLAYING, "a playing world state")
        pause_simulation(graph)


@pytest.mark.parametrize(("set_pose", "set_twist"), [(True, False), (False, True)])
def test_flags_of_version_2_select_what_is_set(set_pose, set_twist):
    states = {"cube": ObjectState((1.0, 0.0, 0.0), linear_velocity=(1.0, 0.0, 0.0))}
    entities = SimpleNamespace(list_names=states.keys, get_state=states.get, set_state=states.__setitem__)
    callbacks = {}
    node = SimpleNamespace(create_service=lambda _, name, callback: callbacks.update({name: callback}))
    EntityServices(node, SimpleNamespace(call_and_wait=lambda _, function: function()), entities, Time)
    request = SimpleNamespace(
        entity="cube", state=EntityState(), set_pose=set_pose, set_twist=set_twist, set_acceleration=False
    )
    request.state.acceleration.linear.x = 1.0
    set_entity = callbacks["sim/set_entity_state"]
    assert set_entity(request, srv.SetEntityState.Response()).result.result == Result.RESULT_OK
    assert (states["cube"].position[0], states["cube"].linear_velocity[0]) == (not set_pose, not set_twist)
    request.set_acceleration = True
    assert (
        set_entity(request, srv.SetEntityState.Response()).result.result == Result.RESULT_FEATURE_UNSUPPORTED
    )


def test_documented_holder_sees_every_state_and_its_death_releases_clock(launch, tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/simulator.md").read_text(), re.DOTALL)
    namespace = f"/test_{secrets.token_hex(4)}"
    output_path = tmp_path / "holder.txt"
    command = [sys.executable, "-uc", source, "--ros-args", "-r"]
    with output_path.open("w") as output_file:
        holder = subprocess.Popen([*command, f"__ns:={namespace}"], stdout=output_file)
    try:
        graph = launch("sim", "--lockstep", "--planner", "none", namespace=namespace)
        world_states = graph.collect_messages("sim/world_state", WorldState, QUEUED_QOS)
        graph.wait_until(lambda: len(output_path.read_text().split()) > 10, "eleven states")
        assert output_path.read_text().split()[:10] == [f"{0.02 * index:.2f}" for index in range(10)]
        graph.wait_until(lambda: "[clock held by slow_node]" in graph.read_output(), "the status line")
    finally:
        holder.kill()
        holder.wait()
    stop_time = float(output_path.read_text().split()[-1])
    graph.wait_until(lambda: world_states[-1].time > stop_time + 2, "the limit to time out")
    assert "no longer held by slow_node" in graph.read_output()
    gyro, accel = np.reshape(world_states[-1].lidar_imu, (10, 2, 3)).transpose(1, 0, 2)
    assert np.abs(gyro).max() < 0.5
    assert np.linalg.norm(accel, axis=1) == pytest.approx([9.81] * 10, abs=1.0)
    assert accel[:, 2].max() < 0  # the lidar is upside down
    assert len(np.unique(accel, axis=0)) == 10
    assert set_state(graph, State.STATE_QUITTING) == Result.RESULT_OK
    assert graph.wait_for_exit() == 0
