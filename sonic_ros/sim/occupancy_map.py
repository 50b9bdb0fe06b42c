"""A scene's occupancy map, in the format of Nav2's map server."""

import math
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage  # type: ignore[import-untyped]

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.files import write_atomically
from sonic_ros.robot.rotations import yaw_to_quat
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.scenes.geom_groups import COLLIDING_SCENE_GROUPS
from sonic_ros.sim.sensors.laser_scan import MAX_HEIGHT, MIN_HEIGHT
from sonic_ros.sim.world import build_world_spec

# The grey values that Nav2's map saver writes.
OCCUPIED = 0
UNKNOWN = 205
FREE = 254
_MARGIN = 0.5  # m around the scene's geoms and the start
_MAX_CELL_COUNT = 4_000_000
_PROBE_SCALE = 0.99  # of a cell, so that a wall on a cell's edge occupies only one side of it


@dataclass(frozen=True)
class OccupancyMap:
    """A grid whose frame is on the floor at the robot's start, with x in the robot's direction, as `odom` is.

    Attributes:
        cells: (y, x) values of `OCCUPIED`, `FREE` or `UNKNOWN`. Both coordinates increase with their index.
        origin: x and y of the outer corner of `cells[0, 0]`, m.
        resolution: The side of a cell, m.
    """

    cells: NDArray[np.uint8]
    origin: tuple[float, float]
    resolution: float


class _CollisionProbe:
    """A box of one cell's area and of `scan`'s height range, which collides with the scene and nothing else."""

    def __init__(self, world: WorldConfig, resolution: float) -> None:
        *start_position, yaw = SimulatedG1(world=world).start_pose
        self._start_position = np.array(start_position)
        cosine = math.cos(yaw)
        sine = math.sin(yaw)
        self._map_to_world = np.array([[cosine, -sine, 0.0], [sine, cosine, 0.0], [0.0, 0.0, 1.0]])

        spec = build_world_spec(world)
        for geom in spec.geoms:
            geom.contype = 0
            geom.conaffinity = int(geom.group in COLLIDING_SCENE_GROUPS)
            geom.margin = 0
        half_side = _PROBE_SCALE * resolution / 2
        body = spec.worldbody.add_body(quat=yaw_to_quat(yaw))
        joint = body.add_freejoint(name="probe")  # MuJoCo does not test two static geoms
        body.add_geom(
            name="probe",
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=(half_side, half_side, (MAX_HEIGHT - MIN_HEIGHT) / 2),
            conaffinity=0,
        )
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)
        if self._model.nkey:
            mujoco.mj_resetDataKeyframe(self._model, self._data, 0)
        self._position = self._data.joint(joint.name).qpos[:3]
        self._geom_id = self._model.geom("probe").id
        mujoco.mj_kinematics(self._model, self._data)

    def compute_bounds(self) -> tuple[Floats, Floats]:
        """Return the smallest and the largest x and y of the start and of every obstacle, in the map's frame."""
        model = self._model
        is_obstacle = (model.geom_conaffinity != 0) & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)
        rotations = self._map_to_world.T @ self._data.geom_xmat[is_obstacle].reshape(-1, 3, 3)
        positions = (self._data.geom_xpos[is_obstacle] - self._start_position) @ self._map_to_world
        centres = positions + np.einsum("nij,nj->ni", rotations, model.geom_aabb[is_obstacle, :3])
        half_sizes = np.einsum("nij,nj->ni", np.abs(rotations), model.geom_aabb[is_obstacle, 3:])
        lower_bounds = (centres - half_sizes).min(axis=0, initial=0)
        upper_bounds = (centres + half_sizes).max(axis=0, initial=0)
        return lower_bounds[:2], upper_bounds[:2]

    def is_occupied(self, x: float, y: float) -> bool:
        """Return whether the scene intersects the box at `x` and `y`, in m in the map's frame."""
        self._position[:] = self._start_position + self._map_to_world @ (x, y, (MIN_HEIGHT + MAX_HEIGHT) / 2)
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        return bool(self._data.ncon) and self._geom_id in self._data.contact.geom


def compute_occupancy_map(world: WorldConfig, resolution: float = 0.05) -> OccupancyMap:
    """Map the scene's colliding geoms within `scan`'s height range. Cells cut off from the start are unknown.

    Args:
        world: The scene and the start pose.
        resolution: The side of a cell, m.

    Raises:
        InputError: The scene is invalid, the map would be too large, or the start's cell is occupied.
    """
    probe = _CollisionProbe(world, resolution)
    lower_bounds, upper_bounds = probe.compute_bounds()
    # Rounded first, so that a bound on a cell's edge does not depend on rounding errors.
    first_indices = np.floor(np.round((lower_bounds - _MARGIN) / resolution, 3))
    column_count, row_count = np.ceil(np.round((upper_bounds + _MARGIN) / resolution, 3)) - first_indices
    if row_count * column_count > _MAX_CELL_COUNT:
        raise InputError(
            f"The map would have {column_count:.0f} by {row_count:.0f} cells of {resolution:g} m, and the limit is "
            f"{_MAX_CELL_COUNT} in all. Increase --resolution."
        )
    x_centres = (first_indices[0] + np.arange(column_count) + 0.5) * resolution
    y_centres = (first_indices[1] + np.arange(row_count) + 0.5) * resolution
    is_occupied = np.array([[probe.is_occupied(x, y) for x in x_centres] for y in y_centres])
    region_labels, _ = ndimage.label(~is_occupied)
    start_label = region_labels[-int(first_indices[1]), -int(first_indices[0])]
    if not start_label:
        raise InputError(
            f"At a resolution of {resolution:g} m, the cell of the robot's start is occupied. "
            "Reduce --resolution, or change --start-pose."
        )
    cells = np.select([is_occupied, region_labels == start_label], [OCCUPIED, FREE], UNKNOWN)
    origin_x, origin_y = np.round(first_indices * resolution, 9).tolist()
    return OccupancyMap(cells.astype(np.uint8), (origin_x, origin_y), resolution)


def write_occupancy_map(occupancy_map: OccupancyMap, yaml_path: Path) -> None:
    """Write `yaml_path`, and the image beside it with the suffix .pgm."""
    image_path = yaml_path.with_suffix(".pgm")
    metadata = {
        "image": image_path.name,
        "mode": "trinary",
        "resolution": occupancy_map.resolution,
        "origin": [*occupancy_map.origin, 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.196,  # just below the darkness of `UNKNOWN`
    }
    with write_atomically(image_path) as temporary_path:
        Image.fromarray(occupancy_map.cells[::-1]).save(temporary_path)  # an image's first row is the top
    with write_atomically(yaml_path) as temporary_path:
        temporary_path.write_text(yaml.safe_dump(metadata, default_flow_style=None, sort_keys=False), "utf-8")
