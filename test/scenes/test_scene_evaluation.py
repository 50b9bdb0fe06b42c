"""`sonic eval` in a scene, and what a resumed evaluation notices."""

import json
import shutil

import numpy as np
import pytest
from evaluation.cli_runner import get_error_message, run_eval

from sonic_ros.cli.commands import eval as eval_command
from sonic_ros.errors import InputError
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.worker_cache import WorkerCache
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY, load_clips
from sonic_ros.pipeline.controller import Controller
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.robot import SimulatedG1

SHORT_RUN = ("--model", "starter", "--start", "clip", "--seconds", 0.1)
PLATFORM = '<mujoco><worldbody><geom type="box" size="{0} {0} 0.1" pos="0 0 -2"/></worldbody></mujoco>'
STAGE_SOURCE = """
import resumed_stage_settings
from sonic_ros.pipeline.stage import Stage

class IdleStage(Stage):
    pass
"""


@pytest.fixture(autouse=True)
def omit_plots(monkeypatch):
    monkeypatch.setattr(eval_command, "MAX_PLOTTED_RUNS", 0)


def create_episode(world):
    return Episode(Controller.load("starter", backend="onnxruntime", lockstep=True), SimulatedG1(world=world))


@pytest.mark.parametrize("start", ["standing", "clip"])
def test_metrics_on_raised_ground_equal_those_on_flat(start):
    arguments = ("--model", "starter", "--motion", "squat", "--seconds", 1.5, "--start", start)
    flat_result = run_eval(*arguments)
    result = run_eval(*arguments, "--scene", "terrain", "--start-pose", "3.7,3,2")
    assert result["conditions"]["start_pose"] == [3.7, 3, 2]
    assert result["tracking_success"]
    assert result["mpjpe_world"] == pytest.approx(flat_result["mpjpe_world"], abs=0.005)


def test_reference_height_follows_ramp():
    episode = create_episode(WorldConfig("terrain", (1.5, 0, 0)))
    episode.run(6, lambda: episode.controller.walk(0.6))
    trace = episode.build_trace()
    assert episode.compute_result().fault == ""
    assert trace.qpos[-1, 2] - trace.qpos[0, 2] > 0.2
    assert np.abs(trace.qpos[:, 2] - trace.reference_qpos[:, 2]).max() < 0.08


@pytest.mark.parametrize(
    ("half_size", "offset", "expected_fault"),
    [
        (3, (0, 0, -0.6), "the robot has collapsed to the floor"),
        (0.5, (2, 0, -1), "the robot has fallen off the scene"),
    ],
)
def test_fall_is_measured_from_ground(tmp_path, half_size, offset, expected_fault):
    path = tmp_path / "platform.xml"
    path.write_text(PLATFORM.format(half_size))
    episode = create_episode(WorldConfig(str(path)))
    episode.run(0.2)
    assert episode.compute_result().fault == ""
    episode.robot.position[:] += offset
    episode.robot.data.qpos[7:19] = (-1.57, 0, 0, 0, 0, 0) * 2  # the legs point forward
    episode.step()
    assert episode.compute_result().fault == expected_fault


def test_shared_model_gives_each_run_its_own_objects():
    cache = WorkerCache()
    cache.load_world(Conditions(world=WorldConfig("table")))
    with cache.borrow_robot() as first_robot, cache.borrow_robot() as second_robot:
        initial_qpos = second_robot.scene_qpos.copy()
        first_robot.scene_qpos[0] = -1  # the cube is no longer above the table
        for robot in (first_robot, second_robot):
            robot.is_supported = True
            robot.advance_time(0.5)
        assert first_robot.model is second_robot.model
        assert first_robot.scene_qpos[2] < 0.1
        np.testing.assert_allclose(second_robot.scene_qpos, initial_qpos, atol=0.002)


def test_worker_refuses_other_scene_files():
    with pytest.raises(InputError, match="a worker reads other scene files"):
        WorkerCache().load_world(Conditions(world=WorldConfig("room"), scene_hash="0" * 64))


def test_resume_refuses_edited_include_and_plugin_dependency(tmp_path):
    (tmp_path / "scene.xml").write_text('<mujoco><include file="platform.xml"/></mujoco>')
    (tmp_path / "platform.xml").write_text(PLATFORM.format(3))
    (tmp_path / "resumed_stage.py").write_text(STAGE_SOURCE)
    (tmp_path / "resumed_stage_settings.py").write_text("GAIN = 1")
    (tmp_path / "components.yaml").write_text('idle: {plugin: "resumed_stage:IdleStage"}')
    arguments = (
        *SHORT_RUN,
        "--motion",
        "wave",
        "--output",
        tmp_path / "results",
        "--scene",
        tmp_path / "scene.xml",
    )
    arguments += ("--components", tmp_path / "components.yaml")
    assert run_eval(*arguments) == run_eval(*arguments)
    (tmp_path / "platform.xml").write_text(PLATFORM.format(4))
    (tmp_path / "resumed_stage_settings.py").write_text("GAIN = 2")
    message = get_error_message("eval", "--backend", "onnxruntime", *arguments)
    assert "conditions.scene_hash is" in message
    assert "conditions.plugin_hashes.resumed_stage_settings is" in message
    assert "conditions.plugin_hashes.resumed_stage is" not in message


def test_resume_repeats_only_edited_clips(tmp_path):
    qpos = compute_motion_qpos(load_clips("wave")[0])
    clip_directory = tmp_path / "clips"
    shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "wave", clip_directory / "directory")
    for name in ("file", "unchanged"):
        np.savez(clip_directory / name, qpos=qpos[:8], fps=50)
    arguments = (*SHORT_RUN, "--motion", clip_directory, "--output", tmp_path / "results")
    old_rows = run_eval(*arguments)["runs"]
    shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "walk", clip_directory / "directory", dirs_exist_ok=True)
    np.savez(clip_directory / "file", qpos=qpos[100:108], fps=50)
    rows = run_eval(*arguments)["runs"]
    assert [row["clip_hash"] == old["clip_hash"] for row, old in zip(rows, old_rows, strict=True)] == [
        False,
        False,
        True,
    ]
    assert rows[1]["joint_rms"] != old_rows[1]["joint_rms"]
    assert rows[2] == old_rows[2]
    assert len((tmp_path / "results/results.jsonl").read_text().splitlines()) == 3


def test_results_of_version_without_scenes_or_plugin_hashes_resume(tmp_path):
    plugin_path = tmp_path / "unhashed_stage.py"
    plugin_path.write_text(STAGE_SOURCE.replace("import resumed_stage_settings", ""))
    (tmp_path / "components.yaml").write_text('idle: {plugin: "unhashed_stage:IdleStage"}')
    arguments = (*SHORT_RUN, "--motion", "wave", "--output", tmp_path)
    arguments += ("--components", tmp_path / "components.yaml")
    (row,) = run_eval(*arguments)["runs"]
    manifest = json.loads((tmp_path / "evaluation.json").read_text())
    for key in ("scene", "scene_hash", "start_pose", "self_collision", "plugin_hashes"):
        del manifest["conditions"][key]
    del row["clip_path"], row["clip_hash"]
    (tmp_path / "evaluation.json").write_text(json.dumps(manifest))
    (tmp_path / "results.jsonl").write_text(json.dumps(row) + "\n")
    assert "conditions.scene is" in get_error_message("eval", *arguments, "--scene", "room")
    assert run_eval(*arguments)["runs"] == [row]
    plugin_path.write_text(plugin_path.read_text() + "GAIN = 2")
    assert "conditions.plugin_hashes.unhashed_stage is" in get_error_message("eval", *arguments)
