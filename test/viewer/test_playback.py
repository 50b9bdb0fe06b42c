"""`sonic view` and `sonic replay --video` with stored, damaged and synthetic recordings, and with clips."""

import contextlib
import json
import shutil
import socket
import time

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sonic_ros.cli.main import main
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY
from sonic_ros.recording import writer
from sonic_ros.recording.fault_search import Fault
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.index import RecordingIndex
from sonic_ros.recording.log import LogReader
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.serialization import LowState
from sonic_ros.viewer.recorded_world import RecordedWorld
from support.browser import TIMEOUT, ViewerPage, launch_chromium
from support.recordings import FORMAT_1, FORMAT_2, search_faults, start_view_command, write_ticks

MARKUP = "<img src=x onerror=alert(1)>"
parametrize_formats = pytest.mark.parametrize("source", [FORMAT_1, FORMAT_2], ids=["format_1", "format_2"])


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def read_tick_numbers(path):
    reader = FrameReader(path)
    frames = map(reader.read_frame, range(reader.frame_count))
    return [frame and frame.tick for frame in frames]


def serialize_state(quat):
    lowstate = LowState()
    lowstate.state.quat[:] = quat
    lowstate.state.q[:] = DEFAULT_POSE
    return lowstate.serialize()


@parametrize_formats
def test_stored_recording_has_a_pose_for_every_tick(source):
    ticks = list(LogReader(source).read_ticks())
    reader = FrameReader(source)
    world = RecordedWorld(reader.log.options)
    assert reader.frame_count == len(ticks)
    lowstate = LowState()
    for index, tick in reversed(list(enumerate(ticks))):
        frame = reader.read_frame(index)
        pose = world.compute_pose(frame)
        assert (frame.tick, frame.state) == (tick.tick, tick.state)
        assert lowstate.deserialize(bytes(tick.lowstate))
        np.testing.assert_array_equal(pose.qpos[7:22], lowstate.state.q[:15])
        assert 0.6 < pose.qpos[2] < 0.8
        assert (pose.reference_qpos is not None) == tick.policy_ran
        assert "shown in place" in pose.notice
    search = search_faults(source)
    assert not search.faults and not search.describe_losses()


@parametrize_formats
def test_stored_recording_is_rendered(tmp_path, capsys, source):
    assert main(["replay", str(source), "--video", str(tmp_path / "run.mp4"), "--end", "0.04"]) == 0
    assert "shown in place" in capsys.readouterr().out
    assert (tmp_path / "run.mp4").stat().st_size > 5000


def test_video_names_the_opengl_backend_that_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MUJOCO_GL", "vulkan")
    assert main(["replay", str(FORMAT_2), "--video", str(tmp_path / "run.mp4")]) == 1
    assert "cannot render with MUJOCO_GL=vulkan" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_robot_without_ground_truth_lies_on_the_floor(tmp_path):
    supine_quat = (0.7071, 0, -0.7071, 0)
    reader = FrameReader(write_ticks(tmp_path / "log.mcap", [{"lowstate": serialize_state(supine_quat)}]))
    assert 0.05 < RecordedWorld({}).compute_pose(reader.read_frame(0)).qpos[2] < 0.25


@parametrize_formats
def test_damaged_file_yields_the_ticks_of_a_sequential_read(tmp_path, source):
    content = source.read_bytes()
    path = tmp_path / "log.mcap"
    second_block_start = RecordingIndex(source).blocks[1].start
    for offset in np.random.default_rng(0).integers(second_block_start, len(content), 4).tolist():
        flipped_content = content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
        for damaged_content in (content[:offset], flipped_content):
            path.write_bytes(damaged_content)
            log = LogReader(path)
            expected = [tick.tick for tick in log.read_ticks()]
            assert [tick for tick in read_tick_numbers(path) if tick is not None] == expected
            losses = search_faults(path).losses
            assert losses.is_truncated == log.is_truncated
            assert losses.is_corrupt or not log.losses.is_corrupt or expected == read_tick_numbers(source)


def test_corrupt_byte_in_any_header_loses_at_most_its_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 4000)
    source = write_ticks(tmp_path / "source.mcap", [{}] * 8)
    block, next_block = RecordingIndex(source).blocks[1:3]
    for offset in [*range(block.start, block.start + 53), *range(block.end, next_block.start)]:
        content = bytearray(source.read_bytes())
        content[offset] ^= 1 << offset % 8
        (tmp_path / "log.mcap").write_bytes(content)
        lost_ticks = set(range(8)) - set(read_tick_numbers(tmp_path / "log.mcap"))
        assert len(lost_ticks) <= block.tick_count, offset
        assert not lost_ticks or search_faults(tmp_path / "log.mcap").describe_losses(), offset


def test_frame_is_read_without_the_other_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 4000)
    path = write_ticks(tmp_path / "log.mcap", [{}] * 100)
    block_indices = []
    read_block = RecordingIndex.read_block
    monkeypatch.setattr(
        RecordingIndex,
        "read_block",
        lambda self, index: block_indices.append(index) or read_block(self, index),
    )
    assert FrameReader(path).read_frame(90).tick == 90
    assert 0 < len(block_indices) <= 3


