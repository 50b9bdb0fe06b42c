"""`sonic eval`: its conditions, metrics, exit status and output files."""

import ctypes.util
import html.parser
import json
import shutil

import imageio_ffmpeg
import numpy as np
import pytest
from evaluation.cli_runner import get_error_message, run_eval, run_sonic
from policy.exports import build_metadata, format_values, write_export

from sonic_ros import Controller
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Task
from sonic_ros.evaluation.trace import Trace
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.model import find_model
from sonic_ros.robot import joints
from support.drifting import write_drifting_export

WAVE_ARGUMENTS = ("--motion", "wave", "--seconds", 1.5)


def write_constant_policy(output_directory, kp=200, kd=5, action_scale=0):
    """Write a policy with a constant action. By default it holds the default pose with high gains."""
    metadata = build_metadata(
        observation_names="command",
        default_joint_pos=format_values(joints.DEFAULT_POSE),
        joint_stiffness=format_values([kp] * joints.NUM_JOINTS),
        joint_damping=format_values([kd] * joints.NUM_JOINTS),
        action_scale=str(action_scale),
    )
    return write_export(output_directory / "constant.onnx", 3, metadata)


def create_standing_trace(reference_root_pose):
    """Return three frames in the default pose. The first is not played, and has other reference angles."""
    qpos = np.tile([0, 0, 0.757, 1, 0, 0, 0, *joints.DEFAULT_POSE], (3, 1))
    reference_qpos = qpos.copy()
    reference_qpos[:, :7] = reference_root_pose
    reference_qpos[0, 7:] = 1
    return Trace(
        qpos,
        reference_qpos,
        np.array([0, 1, 1]),
        np.zeros((3, 3)),
        np.zeros((3, joints.NUM_JOINTS)),
        qpos[:, :0],
    )


def test_translation_affects_only_world_mpjpe():
    trace = create_standing_trace((0.3, 0.4, 0.757, 1, 0, 0, 0))
    assert trace.compute_mpjpe() == pytest.approx((0, 0.5))


def test_rotation_affects_local_and_world_mpjpe_equally():
    # A yaw of 180 degrees; the bodies are about 0.15 m from that axis.
    local_mpjpe, world_mpjpe = create_standing_trace((0, 0, 0.757, 0, 0, 0, 1)).compute_mpjpe()
    assert local_mpjpe == world_mpjpe == pytest.approx(0.25, abs=0.05)


def test_reference_is_aligned_with_initial_robot_pose():
    result = run_eval("--motion", "walk", "--start", "clip", "--seconds", 4)
    assert result["seconds"] == 4
    assert result["mpjpe"] < 0.05
    assert result["mpjpe_world"] < 0.2


def test_fall_exits_with_status_1_and_reports_saturated_joint(tmp_path):
    model_path = write_constant_policy(tmp_path, action_scale=0.5)
    result = run_eval("--model", model_path, "--velocity=0,0,0", expected_status=1)
    assert (result["fell"], result["success_rate"], result["velocity"]) == (True, 0, None)
    assert result["torque_saturation"] > 0.05
    assert "wrist" in result["saturated_joint"]  # 200 N m/rad and 0.5 rad, on a motor of 5 N m


def test_high_damping_does_not_destabilise_integration(tmp_path):
    episode = Episode(Controller.load(write_constant_policy(tmp_path, kd=10)))
    episode.run(0.5)
    assert np.abs(episode.robot.state.dq).max() < 0.5


def test_delay_supports_fractional_ticks(tmp_path):
    model_path = write_constant_policy(tmp_path, kp=20, kd=1, action_scale=0.3)

    def measure_wrist_angle(delay_ticks, duration):
        episode = Episode(Controller.load(model_path), delay_ticks=delay_ticks)
        episode.run(duration)
        return episode.robot.state.q[28]

    angles = {delay_ticks: measure_wrist_angle(delay_ticks, 0.04) for delay_ticks in (0, 0.5, 1, 1.5, 2)}
    assert angles[0] > angles[0.5] > angles[1] > angles[1.5] > angles[2]
    assert angles[1.5] == pytest.approx(measure_wrist_angle(0.5, 0.02), rel=0.05)


def test_payload_increases_knee_effort(tmp_path):
    def measure_knee_effort(payload_mass):
        evaluation = Evaluation(
            files=find_model(write_constant_policy(tmp_path)),
            conditions=Conditions(payload_mass=payload_mass),
            should_keep_traces=True,
        )
        return evaluation.run(Task("", Velocity(), 0.6)).trace.effort[-10:, 3].mean()

    assert 1.2 < measure_knee_effort(15) / measure_knee_effort(0) < 2  # the robot's mass is 33 kg


def measure_joint_rms_for_two_seeds(*options):
    status, stdout, _ = run_sonic("eval", "--json", *WAVE_ARGUMENTS, "--repeats", 2, *options)
    assert status == 0
    return [run["joint_rms"] for run in json.loads(stdout)["runs"]]


