"""One simulated fall: its standard messages, its page in the browser, and its video."""

import signal
import xml.etree.ElementTree as ET
from collections import defaultdict

import imageio_ffmpeg
import mujoco
import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from sonic_ros.cli.main import main
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.robot.joints import NAMES
from sonic_ros.sim.world import WorldConfig, build_world_spec
from sonic_ros.srv import Push
from sonic_ros.viewer.recorded_world import RecordedWorld
from sonic_ros.viewer.video import FRAME_SIZE
from support.browser import ViewerPage, launch_chromium
from support.recordings import search_faults, start_view_command

START_X = -2.0  # m, clear of the table


@pytest.fixture(scope="module")
def recordings(launch_for_module, tmp_path_factory):
    """The paths of the whole run and of the fault recording."""
    run_path = tmp_path_factory.mktemp("recordings") / "run.mcap"
    graph = launch_for_module(
        *("sim", "--lockstep", "--planner", "none", "--scene", "table", f"--start-pose={START_X},0.5,0.6"),
        *("--record", run_path),
    )
    graph.wait_for_state("active")
    graph.wait_sim_time(1.0)
    push = Push.Request()
    push.velocity.x = -3.0
    assert graph.call_service("sim/push", Push, velocity=push.velocity).success
    graph.wait_until(graph.list_recordings, "the fault recording")
    graph.wait_for_exit(signal.SIGINT)
    return {"run": run_path, "fault": graph.list_recordings()[0]}


def read_messages(path):
    """Return each channel's decoded messages by log time, and each channel, by the topic's last token."""
    messages = defaultdict(dict)
    channels = {}
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for _, channel, message, decoded_message in reader.iter_decoded_messages():
            name = channel.topic.partition("/recorded_")[2]
            messages[name][message.log_time] = decoded_message
            channels[name] = channel
    return messages, channels


def compute_world_position(transforms, frame):
    """Return the origin of `frame` in `world`, by following the TF tree."""
    position = np.zeros(3)
    while frame != "world":
        translation = transforms[frame].transform.translation
        quat = transforms[frame].transform.rotation
        mujoco.mju_rotVecQuat(position, position.copy(), np.array([quat.w, quat.x, quat.y, quat.z]))
        position += (translation.x, translation.y, translation.z)
        frame = transforms[frame].header.frame_id
    return position


def get_stamp(message):
    return message.sec * 10**9 + message.nanosec


@pytest.mark.parametrize("name", ["run", "fault"])
def test_standard_messages_locate_every_link_where_the_simulator_had_it(recordings, name):
    messages, channels = read_messages(recordings[name])
    (static_message,) = messages["tf_static"].values()
    (description,) = messages["robot_description"].values()
    robot = ET.fromstring(description.data)
    assert not list(robot.iter("mesh"))
    visual_links = [link.attrib["name"] for link in robot.findall("link[visual]")]
    assert len(visual_links) > len(NAMES)
    model = build_world_spec(WorldConfig(scene="table")).compile()
    data = mujoco.MjData(model)
    # A message of the simulator that arrives after its tick is logged with the next.
    synchronous_times = [
        log_time
        for log_time in sorted(
            messages["tf"].keys() & messages["world_state"] & messages["ground_truth"].keys()
        )
        if log_time
        == get_stamp(messages["world_state"][log_time].stamp)
        == get_stamp(messages["ground_truth"][log_time].header.stamp)
    ]
    heights = []
    for log_time in synchronous_times:
        data.qpos[:] = messages["world_state"][log_time].qpos
        mujoco.mj_kinematics(model, data)
        transforms = {
            transform.child_frame_id: transform
            for transform in static_message.transforms + messages["tf"][log_time].transforms
        }
        for link in visual_links:
            np.testing.assert_allclose(
                compute_world_position(transforms, link), data.body(link).xpos, atol=1e-3
            )
        joint_state = messages["joint_states"][log_time]
        assert joint_state.name == list(NAMES)
        np.testing.assert_allclose(joint_state.position, data.qpos[7:36], atol=1e-5)
        assert (
            messages["odom"][log_time].pose.pose.position.x == transforms["base_link"].transform.translation.x
        )
        heights.append(data.qpos[2])
    assert max(heights) > 0.7 > 0.4 > min(heights)

    assert not any(world_state.lidar_imu for world_state in messages["world_state"].values())
    assert "fall" in [status.fault for status in messages["status"].values()]
    assert any(array.status[0].level == 2 for array in messages["diagnostics"].values())
    for latched_name in ("robot_description", "mesh_description", "tf_static", "status"):
        (profile,) = yaml.safe_load(channels[latched_name].metadata["offered_qos_profiles"])
        assert profile["durability"] == 1  # transient local
    assert min(messages["robot_description"]) == min(messages["tf"])


