"""The flight recorder inside a monitor in this process, fed with synthetic ticks."""

import secrets
import struct
import time

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from nav_msgs.msg import Odometry
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile

from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import GraphSettings
from sonic_ros.msg import Status, Tick
from sonic_ros.nodes.monitor import fault_saver, recorder, sample_encoder
from sonic_ros.nodes.monitor.node import Monitor
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.recording import store
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.layout import get_channel_topic
from sonic_ros.recording.log import LogReader
from sonic_ros.robot.serialization import LowCmd, LowState
from sonic_ros.robot.state import DAMPING
from support.disks import fill_disk, mount_small_disk
from support.graph import TIMEOUT
from support.recordings import search_faults

DEEP_QUEUE_QOS = QoSProfile(depth=1000)


class RecorderHarness:
    """A monitor, and a node that publishes what the controller would."""

    def __init__(self, **options):
        self.runtime = Runtime(Options(namespace=f"/test_{secrets.token_hex(4)}", output="none", **options))
        self.node = self.runtime.create_node("observation_builder", GraphSettings(), ["cmd_vel"])
        self.monitor = None
        self.next_tick_number = 0
        self.lowstate = LowState()

    def start_monitor(self):
        self.monitor = Monitor(self.runtime)
        self.tick_publisher = self.node.create_publisher(Tick, "sonic/tick", DEEP_QUEUE_QOS)
        self.status_publisher = self.node.create_publisher(Status, "sonic/status", LATCHED_QOS)
        self._diagnostics_subscription = PolledSubscription(
            self.node, DiagnosticArray, "/diagnostics", DEEP_QUEUE_QOS
        )
        self.wait_until(
            lambda: (
                self.tick_publisher.get_subscription_count()
                and self.status_publisher.get_subscription_count()
            )
        )

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline
            self.monitor.spin_once()
            rclpy.spin_once(self.node, timeout_sec=0.0)

    def wait_for_diagnostic(self, level, text):
        def has_matching_item():
            items = [
                item for array in self._diagnostics_subscription.take_messages() for item in array.status
            ]
            return any(
                item.name.endswith("recorder") and item.level == level and text in item.message
                for item in items
            )

        self.wait_until(has_matching_item)

    def spin_for(self, duration):
        deadline = time.monotonic() + duration
        self.wait_until(lambda: time.monotonic() > deadline)

    def send_ticks(self, tick_count, state="active", **fields):
        serialized_fields = {
            "lowstate": self.lowstate.serialize(),
            "lowcmd": LowCmd().encode_command(DAMPING, 5),
        }
        for tick_number in range(self.next_tick_number, self.next_tick_number + tick_count):
            self.tick_publisher.publish(
                Tick(
                    tick=tick_number,
                    stamp=tick_number * 20_000_000,
                    state=state,
                    **serialized_fields,
                    **fields,
                )
            )
        self.next_tick_number += tick_count
        self.spin_for(0.1)

    def send_status(self, **fields):
        self.status_publisher.publish(Status(**fields))
        self.spin_for(0.2)

    def send_fault(self, name):
        self.send_ticks(30, state="damping", fault=name)

    def close(self):
        if self.monitor:
            self.monitor.close()
            self.monitor = None