@pytest.mark.parametrize(("options", "distinct_count"), [((), 1), (("--push", 0.4), 2), (("--noise",), 2)])
def test_seed_affects_only_pushes_and_noise(options, distinct_count):
    assert len(set(measure_joint_rms_for_two_seeds("--jobs", 1, *options))) == distinct_count


def test_results_do_not_depend_on_process_count():
    expected = measure_joint_rms_for_two_seeds("--jobs", 1, "--noise")
    assert measure_joint_rms_for_two_seeds("--jobs", 2, "--noise") == expected


def test_max_velocity_error_fails_only_velocity_run():
    task_arguments = ("--motion", "wave", "--seconds", 5.4, "--velocity=0.4,0,0")
    result = run_eval(*task_arguments, "--max-velocity-error", 1e-6, expected_status=1)
    assert [run["success"] for run in result["runs"]] == [True, False]
    assert (result["success_rate"], result["fell"]) == (0.5, False)


def test_min_success_0_exits_with_status_0_despite_failed_run():
    result = run_eval(*WAVE_ARGUMENTS, "--max-joint-rms", 0.001, "--min-success", 0)
    assert "over 0.001 rad" in result["runs"][0]["failure"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--velocity=0,5;0;0"], "three numbers"),
        (["--velocity=nan,0,0"], "three numbers"),
        (["--seconds", "1e9"], "--seconds"),
        (["--payload", "nan"], "--payload"),
        (["--delay", "0.02"], "milliseconds"),
        (["--seconds", "3", "--max-velocity-error", "0.1"], "first 5 s"),
        (["--report", "policy.onnx"], ".html"),
        (["--video", "missing/directory/video.mp4"], "cannot be written"),
        (["--backend", "tpu"], "onnxruntime"),
    ],
)
def test_invalid_option_is_rejected_before_any_run(options, expected_message):
    assert expected_message in get_error_message("eval", *options)


@pytest.mark.parametrize(
    ("options", "expected_seconds"),
    [
        (("--motion", "walk"), 15.12),
        (("--motion", "walk", "--start", "clip"), 11.14),
        (("--velocity=0,0,0",), 20),
    ],
)
def test_drift_fails_run_without_changing_its_duration(tmp_path, options, expected_seconds):
    model_path = write_drifting_export(tmp_path / "policy.onnx", 0.2, tracking="--motion" in options)
    result = run_eval("--model", model_path, *options, expected_status=1)
    assert (result["fell"], result["seconds"]) == (False, expected_seconds)
    assert "while its reference was stationary" in result["halted"]
    assert list(result["guards"]) == ["drift"]


def test_json_output_keeps_its_keys():
    result = run_eval(*WAVE_ARGUMENTS)
    metrics = {"fell", "fault", "halted", "guards", "seconds", "realtime_factor", "joint_rms", "mpjpe"}
    metrics |= {"mpjpe_world", "velocity", "velocity_error", "torque_saturation", "saturated_joint"}
    metrics |= {"tracking_success", "termination", "progress", "frame_count", "mpjpe_pa"}
    metrics |= {"body_velocity_error", "body_acceleration_error", "model", "model_hash"}
    summary_keys = {"success_rate", "runs", "run_count", "success_count", "error_count", "tracking"}
    assert set(result) == metrics | summary_keys | {"backends", "version", "conditions"}
    run_keys = {"name", "seed", "command", "success", "failure", "error", "backend", "task"}
    assert set(result["runs"][0]) == metrics | run_keys | {"clip_path", "clip_hash"}


def test_table_escapes_control_characters_in_clip_name(tmp_path):
    clip_directory = shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "wave", tmp_path / "a\x1b[2Jb")
    status, stdout, _ = run_sonic("eval", "--motion", clip_directory, "--seconds", 0.1, "--max-joint-rms", 0)
    assert status == 1
    assert "\x1b" not in stdout
    assert stdout.count(r"a\x1b[2Jb") == 2  # in the table, and before the cause of the failure


class ReportParser(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text_nodes = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text_nodes.append(text)


def test_report_is_self_contained_and_escapes_clip_name(tmp_path):
    clip_name = '<script>"&$x^'
    clip_directory = shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "wave", tmp_path / clip_name)
    report_path = tmp_path / "report.html"
    result = run_eval(
        "--motion", clip_directory, "--velocity=0.3,0,0", "--seconds", 0.5, "--report", report_path
    )
    report = ReportParser(report_path.read_text())
    assert "script" not in report.tags
    assert {clip_name, "2 of 2", f"{result['runs'][0]['joint_rms']:.3f}"} <= set(report.text_nodes)
    assert sorted(url[:5] for url in report.urls) == ["#run0", "#run1", "data:", "data:"]


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_video_shows_green_reference_model(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.chdir(tmp_path)
    run_eval("--motion", "wave", "--start", "clip", "--seconds", 0.08, "--video=-a b:c.mp4")
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "-a b:c.mp4"))
    red, green, blue = np.frombuffer(frames[-1], np.uint8).reshape(-1, 3).T.astype(int)
    assert len(frames) == 2
    assert np.mean((green > red + 25) & (green > blue + 10)) > 0.01