def test_unchunked_copy_has_the_same_frames(tmp_path):
    with FORMAT_2.open("rb") as source, (tmp_path / "log.mcap").open("wb") as target:
        reader = make_reader(source)
        rewriter = Writer(target, use_chunking=False)
        rewriter.start("ros2")
        for record in reader.iter_metadata():
            rewriter.add_metadata(record.name, record.metadata)
        for schema in reader.get_summary().schemas.values():
            rewriter.register_schema(schema.name, schema.encoding, schema.data)
        for channel in reader.get_summary().channels.values():
            rewriter.register_channel(channel.topic, "cdr", channel.schema_id)
        for *_, message in reader.iter_messages():
            rewriter.add_message(message.channel_id, message.log_time, message.data, message.publish_time)
        rewriter.finish()
    assert read_tick_numbers(tmp_path / "log.mcap") == read_tick_numbers(FORMAT_2)


def test_every_fault_but_the_shutdown_is_found(tmp_path):
    ticks = [{}, {"fault": "fall", "causes": ["tilt"]}, {"fault": "fall"}, {}, {"fault": "operator"}]
    search = search_faults(write_ticks(tmp_path / "log.mcap", [*ticks, {"fault": "shutdown"}]))
    assert search.faults == [Fault(1, "fall", "tilt"), Fault(4, "operator", "")]
    assert search.describe_fault(2, "fall") == "Fault (fall): tilt"
    assert search.describe_fault(3, "") == ""


def test_invalid_values_give_no_pose(tmp_path):
    ticks = [
        {"lowstate": b""},
        {"lowstate": serialize_state((np.nan, 0, 0, 0))},
        {"lowstate": serialize_state((1, 0, 0, 0)), "reference_q": [0.0] * 5},
    ]
    reader = FrameReader(write_ticks(tmp_path / "log.mcap", ticks))
    world = RecordedWorld({"scene": "\0"})
    assert [world.compute_pose(reader.read_frame(index)) for index in range(3)] == [None] * 3


def test_unreadable_recording_is_rejected_with_its_cause(tmp_path, capsys):
    with (tmp_path / "foreign.mcap").open("wb") as file:
        foreign_writer = Writer(file)
        foreign_writer.start("ros2")
        foreign_writer.finish()
    (tmp_path / "empty.mcap").touch()
    write_ticks(tmp_path / "no_ticks.mcap", [])
    (tmp_path / "cut.mcap").write_bytes(FORMAT_2.read_bytes()[: RecordingIndex(FORMAT_2).blocks[0].end - 1])
    expected_messages = {
        "foreign": "is not a sonic_ros recording",
        "empty": "is not a sonic_ros recording",
        "missing": "No such file",
        "no_ticks": "it has no intact tick",
        "cut": "truncated before its first tick",
    }
    for name, expected in expected_messages.items():
        assert main(["view", str(tmp_path / f"{name}.mcap")]) == 2
        assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"view {FORMAT_2} --viewer window", "only in the browser"),
        (f"view {FORMAT_2} --fps 30", "apply to motion files"),
        ("view wave --viewer window --viewer-port 9000", "applies to the browser"),
        ("view wave --viewer-port 70000", "from 1 to 65535"),
        (f"replay {FORMAT_2} --start 1", "apply to a video"),
        (f"replay {FORMAT_2} --video run.txt", "unsupported file type"),
        (f"replay {FORMAT_2} --video missing/run.mp4", "an existing, writable directory"),
        (f"replay {FORMAT_2} --video run.mp4 --start nan", "0 <= start < end"),
        (f"replay {FORMAT_2} --video run.mp4 --start 100", "expected less than"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, monkeypatch, capsys, arguments, expected):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert expected in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_port_in_use_is_rejected(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["view", "wave", "--viewer-port", str(listener.getsockname()[1])]) == 2
    assert "it is in use" in capsys.readouterr().err


def test_recorded_text_stays_text(browser, tmp_path):
    fields = {name: f"{name}{MARKUP}" for name in ("state", "source", "motion")}
    tick = fields | {"fault": "<b>x</b>", "causes": [f"cause{MARKUP}"]}
    path = write_ticks(tmp_path / f"{MARKUP}.mcap", [tick] * 2)
    with start_view_command(path) as (_, url), ViewerPage(browser, url) as page:
        for text in (*fields.values(), f"Fault (<b>x</b>): cause{MARKUP}", path.name):
            page.wait_for_text(text)
        page.page.locator(".mantine-Slider-markLabel", has_text="<b>x</b>").wait_for()
        assert not page.page.locator("img[src=x], b").count()
        assert not page.errors


def test_clip_of_a_directory_is_selected_and_stepped(browser, tmp_path):
    for name in ("squat", "walk"):
        shutil.copytree(BUNDLED_CLIPS_DIRECTORY / name, tmp_path / name)
    with start_view_command(tmp_path) as (_, url), ViewerPage(browser, url, size=(900, 600)) as page:
        page.click_button("Pause")
        for label in ("1. squat", "2. walk"):
            page.select_option("Clip", label)
            page.page.locator(f".sonic-state[data-state={label[3:]}]").wait_for()
        for _ in range(4):
            page.click_button("+1 s")
        page.wait_for_text("200 of")
        page.wait_until(lambda: page.get_robot_position()[0] > 1.0, "the robot to have walked")
        page.select_option("Speed", "2x")
        page.page.keyboard.press("Space")
        page.page.locator(".sonic-state[data-state=squat]").wait_for()


def test_once_exits_after_a_visible_page_has_seen_the_clip():
    with start_view_command("wave", "--once") as (process, url):
        with connect(f"ws{url[4:]}/input", origin=url) as connection, contextlib.suppress(ConnectionClosed):
            deadline = time.monotonic() + TIMEOUT
            while time.monotonic() < deadline:
                report = {"axes": [0, 0, 0], "is_visible": True, "is_space_pressed": False}
                connection.send(json.dumps(json.loads(connection.recv(TIMEOUT)) | report))
        assert process.wait(TIMEOUT) == 0
