"""`sonic sim --external-simulator` against a mock of upstream's and Unitree's simulators, on a real robot's topics."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
from sensor_msgs.msg import JointState
from unitree_hg.msg import LowCmd, LowState

from sonic_ros.launching import dds
from sonic_ros.launching.options import Options
from sonic_ros.launching.options_file import remove_options_file, write_options_file
from sonic_ros.nodes.support.announcement import announce_real_controller
from sonic_ros.robot import serialization
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.srv import Prepare
from support.graph import TIMEOUT
from support.netns import LOCAL_INTERFACE, EmulatedLink, run_in_network_namespace
from support.robots import is_damping

ARGUMENTS = ("sim", "--external-simulator", "--interface", "lo", "--planner", "none")


class MockSimulator:
    """Publishes a standing robot with `tick` and `mode_machine` 0, and has no motion switcher and no battery.

    Attributes:
        has_crc: Whether to set the CRC and `tick`, as a real robot does.
        is_running: Whether to publish.
    """

    def __init__(self, graph):
        self.has_crc = True
        self.is_running = True
        self.commands = graph.collect_messages("/lowcmd", LowCmd, raw=True)
        self._graph = graph
        self._publisher = graph.node.create_publisher(LowState, "/lowstate", 1)
        threading.Thread(target=self._publish_states, daemon=True).start()

    def _publish_states(self):
        lowstate = serialization.LowState()
        lowstate.state.q[:] = DEFAULT_POSE
        lowstate.state.quat[0] = 1
        while self.is_running and self._graph.process.poll() is None:
            has_crc = self.has_crc
            lowstate.tick[...] = lowstate.tick + 10 if has_crc else 0
            serialized = lowstate.serialize()
            self._publisher.publish(serialized if has_crc else serialized[:-4] + bytes(4))
            time.sleep(0.01)


@run_in_network_namespace
def test_controller_starts_on_states_without_crc_and_damps_when_they_stop(launch):
    # The mock ignores its commands, so the policy's actions saturate.
    graph = launch(*ARGUMENTS, params={"guards.action_time": 600.0})
    simulator = MockSimulator(graph)
    graph.wait_until(
        lambda: graph.status.watchdog and "sonic prepare" in " ".join(graph.status.warnings),
        "the warning about states with a CRC",
    )
    assert graph.status.state == "waiting"
    assert not simulator.commands
    assert "simulator" not in graph.node.get_node_names()

    simulator.has_crc = False
    graph.wait_for_state("active")
    joint_states = graph.collect_messages("joint_states", JointState)
    graph.wait_until(lambda: len(joint_states) > 5, "the monitor to accept the states")
    np.testing.assert_allclose(joint_states[-1].position, DEFAULT_POSE, atol=1e-6)
    assert not is_damping(simulator.commands[-1])

    simulator.is_running = False
    assert graph.wait_for_state("damping").fault == "state"
    graph.wait_until(lambda: is_damping(simulator.commands[-1]), "damping")
    assert graph.call_service("sonic/reset").success
    graph.wait_for_state("waiting")
    assert not graph.call_service("sonic/prepare", Prepare, supported=True).success

    announce_real_controller(graph.node, Options(namespace=graph.namespace))
    assert graph.wait_for_exit() == 1
    assert "Stopping the simulation: a real controller runs" in graph.read_output()


@run_in_network_namespace
def test_real_controller_on_this_host_blocks_the_start_in_any_namespace(launch):
    graph = launch(*ARGUMENTS)
    announce_real_controller(graph.node, Options(namespace="/robot"))
    assert graph.wait_for_exit() == 1
    assert "a real robot's controller runs on this host" in graph.read_output()


@run_in_network_namespace
def test_controller_executable_rejects_the_option_on_another_interface():
    EmulatedLink()
    path = write_options_file(Options(model="starter", external_simulator=True))
    try:
        result = subprocess.run(
            [sys.executable, "-m", "sonic_ros.nodes.controller", "--ros-args", "--params-file", path],
            env=os.environ | dds.get_environment(LOCAL_INTERFACE),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
    finally:
        remove_options_file(path)
    assert result.returncode == 2
    assert "could reach another host" in result.stderr
