"""Networks on another host: a second network namespace, behind a link with delay and packet loss."""

import signal

import numpy as np
import pytest
from geometry_msgs.msg import Twist, Vector3

from sonic_ros.cli.main import main
from sonic_ros.msg import Action, Observation, Tick, Token
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.recording.log import LogReader
from sonic_ros.robot.serialization import LowState
from support.netns import LOCAL_INTERFACE, REMOTE_INTERFACE, EmulatedLink, run_in_network_namespace
from support.paths import get_data_path

LATE_PLAN_WARNING = "planner: the plan is late"


def launch_with_remote_host(launch, remote_part, model, *arguments, params=None):
    link = EmulatedLink()
    shared_arguments = ("--remote", remote_part, "--model", model)
    graph = launch("sim", "--interface", LOCAL_INTERFACE, *shared_arguments, *arguments, params=params)
    launch(
        "host",
        "--interface",
        REMOTE_INTERFACE,
        *shared_arguments,
        namespace=graph.namespace,
        prefix=link.remote_command_prefix,
    )
    return link, graph


def compute_joint_rms_error(ticks):
    lowstate = LowState()
    errors = []
    for tick in ticks:
        if tick.playing and lowstate.deserialize(tick.lowstate.tobytes()):
            errors.append(lowstate.get_state_view().q - tick.reference_q)
    return np.sqrt(np.mean(np.square(errors)))


@run_in_network_namespace
def test_remote_policy_tracks_clip_and_link_failure_damps(launch):
    model_path = get_data_path("policies/pair_dance_102")
    clip_path = get_data_path("motions/sonic/dance_102")
    link, graph = launch_with_remote_host(launch, "policy", model_path, "--lockstep", "--motion", clip_path)
    link.delay = 0.001
    link.loss_fraction = 0.0005
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    graph.wait_until(lambda: graph.status.playing, "the start of the clip")
    for frame_index in (500, 1000, 1400):
        graph.wait_until(
            lambda index=frame_index: ticks[-1].cursor > index or not graph.status.playing,
            f"frame {frame_index}",
        )
    graph.wait_until(lambda: not graph.status.playing, "the end of the clip")
    assert graph.status.state == "active"
    assert max(tick.cursor for tick in ticks[:]) > 1450
    assert compute_joint_rms_error(ticks[:]) == pytest.approx(0.079, abs=0.01)

    link.loss_fraction = 1.0
    assert graph.wait_for_state("damping").fault == "networks"


@run_in_network_namespace
def test_remote_planner_tolerates_packet_loss_and_link_failure_stops_walking(launch):
    link, graph = launch_with_remote_host(
        launch, "planner", "starter", "--lockstep", params={"cmd_vel.timeout": 3.0}
    )
    link.delay = 0.005
    graph.wait_for_state("active")

    def publish_velocity():
        graph.publish_message("cmd_vel", Twist(linear=Vector3(x=0.5)))

    def get_position():
        return graph.get_ground_truth().pose.pose.position

    graph.wait_until(lambda: get_position().x > 0.5, "walking", publish_velocity)
    status_count = len(graph.statuses)
    link.loss_fraction = 0.1  # loses half of the plans, which take 7 packets each
    graph.wait_until(lambda: get_position().x > 3, "walking at 10 % loss", publish_velocity)
    warnings = [warning for status in graph.statuses[status_count:] for warning in status.warnings]
    assert LATE_PLAN_WARNING not in warnings
    link.loss_fraction = 1.0
    graph.wait_until(
        lambda: LATE_PLAN_WARNING in graph.status.warnings, "the planner timeout", publish_velocity
    )
    graph.wait_sim_time(3, publish_velocity)
    assert graph.status.state == "active"
    assert abs(graph.get_ground_truth().twist.twist.linear.x) < 0.05
    assert get_position().z > 0.7


@pytest.mark.parametrize("is_hosted", [False, True], ids=["local", "hosted"])
def test_token_blend_reaches_decoder_and_replays(launch, tmp_path, is_hosted):
    recording_path = tmp_path / "blend.mcap"
    shared_arguments = ["--model", "starter", "--planner", "none"]
    if is_hosted:
        shared_arguments += ["--remote", "policy"]
    graph = launch("sim", "--lockstep", "--record", recording_path, *shared_arguments)
    if is_hosted:
        launch("host", *shared_arguments, namespace=graph.namespace)
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    graph.wait_for_state("active")
    graph.wait_sim_time(1)
    token = np.array(graph.wait_until(lambda: ticks and ticks[-1].token, "a token"))
    token[-1] += 0.05  # an offset that the encoder never produces, so it shows the weight of this token
    graph.wait_until(
        lambda: graph.status.encoder_mode == "token",
        "the external token",
        lambda: graph.publish_message("sonic/external_token", Token(values=token)),
    )
    graph.wait_until(
        lambda: any(warning.startswith("token_hold") for warning in graph.status.warnings), "the token hold"
    )
    graph.wait_sim_time(1.5)
    assert graph.call_service("sonic/halt").success
    graph.wait_sim_time(2)
    assert graph.wait_for_exit(signal.SIGINT) == 0

    policy_ticks = [tick for tick in LogReader(recording_path).read_ticks() if tick.policy_ran]
    blend_ticks = [tick for tick in policy_ticks if len(tick.encoder_input) and not tick.encoder_ran]
    assert len(blend_ticks) == 30
    blended_values = [tick.token[-1] for tick in blend_ticks if "networks" not in tick.guards]
    assert blended_values[0] == pytest.approx(token[-1], abs=0.005)
    assert blended_values[-1] == pytest.approx(token[-1] - 0.05, abs=0.005)
    assert np.abs(np.diff(blended_values)).max() < 0.01
    assert main(["replay", str(recording_path)]) == 0


def test_stale_future_duplicate_and_wrong_size_actions_are_dropped(launch):
    graph = launch("sim", "--lockstep", "--remote", "policy", "--planner", "none")
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    action_publisher = graph.node.create_publisher(Action, "sonic/action", 10)

    def publish_action(tick, size, value):
        action_publisher.publish(Action(tick=tick, values=[value] * size, token=[0.0] * 64))

    def publish_responses(observation):
        tick = observation.tick
        invalid_actions = [(tick - 1, 29, 3.0), (tick + 10_000, 29, 4.0), (tick, 28, 5.0)]
        publish_action(*invalid_actions[tick % 3])
        publish_action(tick, 29, tick / 2**20)  # valid
        publish_action(tick, 29, 6.0)  # duplicate

    def get_ticks_with_action():
        return [tick for tick in ticks[:] if tick.policy_ran and "networks" not in tick.guards]

    graph.node.create_subscription(Observation, "sonic/observation", publish_responses, 10)
    graph.wait_until(lambda: len(get_ticks_with_action()) > 20, "ticks with an action")
    assert all(set(tick.action) == {tick.tick / 2**20} for tick in get_ticks_with_action())