def test_objects_follow_the_recorded_world_state(recordings):
    reader = FrameReader(recordings["fault"])
    world = RecordedWorld(reader.log.options)
    frame = reader.read_frame(reader.frame_count - 1)
    pose = world.compute_pose(frame)
    assert not world.notices and not pose.notice
    assert world.model.nq > 36
    np.testing.assert_array_equal(pose.qpos, frame.world_qpos)


def test_missing_scene_falls_back_to_the_floor(recordings, tmp_path):
    reader = FrameReader(recordings["fault"])
    world = RecordedWorld(reader.log.options | {"scene": str(tmp_path / "kitchen.xml")})
    assert "kitchen.xml cannot be loaded, so only a floor is shown" in world.notices[0]
    pose = world.compute_pose(reader.read_frame(100))
    assert len(pose.qpos) == 36
    assert pose.qpos[0] == pytest.approx(START_X, abs=0.1)


def test_scrubbing_shows_the_robot_upright_and_then_fallen(recordings):
    search = search_faults(recordings["fault"])
    (fault,) = search.faults
    assert "tilt" in fault.cause
    with (
        start_view_command(recordings["fault"]) as (process, url),
        launch_chromium() as browser,
        ViewerPage(browser, url, size=(900, 800)) as page,
    ):
        page.page.locator(".mantine-Slider-markLabel", has_text="fall").wait_for()

        def drag_slider(fraction):
            track = page.page.locator(".mantine-Slider-track").bounding_box()
            page.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=3)

        page.page.get_by_role("slider").hover()
        page.page.mouse.down()
        drag_slider(1.05)
        page.wait_until(lambda: page.get_robot_position()[2] < 0.4, "the fallen robot")
        page.wait_for_text(f"Fault (fall): {fault.cause}")
        page.wait_for_text("target none")
        assert page.get_robot_position()[0] < START_X - 0.3

        first_active_index = next(
            index for index in range(fault.frame_index) if search.reader.read_frame(index).state == "active"
        )
        drag_slider((first_active_index + 25) / search.reader.frame_count)
        page.wait_until(lambda: page.get_robot_position()[2] > 0.7, "the upright robot")
        page.page.mouse.up()
        page.wait_until(lambda: page.get_node_position("/world/reference/1"), "the reference model")
        page.page.locator(".sonic-state[data-state=active]").wait_for()
        assert "Fault (" not in page.read_text()

        page.click_button("Go to fault")
        page.click_button("-1 tick")
        frame = search.reader.read_frame(fault.frame_index - 1)
        page.select_option("Joint", "right_hip_pitch")
        joint_index = NAMES.index("right_hip_pitch_joint")
        page.wait_for_text(f"measured {frame.measured_angles[joint_index]:+.3f}")
        page.wait_for_text(f"target {frame.target_angles[joint_index]:+.3f}")

        page.click_button("Play")
        page.wait_until(lambda: page.get_robot_position()[2] < 0.4, "playback to reach the end")
        assert page.count_triangles() > 10_000
        assert not page.errors
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_video_shows_the_fault_and_overwrites_nothing(recordings, tmp_path, capsys):
    search = search_faults(recordings["fault"])
    fault_time = search.faults[0].frame_index / 50
    path = tmp_path / "fall.mp4"
    arguments = ["replay", str(recordings["fault"]), "--video", str(path)]
    assert main([*arguments, "--start", str(fault_time - 0.08), "--end", str(fault_time + 0.08)]) == 0
    _, *frames = imageio_ffmpeg.read_frames(str(path))
    images = [np.frombuffer(frame, np.uint8).reshape(*FRAME_SIZE[::-1], 3).astype(int) for frame in frames]
    has_red_banner = [image[-4, 4, 0] > image[-4, 4, 1] + 100 for image in images]
    assert has_red_banner == [False, False, True, True]
    assert np.abs(images[0] - images[1])[40:-40].mean() > 0.5  # the robot moves

    content = path.read_bytes()
    assert main(arguments) == 2
    assert "is not overwritten" in capsys.readouterr().err
    assert path.read_bytes() == content
