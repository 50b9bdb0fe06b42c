"""The lidar, its IMU and the planar scan, without ROS."""

import math

import mujoco
import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.sensors import laser_scan, lidar
from sonic_ros.sim.sensors.lidar_imu import LidarImu
from sonic_ros.sim.world import WorldConfig, build_world_spec

WALL_X = 4.0
# The counter is wide and near, and the shelf's visual geom is far from its body's colliding geom: an acceleration
# structure that bounds either incorrectly loses returns.
SCENE = f"""<mujoco><worldbody>
  <geom type="plane" size="0 0 1" pos="100 0 0"/>
  <geom type="box" pos="{WALL_X + 0.1} 0 2" size="0.1 3 2"/>
  <geom name="table_top" type="box" pos="0 2 0.74" size="0.5 0.5 0.01"/>
  <geom name="low_box" type="box" pos="0 -2 0.1" size="0.5 0.5 0.1"/>
  <geom name="lintel" type="box" pos="2 0 2.0" size="0.1 2 0.3"/>
  <geom name="counter" type="box" pos="-1.6 0 0.9" size="1 20 0.01"/>
  <body name="shelf" pos="3 -2.9 0">
    <geom type="box" size="0.05 0.05 0.05"/>
    <geom type="box" pos="0 -2 0.5" size="0.3 0.3 0.5" contype="0" conaffinity="0"/>
  </body>
  <geom name="invisible" type="box" pos="2 2 0.5" size="0.3 0.3 0.5" group="3"/>
</worldbody></mujoco>"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "scene.xml"
    path.write_text(SCENE)
    return build_world_spec(WorldConfig(scene=str(path))).compile()


def create_qpos(model, x=0.0, rpy=(0, 0, 0)):
    qpos = model.qpos0.copy()
    qpos[:3] = (x, 0, 0.793)
    qpos[3:7] = np.roll(Rotation.from_euler("xyz", rpy).as_quat(), 1)
    return qpos


def compute_lidar_pose(model, data, qpos):
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    return data.body("mid360_link").xpos, data.body("mid360_link").xmat.reshape(3, 3)


def measure_sweep(model, get_qpos):
    """Return the points and the world positions of one sweep along the trajectory `get_qpos(time)`."""
    sensor = lidar.Lidar(model)
    segments = []
    for index in range(lidar.SEGMENTS_PER_SWEEP):
        times = (index * CONTROL_PERIOD, (index + 1) * CONTROL_PERIOD)
        stamps = tuple(round(time * 1e9) for time in times)
        segments.append(sensor.measure_segment(times[0], tuple(map(get_qpos, times)), stamps))
    return tuple(map(np.concatenate, zip(*segments, strict=True)))


def get_xyz(points):
    return np.column_stack([points[name] for name in "xyz"]).astype(float)


def test_pattern_covers_field_of_view_without_repeating():
    directions = lidar.compute_directions(np.arange(200_000))
    elevations = np.degrees(np.arcsin(directions[:20_000, 2]))
    azimuths = np.degrees(np.arctan2(directions[:20_000, 1], directions[:20_000, 0]))
    assert (elevations.min(), elevations.max()) == pytest.approx((-7, 52), abs=0.01)
    assert np.histogram2d(azimuths, elevations, bins=(120, 20))[0].min() > 0  # cells of 3 degrees
    distances, _ = cKDTree(directions[:20_000]).query(directions[20_000::7])
    assert np.median(distances) > math.radians(0.2)


def test_ranges_match_single_rays_within_specified_noise(model):
    qpos = create_qpos(model)
    points, _ = measure_sweep(model, lambda _: qpos)
    data = mujoco.MjData(model)
    origin, rotation = compute_lidar_pose(model, data, qpos)
    visible_groups = np.array([1, 0, 1, 0, 0, 0], np.uint8)
    directions = lidar.compute_directions(np.arange(len(points))) @ rotation.T
    expected = np.array(
        [mujoco.mj_ray(model, data, origin, ray, visible_groups, 1, -1, None) for ray in directions]
    )
    has_return = (expected > 0) & (expected <= 40)
    ranges = np.linalg.norm(get_xyz(points), axis=1)
    assert 500 < np.count_nonzero(~has_return) < 5000
    assert not ranges[~has_return].any() and not points["intensity"][~has_return].any()
    errors = (ranges - expected)[has_return & (expected < 10)]
    assert 0.01 < errors.std() < 0.02
    assert abs(errors.mean()) < 0.001 and np.abs(errors).max() < 0.1
    assert np.abs(ranges - expected)[has_return].max() < 0.25


def test_point_times_undo_motion_distortion(model):
    def get_qpos(time):
        return create_qpos(model, x=1.5 * time, rpy=(0, 0, 2 * time))

    points, _ = measure_sweep(model, get_qpos)
    np.testing.assert_allclose(points["timestamp"], np.arange(20_000) * 5000, atol=1e-3)
    points = points[::7]

    data = mujoco.MjData(model)

    def transform_point(time, xyz):
        origin, rotation = compute_lidar_pose(model, data, get_qpos(time))
        return origin + rotation @ xyz

    def transform_to_world(times):
        return np.array(list(map(transform_point, times, get_xyz(points))))

    corrected = transform_to_world(points["timestamp"] / 1e9)
    is_wall = (corrected[:, 0] > WALL_X - 0.3) & (np.abs(corrected[:, 1]) < 2.5) & (corrected[:, 2] > 0.2)
    assert np.count_nonzero(is_wall) > 100
    assert np.sqrt(np.mean((corrected[is_wall, 0] - WALL_X) ** 2)) < 0.017
    assert transform_to_world(np.zeros(len(points)))[is_wall, 0].std() > 0.05


@pytest.mark.parametrize("tilt_rate", [0.0, 1.5, -1.5])
def test_scan_has_furniture_but_no_floor_while_torso_sways(model, tilt_rate):
    def get_qpos(time):
        tilt = tilt_rate * (time - 0.1)
        return create_qpos(model, rpy=(tilt, tilt, math.pi / 2))

    _, world_points = measure_sweep(model, get_qpos)
    ranges = laser_scan.ScanProjector(model).compute_ranges(world_points, get_qpos(0.1))

    def get_range(degrees):
        return ranges[np.arange(degrees + 178, degrees + 183) % 360].min()

    assert get_range(0) == pytest.approx(1.5, abs=0.12)  # the table top
    assert get_range(180) == pytest.approx(1.5, abs=0.12)  # the low box
    assert get_range(-90) == pytest.approx(WALL_X, abs=0.1)  # behind the lintel
    assert np.isinf(ranges[180 - 50 : 180 - 25]).all()  # only floor, and the invisible box


def test_imu_is_in_g_and_preserves_impulses():
    readings = np.zeros((10, 6))
    readings[:, 0] = np.arange(10)
    readings[:, 5] = -9.80665
    readings[2, 3] = 98.0665  # this step straddles the first two samples
    samples = LidarImu(has_noise=False).measure_samples(readings)
    np.testing.assert_allclose(samples[:, 0], (0.8, 3.2, 5.8, 8.2))
    np.testing.assert_allclose(samples[:, 3], (2, 2, 0, 0))
    np.testing.assert_allclose(samples[:, 5], -1)
    errors = LidarImu(has_noise=True).measure_samples(readings) - samples
    assert errors.all() and np.abs(errors).max() < 0.02
