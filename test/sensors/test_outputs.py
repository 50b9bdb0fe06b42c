"""When the outputs compute and publish, on a node without DDS."""

from unittest.mock import Mock

import numpy as np
import pytest

from sonic_ros.launching.options import Options
from sonic_ros.nodes.sensors import camera_output
from sonic_ros.nodes.sensors.lidar_output import LidarOutput
from sonic_ros.nodes.sensors.messages import WorldSample
from sonic_ros.sim.sensors.cameras import DEPTH_CAMERA
from sonic_ros.sim.sensors.lidar import Lidar
from sonic_ros.sim.world import WorldConfig, build_world_spec

DEPTH_TOPIC = "camera/camera/depth/image_rect_raw"


class RecordingNode:
    def __init__(self):
        self.publishers = {}
        self.warnings = []

    def get_logger(self):
        return Mock(warning=self.warnings.append)

    def create_publisher(self, _message_type, topic, _qos):
        self.publishers[topic] = Mock(get_subscription_count=Mock(return_value=0))
        return self.publishers[topic]

    def add_subscriber(self, topic):
        self.publishers[topic].get_subscription_count.return_value += 1

    def get_ticks(self, topic):
        """Return the stamps of the published messages, in control periods."""
        stamps = [call.args[0].header.stamp for call in self.publishers[topic].publish.call_args_list]
        return [stamp.sec * 50 + stamp.nanosec / 20_000_000 for stamp in stamps]


@pytest.fixture(scope="module")
def model():
    return build_world_spec(WorldConfig()).compile()


@pytest.fixture
def create_sample(model):
    def create_sample(tick, reset_count=0):
        qpos = model.qpos0.copy()
        qpos[2] = 0.8
        return WorldSample(tick * 0.02, tick * 20_000_000, reset_count, qpos, np.zeros((10, 6)))

    return create_sample


@pytest.fixture
def node():
    return RecordingNode()


@pytest.fixture
def lidar_output(node, model):
    return LidarOutput(node, model, "", has_imu_noise=False)


@pytest.fixture
def renderer(monkeypatch):
    renderer = Mock(render_depth=Mock(return_value=np.zeros((4, 4), np.uint16)))
    monkeypatch.setattr(camera_output, "CameraRenderer", lambda *_: renderer)
    return renderer


@pytest.fixture
def depth_output(node, renderer):
    return camera_output.CameraOutput(node, None, "", Options(sensors="depth"))


def test_imu_subscriber_causes_no_ray_cast(node, lidar_output, create_sample, monkeypatch):
    monkeypatch.setattr(Lidar, "measure_segment", Mock(side_effect=AssertionError))
    node.add_subscriber("livox/imu")
    lidar_output.handle_samples(list(map(create_sample, range(11))))
    assert node.publishers["livox/imu"].publish.call_count == 40


@pytest.mark.parametrize(
    ("ticks", "reset_tick", "expected_start_ticks"),
    [
        ([*range(8), 7, 7, *range(8, 16)], 99, [0, 5, 10]),  # a pause
        ([*range(7), *range(8, 16)], 99, [0, 10]),  # a lost state
        (range(16), 7, [0, 10]),
        (range(2, 16), 99, [5, 10]),
    ],
)
def test_sweep_never_spans_discontinuity(
    node, lidar_output, create_sample, ticks, reset_tick, expected_start_ticks
):
    node.add_subscriber("livox/lidar")
    for tick in ticks:
        lidar_output.handle_samples([create_sample(tick, reset_count=int(tick >= reset_tick))])
    assert node.get_ticks("livox/lidar") == expected_start_ticks
    assert node.get_ticks("scan") == []


def test_backlog_skips_sweeps_but_no_imu_sample(node, lidar_output, create_sample):
    node.add_subscriber("scan")
    node.add_subscriber("livox/imu")
    lidar_output.handle_samples(list(map(create_sample, range(53))))
    assert node.get_ticks("scan") == [45, 50]
    assert node.publishers["livox/imu"].publish.call_count == 52 * 4


def test_only_subscribed_images_are_rendered(node, renderer, depth_output, create_sample):
    node.add_subscriber("camera/camera/depth/camera_info")
    for tick in range(50):
        depth_output.handle_samples([create_sample(tick)])
    assert len(node.get_ticks("camera/camera/depth/camera_info")) == 30
    renderer.render_depth.assert_not_called()
    node.add_subscriber(DEPTH_TOPIC)
    depth_output.handle_samples(list(map(create_sample, range(50, 60))))
    assert node.get_ticks(DEPTH_TOPIC) == [59]
    renderer.render_depth.assert_called_once_with(DEPTH_CAMERA)
    renderer.render_color.assert_not_called()


@pytest.mark.parametrize(
    ("batch_size", "has_subscriber", "expected_texts"),
    [(3, True, []), (10, True, ["The camera rate is 5.0 Hz instead of 30 Hz"]), (10, False, [])],
)
def test_camera_warns_once_below_half_rate(
    node, depth_output, create_sample, batch_size, has_subscriber, expected_texts
):
    if has_subscriber:
        node.add_subscriber(DEPTH_TOPIC)
    for tick in range(0, 600, batch_size):
        depth_output.handle_samples(list(map(create_sample, range(tick, tick + batch_size))))
    assert [warning.partition(",")[0] for warning in node.warnings] == expected_texts


def test_lidar_warns_only_when_it_skips_sweeps(node, lidar_output, create_sample):
    node.add_subscriber("scan")
    for tick in range(260):
        lidar_output.handle_samples([create_sample(tick)])
    assert node.warnings == []
    lidar_output.handle_samples(list(map(create_sample, range(260, 520))))
    assert "The lidar rate is" in node.warnings[0]


def test_stopped_clock_renders_for_new_subscriber_or_changed_world(node, depth_output, create_sample):
    moved_sample = create_sample(7)
    moved_sample.qpos[0] += 1
    frame_counts = []
    for sample, has_new_subscriber in (
        (create_sample(7), True),
        (create_sample(7), False),
        (create_sample(7), True),
        (moved_sample, False),
        (moved_sample, False),
    ):
        if has_new_subscriber:
            node.add_subscriber(DEPTH_TOPIC)
        depth_output.handle_samples([sample])
        frame_counts.append(len(node.get_ticks(DEPTH_TOPIC)))
    assert frame_counts == [1, 1, 2, 3, 3]
