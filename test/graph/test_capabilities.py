"""`sonic/capabilities`, and goals that name a clip of the launch."""

import shutil

from rclpy.action import ActionClient

from sonic_ros.action import PlayMotion
from sonic_ros.motion.load import list_bundled_clips
from sonic_ros.msg import Capabilities
from sonic_ros.nodes.support.qos import LATCHED_QOS


def test_launch_clips_are_listed_and_play_by_name(launch, tmp_path):
    bundled_paths = list_bundled_clips()
    for name in ("first", "second", "wave"):
        shutil.copytree(bundled_paths["squat"], tmp_path / "clips" / name)
    (tmp_path / "clips" / "notes.md").touch()
    graph = launch("sim", "--lockstep", "--model", "starter", "--motion", tmp_path / "clips")
    messages = graph.collect_messages("sonic/capabilities", Capabilities, LATCHED_QOS)
    graph.wait_until(lambda: messages, "the capabilities")
    capabilities = messages[0]
    assert capabilities.clips == ["first", "second", "motion/wave", *bundled_paths]
    assert "slow_walk" in capabilities.planner_modes
    assert "crawl" not in capabilities.planner_modes
    assert capabilities.accepts_velocity
    assert capabilities.accepts_targets

    graph.wait_for_state("active")
    client = ActionClient(graph.node, PlayMotion, "sonic/play_motion")
    graph.wait_until(client.server_is_ready, "the action server")
    for goal, expected_message in (
        (PlayMotion.Goal(clip="first"), "played first"),
        (PlayMotion.Goal(clip="second"), "played second"),
        (PlayMotion.Goal(clip="first", fps=30.0), "fps is 30, but first has already been loaded; expected 0"),
    ):
        goal_future = graph.call_in_executor(client.send_goal_async, goal)
        graph.wait_until(goal_future.done, "the goal's acceptance")
        result_future = graph.call_in_executor(goal_future.result().get_result_async)
        graph.wait_until(result_future.done, "the goal's result")
        assert result_future.result().result.message == expected_message
    assert graph.read_output().count("notes.md") == 1
