"""Each recording format must open in every later release. test/recordings holds a `zero` model run in each."""

import csv
import json
import shutil

import numpy as np
import pytest
from rclpy.serialization import serialize_message

from sonic_ros.cli.main import main
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY, load_clips
from sonic_ros.msg import Tick
from sonic_ros.nodes.monitor.channels import build_message_definition
from sonic_ros.nodes.support.messages import fill_message
from sonic_ros.pipeline.controller import Controller
from sonic_ros.recording.layout import TICK_TYPE
from sonic_ros.recording.log import LogReader
from sonic_ros.recording.writer import LogWriter
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.serialization import LowCmd, LowState
from support.recordings import FORMAT_1, FORMAT_2, read_rows, write_ticks
from support.rig import REPORTER_ENTRY

parametrize_stored_recordings = pytest.mark.parametrize(
    ("path", "row_count"), [(FORMAT_1, 21), (FORMAT_2, 41)], ids=["format_1", "format_2"]
)


@parametrize_stored_recordings
def test_stored_recording_replays(capsys, path, row_count):
    assert main(["replay", str(path)]) == 0
    output = capsys.readouterr().out
    assert f"{row_count} commands are reproduced" in output
    assert ("never run `ros2 bag play`" in output) == (path == FORMAT_1)


@parametrize_stored_recordings
def test_stored_recording_converts(tmp_path, path, row_count):
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 0
    assert len(read_rows(tmp_path / "logs/q.csv")) == row_count
    assert read_rows(tmp_path / "logs/torso_accel.csv")[:, 5:].any(axis=1).sum() > row_count / 2


def test_format_2_exports_hand_states_and_parameter_changes(tmp_path):
    assert main(["convert", str(FORMAT_2), str(tmp_path / "logs")]) == 0
    assert read_rows(tmp_path / "logs/right_hand_q.csv")[:, 5:].any()
    metadata = json.loads((tmp_path / "logs/metadata.json").read_text())
    assert metadata["parameter_changes"] == [
        {"name": "cmd_vel.max_forward", "value": 0.3, "after_tick": None}
    ]
    assert metadata["missing"] == []


def test_replay_with_another_model_reports_a_difference(capsys):
    assert main(["replay", str(FORMAT_1), "--model", "starter"]) == 1
    assert "DIFFER" in capsys.readouterr().out


@pytest.mark.parametrize("content", [b"", b"not a recording", FORMAT_1.read_bytes()[:30]])
def test_file_that_is_not_a_recording_is_rejected(tmp_path, capsys, content):
    path = tmp_path / "log.mcap"
    path.write_bytes(content)
    assert main(["replay", str(path)]) == 2
    assert f"{path}: the file is not a sonic_ros recording" in capsys.readouterr().err


def test_streamed_smpl_pose_is_exported_as_a_clip(tmp_path):
    writer = LogWriter(tmp_path / "log.mcap", LogReader(FORMAT_1).metadata)
    writer.declare_channel("/sonic/tick", TICK_TYPE, build_message_definition(Tick))
    poses = np.random.default_rng(0).uniform(-1, 1, (5, 72))
    for tick_number, pose in enumerate(poses):
        tick = Tick(tick=tick_number, motion="streamed", policy_ran=True, playing=True)
        fields = {
            "reference_position": np.zeros(3),
            "reference_quat": np.eye(4)[0],
            "smpl_joints": pose,
            "lowstate": LowState().serialize(),
        }
        writer.write_message("/sonic/tick", tick_number, serialize_message(fill_message(tick, fields)))
    writer.close()
    assert main(["convert", str(writer.path), str(tmp_path / "logs")]) == 0
    (clip,) = load_clips(tmp_path / "logs/recorded_motion")
    np.testing.assert_allclose(clip.smpl_joints, poses, atol=1e-8)


def test_held_ticks_keep_the_history_and_the_last_action(tmp_path, capsys):
    controller = Controller.load("starter", planner="none", stages=REPORTER_ENTRY)
    lowstate = LowState()
    lowstate.state.quat[:] = (1, 0, 0, 0)
    rng = np.random.default_rng(0)
    ticks = []
    for index in range(40):
        lowstate.state.q[:] = DEFAULT_POSE + rng.uniform(-0.05, 0.05, 29)
        command = controller.step(lowstate.get_state_view())
        fields = controller.stages["reporter"].record | {
            "lowstate": lowstate.serialize(),
            "lowcmd": LowCmd().encode_command(command, 5),
        }
        ticks.append(fields | {"tick": len(ticks)})
        for _ in range(3 if index == 25 else 0):
            held_fields = {name: fields[name] for name in ("state", "lowstate", "lowcmd")}
            ticks.append(held_fields | {"tick": len(ticks), "policy_ran": False})
    path = write_ticks(tmp_path / "log.mcap", ticks, model="starter")

    assert main(["replay", str(path)]) == 0
    assert "40 commands are reproduced" in capsys.readouterr().out
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 0
    expected = [tick["action"] for tick in ticks if tick["policy_ran"]][:-1]
    np.testing.assert_allclose(read_rows(tmp_path / "logs/action.csv")[1:, 5:], expected, atol=1e-8)


def test_exported_motion_names_are_not_spreadsheet_formulas(tmp_path):
    expected = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        " =1": "' =1",
        "\t=1": "\\t=1",
        "a\r\n=1": "a\\r\\n=1",
        'a",=1': 'a",=1',
        "танец-1": "танец-1",
    }
    path = write_ticks(tmp_path / "log.mcap", [{"motion": name} for name in expected])
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 0
    with (tmp_path / "logs/motion_name.csv").open(encoding="utf-8", newline="") as file:
        assert [row["motion_name"] for row in csv.DictReader(file)] == list(expected.values())


def test_replay_escapes_recorded_fault_text(tmp_path, capsys):
    tick = Tick(state="damping", fault="fall\x1b[2J", causes=["\x1b]0;title\x07 caf#"])
    writer = LogWriter(tmp_path / "log.mcap", LogReader(FORMAT_2).metadata)
    writer.declare_channel("/tick", TICK_TYPE, build_message_definition(Tick))
    writer.write_message("/tick", 0, serialize_message(tick).replace(b"caf#", b"caf\xe9"))
    writer.close()
    assert main(["replay", str(writer.path)]) == 1
    assert "tick 0: fall\\x1b[2J. \\x1b]0;title\\x07 caf?" in capsys.readouterr().out


def test_control_characters_in_paths_and_model_names_are_escaped(tmp_path, capsys):
    path = write_ticks(tmp_path / "\x1b[2J\udce9.mcap", [{}], model="\x1b[2J\0")
    assert main(["replay", str(path)]) == 2
    assert capsys.readouterr().err.rstrip().isprintable()
    assert main(["convert", str(path), str(tmp_path / "\x1b[2J\udce9")]) == 0
    assert capsys.readouterr().out.rstrip().isprintable()


def test_clip_with_a_non_utf8_name_is_converted(tmp_path, capsys):
    source = shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "squat", tmp_path / "caf\udce9\x1b[2J")
    assert main(["convert", str(source), str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/metadata.txt").read_text().splitlines()[0].isprintable()
