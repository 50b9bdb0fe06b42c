"""An export runs in the same nodes as SONIC, and starts there as it does in `sonic eval`."""

import numpy as np
import pytest
from geometry_msgs.msg import Twist, Vector3
from policy.exports import get_case_path

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.pipeline.settings import Settings
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import find_model
from sonic_ros.recording.log import LogReader
from sonic_ros.robot import joints
from sonic_ros.robot.serialization import LowCmd
from sonic_ros.sim.config import SIMULATOR_TIMESTEP
from sonic_ros.sim.robot import SimulatedG1
from support.paths import get_data_path


def test_velocity_policy_follows_cmd_vel_and_stops_after_timeout(launch):
    model_path = get_data_path("policies/mjlab_velocity_stock/policy.onnx")  # also uses the odometry
    graph = launch("sim", "--lockstep", "--model", model_path, params={"cmd_vel.timeout": 3.0})
    graph.wait_for_state("active")
    twist = Twist(linear=Vector3(x=0.5))
    graph.wait_until(
        lambda: graph.get_ground_truth().pose.pose.position.x > 2,
        "2 m of walking",
        lambda: graph.publish_message("cmd_vel", twist),
    )
    assert graph.status.source == "cmd_vel"
    assert abs(graph.get_ground_truth().pose.pose.position.y) < 0.4
    graph.wait_until(lambda: graph.status.source == "none", "the cmd_vel timeout")
    graph.wait_sim_time(2)
    assert abs(graph.get_ground_truth().twist.twist.linear.x) < 0.15
    assert graph.status.state == "active"


def record_policy_ticks(launch, model_path, recording_path):
    """Run `sonic sim` for 1 s after the policy's start, and return the ticks on which the policy ran."""
    options = ("--lockstep", "--backend", "onnxruntime", "--duration", 1, "--record", recording_path)
    launch("sim", "--model", model_path, *options).wait_for_exit()
    ticks = [tick for tick in LogReader(recording_path).read_ticks() if tick.policy_ran]
    assert len(ticks) > 30
    return ticks


def test_embedded_motion_is_unblended_from_first_tick(launch, tmp_path):
    ticks = record_policy_ticks(launch, get_case_path("embedded_motion.onnx"), tmp_path / "run.mcap")
    shoulder_index = joints.NAMES.index("right_shoulder_pitch_joint")
    np.testing.assert_allclose([tick.decoder_input[shoulder_index] for tick in ticks], -0.8, atol=1e-6)


@pytest.mark.parametrize("model_name", ["mjlab_tracking_spinkick", "pair_general"])
def test_simulation_and_evaluation_send_same_commands(launch, tmp_path, model_name):
    model_path = get_data_path("policies", model_name)
    ticks = record_policy_ticks(launch, model_path, tmp_path / "run.mcap")
    model_spec = load_model_spec(find_model(model_path))
    controller = Controller(model_spec, model_spec.open_engine("onnxruntime"), Settings())
    episode = Episode(controller, SimulatedG1(timestep=SIMULATOR_TIMESTEP), heading=0)
    episode.robot.advance_time(joints.CONTROL_PERIOD)  # as the simulator does before its first state
    episode.start_policy()
    lowcmd = LowCmd()
    for tick in ticks:
        episode.step()
        assert lowcmd.deserialize(bytes(tick.lowcmd))
        np.testing.assert_allclose(controller.writer.command.q, lowcmd.q, atol=1e-4)
