"""The Livox Mid-360: its scan pattern, and ray casts from a moving robot."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.robot.description import LIDAR_LINK
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.scenes.geom_groups import SCENE_VISUAL_GROUP, VISIBLE_SCENE_GROUPS, make_group_mask

POINT_RATE = 200_000  # Hz
SWEEP_PERIOD = 0.1  # s
SEGMENTS_PER_SWEEP = round(SWEEP_PERIOD / CONTROL_PERIOD)
MIN_RANGE = 0.1  # m
MAX_RANGE = 40.0  # m
# The PointCloud2 layout of livox_ros_driver2. `timestamp` is absolute, in ns.
POINT_DTYPE = np.dtype(
    [
        *((name, "<f4") for name in ("x", "y", "z", "intensity")),
        ("tag", "u1"),
        ("line", "u1"),
        ("timestamp", "<f8"),
    ]
)

_POINTS_PER_SEGMENT = round(POINT_RATE * CONTROL_PERIOD)
_RAYS_PER_ORIGIN = 400  # MuJoCo casts a batch from one origin; the robot moves about 1 mm during a batch
_LINE_COUNT = 4
_MIN_ELEVATION = math.radians(-7)
_MAX_ELEVATION = math.radians(52)
# Irrational multiples of the sweep rate, so that no direction repeats.
_AZIMUTH_RATE = 128 * math.sqrt(2)  # Hz
_ELEVATION_RATE = 4.6 * math.sqrt(5)  # Hz
_RANGE_NOISE_OFFSET = 0.01  # m of standard deviation
_RANGE_NOISE_SLOPE = 0.001  # m per m of range; the sum is the specified 2 cm at 10 m
_MAX_DIFFUSE_INTENSITY = 150  # Livox reserves 151 to 255 for retroreflectors


class Segment(NamedTuple):
    """The points of one control period.

    Attributes:
        points: (4000,) of `POINT_DTYPE`, each in the lidar's frame at its own time. x, y and z are 0 without a return.
        world_points: (N, 3) positions of the returns in the world frame, in m.
    """

    points: NDArray[np.void]
    world_points: Floats


def compute_directions(point_indices: NDArray[np.int64]) -> Floats:
    """Return the (N, 3) unit ray directions in the lidar's frame, for indices that count from time 0.

    Each of the four lines covers a quarter of the elevation range in a spiral, about once per sweep.
    """
    times = point_indices / POINT_RATE
    azimuths = -math.tau * (times * _AZIMUTH_RATE % 1)
    fractions = (point_indices % _LINE_COUNT + times * _ELEVATION_RATE % 1) / _LINE_COUNT
    elevations = _MIN_ELEVATION + fractions * (_MAX_ELEVATION - _MIN_ELEVATION)
    horizontal = np.cos(elevations)
    return np.column_stack((horizontal * np.cos(azimuths), horizontal * np.sin(azimuths), np.sin(elevations)))


class Lidar:
    """Casts the lidar's rays at the scene. They pass through the robot.

    Args:
        model: The compiled world. Some of its bodies lose their bounding volumes.
    """

    def __init__(self, model: Any) -> None:
        # MuJoCo 3's `mj_multiRay` skips a body if the ray misses its bounding volume, which omits visual geoms.
        model.body_bvhadr[model.geom_bodyid[model.geom_group == SCENE_VISUAL_GROUP]] = -1
        self._model = model
        self._data = mujoco.MjData(model)
        self._rng = np.random.default_rng(0)
        self._group_mask = make_group_mask(VISIBLE_SCENE_GROUPS)
        colors = model.geom_rgba[:, :3].copy()
        has_material = model.geom_matid >= 0
        colors[has_material] = model.mat_rgba[model.geom_matid[has_material], :3]
        self._geom_intensities = np.round(_MAX_DIFFUSE_INTENSITY * colors.mean(axis=1))

    def _set_qpos(self, qpos: Floats) -> tuple[Floats, Floats]:
        """Move the world to `qpos`, and return the lidar's position and rotation matrix."""
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        body = self._data.body(LIDAR_LINK)
        return body.xpos.copy(), body.xmat.reshape(3, 3).copy()

    def _cast_rays(self, origins: Floats, directions: Floats) -> tuple[Floats, NDArray[np.int32]]:
        """Return the range and the geom of each ray's hit, or -1 for both."""
        ranges = np.empty(len(directions))
        geom_ids = np.empty(len(directions), np.int32)
        for start in range(0, len(directions), _RAYS_PER_ORIGIN):
            batch = slice(start, start + _RAYS_PER_ORIGIN)
            mujoco.mj_multiRay(
                self._model,
                self._data,
                pnt=origins[start + _RAYS_PER_ORIGIN // 2],
                vec=directions[batch].ravel(),
                geomgroup=self._group_mask,
                flg_static=True,
                bodyexclude=-1,
                geomid=geom_ids[batch],
                dist=ranges[batch],
                normal=None,
                nray=_RAYS_PER_ORIGIN,
                cutoff=mujoco.mjMAXVAL,  # it applies to a geom's centre, and would drop a distant plane
            )
        return ranges, geom_ids

    def measure_segment(
        self, start_time: float, qpos_pair: tuple[Floats, Floats], stamp_pair: tuple[int, int]
    ) -> Segment:
        """Measure the points of one control period, during which the lidar moves uniformly.

        Args:
            start_time: The simulated time at the start of the period, in s. It selects the ray directions.
            qpos_pair: The world's generalised positions at the start and at the end. Objects are at the latter.
            stamp_pair: The timestamps of the start and the end, in ns.
        """
        start_position, start_rotation = self._set_qpos(qpos_pair[0])
        end_position, end_rotation = self._set_qpos(qpos_pair[1])
        offsets = np.arange(_POINTS_PER_SEGMENT)
        fractions = offsets / _POINTS_PER_SEGMENT
        point_indices = round(start_time * POINT_RATE) + offsets
        directions = compute_directions(point_indices)
        world_directions = directions @ start_rotation.T
        world_directions += fractions[:, None] * (directions @ (end_rotation - start_rotation).T)
        world_directions /= np.linalg.norm(world_directions, axis=1, keepdims=True)
        origins = start_position + np.outer(fractions, end_position - start_position)

        ranges, geom_ids = self._cast_rays(origins, world_directions)
        has_return = (ranges >= MIN_RANGE) & (ranges <= MAX_RANGE)
        ranges += (_RANGE_NOISE_OFFSET + _RANGE_NOISE_SLOPE * ranges) * self._rng.standard_normal(len(ranges))
        ranges[~has_return] = 0

        points = np.zeros(_POINTS_PER_SEGMENT, POINT_DTYPE)
        points["x"], points["y"], points["z"] = directions.T * ranges
        points["intensity"] = self._geom_intensities[geom_ids] * has_return
        points["line"] = point_indices % _LINE_COUNT
        points["timestamp"] = stamp_pair[0] + fractions * (stamp_pair[1] - stamp_pair[0])
        return Segment(points, (origins + world_directions * ranges[:, None])[has_return])