@pytest.fixture
def create_harness(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(fault_saver, "CHECK_PERIOD", 0.1)
    harnesses = []
    rclpy.init()

    def add_harness(should_start=True, **options):
        harnesses.append(RecorderHarness(**{"record": ""} | options))
        if should_start:
            harnesses[-1].start_monitor()
        return harnesses[-1]

    yield add_harness
    for harness in harnesses:
        harness.close()
        harness.runtime.close()
    rclpy.shutdown()


def find_recordings(directory):
    return sorted(directory.glob("sonic_ros/recordings/*"))


def read_parameter_changes(path):
    log = LogReader(path)
    list(log.read_ticks())
    return [tuple(change) for change in log.parameter_changes]


@pytest.mark.parametrize("robot_prefix", ["/", "/sonic_recording"])
def test_no_channel_has_a_live_topic_name(create_harness, tmp_path, robot_prefix):
    harness = create_harness(record=str(tmp_path / "run.mcap"), robot_prefix=robot_prefix)
    harness.send_ticks(3)
    # A namespace or a prefix changes all of a name but its last token.
    live_names = {name.rpartition("/")[2] for name, _ in harness.node.get_topic_names_and_types()}
    assert {"tick", "secondary_imu", "state", "parameter_events"} <= live_names
    harness.close()
    with (tmp_path / "run.mcap").open("rb") as file:
        topics = [channel.topic for channel in make_reader(file).get_summary().channels.values()]
    assert all(topic.startswith("/") for topic in topics)
    assert not {topic.rpartition("/")[2] for topic in topics} & (live_names | {"lowcmd", "lowstate"})


def test_lowcmd_channel_has_an_invalid_crc_and_the_tick_keeps_the_original(create_harness, tmp_path):
    harness = create_harness(record=str(tmp_path / "run.mcap"))
    harness.send_ticks(3)
    harness.close()
    with (tmp_path / "run.mcap").open("rb") as file:
        entries = list(make_reader(file).iter_messages())
    commands = [message.data for schema, _, message in entries if schema.name.endswith("LowCmd")]
    assert len(commands) == 3
    assert not any(map(LowCmd().deserialize, commands))
    assert all(
        LowCmd().deserialize(bytes(tick.lowcmd)) for tick in LogReader(tmp_path / "run.mcap").read_ticks()
    )


def test_parameter_changes_are_recorded_from_before_the_window(create_harness, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_PRE_FAULT_DURATION", 1.0)
    harness = create_harness(should_start=False, record=str(tmp_path / "run.mcap"))
    harness.node.set_parameters([Parameter("cmd_vel.max_backward", value=0.25)])  # before discovery
    harness.start_monitor()
    harness.spin_for(1.0)
    harness.send_ticks(10)
    harness.node.set_parameters([Parameter("cmd_vel.max_forward", value=0.3)])
    harness.runtime.create_node("other", GraphSettings(), ["cmd_vel"]).set_parameters(
        [Parameter("cmd_vel.max_forward", value=0.7)]
    )
    harness.spin_for(0.2)
    harness.send_ticks(100)
    harness.node.set_parameters([Parameter("cmd_vel.max_forward", value=0.4)])
    harness.spin_for(0.2)
    harness.send_fault("fall")
    harness.close()

    assert read_parameter_changes(tmp_path / "run.mcap") == [
        ("cmd_vel.max_backward", 0.25, None),
        ("cmd_vel.max_forward", 0.3, 9),
        ("cmd_vel.max_forward", 0.4, 109),
    ]
    (path,) = find_recordings(tmp_path)
    assert next(LogReader(path).read_ticks()).tick > 10
    assert LogReader(path).parameters["cmd_vel.max_forward"] == 0.3
    assert read_parameter_changes(path) == [
        ("cmd_vel.max_backward", 0.25, None),
        ("cmd_vel.max_forward", 0.3, None),
        ("cmd_vel.max_forward", 0.4, 109),
    ]


def test_recorded_parameter_event_has_no_trailing_bytes(create_harness, tmp_path):
    harness = create_harness(should_start=False)
    harness.node.set_parameters([Parameter("cmd_vel.max_backward", value=0.25)])
    harness.start_monitor()
    harness.spin_for(1.0)
    harness.send_ticks(5)
    harness.send_fault("fall")
    harness.close()
    (path,) = find_recordings(tmp_path)
    with path.open("rb") as file:
        schema, _, message = next(make_reader(file).iter_messages([get_channel_topic("parameter_events")]))
    with pytest.raises(struct.error):  # rosbags rejects a message with bytes after its last field
        DecoderFactory().decoder_for("cdr", schema)(message.data[:-1])


@pytest.mark.parametrize(
    ("state", "fault", "has_launcher_exited", "expected_labels"),
    [
        ("active", "shutdown", False, []),
        ("active", "shutdown", True, ["launcher"]),
        ("active", "", False, ["controller_lost"]),
        ("waiting", "", True, []),
        ("waiting", "crash", False, ["crash"]),
    ],
)
def test_abnormal_exit_saves_a_recording(
    create_harness, tmp_path, state, fault, has_launcher_exited, expected_labels
):
    harness = create_harness()
    harness.send_ticks(5, state=state)
    harness.status_publisher.publish(Status(state=state, fault=fault))
    harness.spin_for(0.2)
    harness.runtime.has_launcher_exited = has_launcher_exited
    harness.monitor.wait_for_exit_status()
    harness.close()
    paths = find_recordings(tmp_path)
    assert [path.stem.split("_", 2)[2] for path in paths] == expected_labels
    assert all(len(list(LogReader(path).read_ticks())) == 5 for path in paths)
    faults = [fault for path in paths for fault in search_faults(path).faults]
    assert [(fault.frame_index, fault.name) for fault in faults] == [(4, label) for label in expected_labels]


def test_fault_recording_has_the_earlier_status_and_the_cause(create_harness, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_PRE_FAULT_DURATION", 1.0)
    harness = create_harness()
    harness.send_status(state="active", model="first")
    harness.send_ticks(100)
    harness.send_ticks(1, state="damping", fault="operator")
    harness.send_status(state="damping", fault="operator", cause="requested")
    harness.send_fault("operator")
    harness.close()
    (path,) = find_recordings(tmp_path)
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        (_, _, message, status), _ = reader.iter_decoded_messages([get_channel_topic("status")])
    assert (status.model, message.log_time) == ("first", next(LogReader(path).read_ticks()).stamp)
    assert [fault[1:] for fault in search_faults(path).faults] == [("operator", "requested")]


def test_ground_truth_that_is_ahead_waits_for_its_tick(create_harness, tmp_path):
    harness = create_harness(record=str(tmp_path / "run.mcap"))
    publisher = harness.node.create_publisher(Odometry, "sim/ground_truth", DEEP_QUEUE_QOS)
    harness.wait_until(publisher.get_subscription_count)
    for tick_number in range(10):
        message = Odometry()
        message.header.stamp.nanosec = tick_number * 20_000_000
        message.pose.pose.position.x = float(tick_number)
        publisher.publish(message)
    harness.send_ticks(10)
    harness.close()
    reader = FrameReader(tmp_path / "run.mcap")
    assert [reader.read_frame(index).true_pose[0] for index in range(10)] == list(range(10))


@pytest.mark.parametrize("is_stopping", [False, True])
def test_slow_save_omits_standard_messages_only_in_a_shutdown(
    create_harness, tmp_path, monkeypatch, is_stopping
):
    monkeypatch.setattr(recorder, "_SHUTDOWN_ENCODING_TIMEOUT", 0.0)
    harness = create_harness()
    harness.lowstate.state.quat[0] = 1
    harness.send_ticks(5)
    if is_stopping:
        harness.runtime.stop_event.set()
    harness.send_fault("fall")
    harness.close()
    (path,) = find_recordings(tmp_path)
    reader = FrameReader(path)
    assert reader.frame_count > 25
    assert (reader.read_frame(0).odometry_pose is None) == is_stopping


def test_failure_of_the_standard_messages_loses_no_tick(create_harness, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(sample_encoder, "build_box_description", lambda _: 1 / 0)
    harness = create_harness()
    harness.lowstate.state.quat[0] = 1
    harness.send_ticks(5)
    harness.send_fault("fall")
    harness.close()
    (path,) = find_recordings(tmp_path)
    assert len(list(LogReader(path).read_ticks())) > 25
    assert capfd.readouterr().err.count("continues without standard messages") == 1


def test_full_disk_is_reported_and_the_reserved_space_holds_the_recording(
    create_harness, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with mount_small_disk(tmp_path / "disk", store.RESERVE_BYTES + 2**20) as disk:
        monkeypatch.setenv("XDG_DATA_HOME", str(disk))
        harness = create_harness()
        harness.wait_for_diagnostic(DiagnosticStatus.WARN, "is nearly full")
        assert "is nearly full" in capfd.readouterr().err
        fill_disk(disk)
        harness.wait_for_diagnostic(DiagnosticStatus.WARN, "No space left on device")
        harness.send_ticks(5)
        harness.send_fault("fall")
        harness.close()
        (path,) = find_recordings(disk)
        assert len(list(LogReader(path).read_ticks())) > 25


def test_full_disk_without_reserved_space_uses_a_fallback_directory(
    create_harness, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with mount_small_disk(tmp_path / "disk", 2**20) as disk:
        monkeypatch.setenv("XDG_DATA_HOME", str(disk))
        fill_disk(disk)
        harness = create_harness(record="true")
        harness.wait_for_diagnostic(DiagnosticStatus.ERROR, "the run is not recorded")
        harness.send_ticks(5)
        harness.send_fault("fall")
        harness.close()
        assert not find_recordings(disk)
    (path,) = tmp_path.glob("sonic_ros_recording_*/*_fall.mcap")
    assert len(list(LogReader(path).read_ticks())) > 25
    assert f"Move it before a reboot: {path}" in capfd.readouterr().err


def test_recording_is_kept_in_memory_until_a_directory_is_writable(create_harness, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "get_fallback_directories", list)
    (tmp_path / "sonic_ros").write_text("a file, where the directory must be")
    harness = create_harness()
    harness.wait_for_diagnostic(DiagnosticStatus.WARN, "cannot be written")
    harness.send_ticks(5)
    harness.send_fault("fall")
    harness.wait_for_diagnostic(DiagnosticStatus.ERROR, "kept in memory")
    (tmp_path / "sonic_ros").unlink()
    harness.wait_until(lambda: list(tmp_path.glob("sonic_ros/recordings/*_fall.mcap")))


def test_untrusted_text_is_escaped_and_does_not_stop_the_recorder(create_harness, tmp_path, capfd):
    text = "\x1b[2J\x07"
    harness = create_harness(record=str(tmp_path / f"caf\udce9{text}.mcap"), motion="caf\udce9")
    harness.send_ticks(5, motion=text)
    harness.status_publisher.publish(Status(state=text, source=text, warnings=[text], notice=text))
    harness.spin_for(0.2)
    harness.status_publisher.publish(Status(fault=f"../{text}", cause=text))
    harness.wait_until(lambda: list(tmp_path.glob("sonic_ros/recordings/*.mcap")))
    harness.close()
    lines = capfd.readouterr().err.splitlines()
    assert sum("\\x1b[2J\\x07" in line for line in lines) == 5
    assert all(map(str.isprintable, lines))
    assert len(list(LogReader(tmp_path / f"caf\udce9{text}.mcap").read_ticks())) == 5
