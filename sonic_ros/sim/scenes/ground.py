"""The ground of a scene: whether it has a floor, and its height at a point."""

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.sim.scenes.geom_groups import COLLIDING_SCENE_GROUPS, make_group_mask

_COLLIDING_MASK = make_group_mask(COLLIDING_SCENE_GROUPS)
_DOWN = np.array([0.0, 0.0, -1.0])
_RAY_RESTART_DISTANCE = 1e-4  # m behind the surface of a free object
_TERRAIN_RAY_HEIGHT = 1e4  # m; above any terrain
_FLOOR_TOLERANCE = 0.01  # m from z = 0
_MIN_FLOOR_HALF_WIDTH = 1.0  # m
_MIN_FLOOR_NORMAL_Z = 0.5  # a steeper plane is a wall


def has_floor(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Return whether a scene without the robot has a floor of its own.

    That is a fixed, colliding geom that is a plane facing up, is a height field, would be covered by a floor at
    z = 0, or is 2 m wide and centred at or below z = 0.
    """
    rotations = data.geom_xmat.reshape(-1, 3, 3)
    centre_heights = data.geom_xpos[:, 2] + (rotations[:, 2] * model.geom_aabb[:, :3]).sum(axis=1)
    half_sizes = np.einsum("gij,gj->gi", np.abs(rotations), model.geom_aabb[:, 3:])
    is_covered = centre_heights + half_sizes[:, 2] < _FLOOR_TOLERANCE
    is_slab = (centre_heights < _FLOOR_TOLERANCE) & (half_sizes[:, :2].min(axis=1) >= _MIN_FLOOR_HALF_WIDTH)
    is_floor = np.where(
        model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE,
        rotations[:, 2, 2] > _MIN_FLOOR_NORMAL_Z,
        (model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD) | is_covered | is_slab,
    )
    is_fixed = model.body_weldid[model.geom_bodyid] == 0
    return bool((is_floor & is_fixed & (model.geom_contype | model.geom_conaffinity) & 1).any())


def _is_free_object(model: mujoco.MjModel, geom_id: int) -> bool:
    joint_id = model.body_jntadr[model.body_rootid[model.geom_bodyid[geom_id]]]
    return bool(joint_id >= 0 and model.jnt_type[joint_id] == mujoco.mjtJoint.mjJNT_FREE)


def find_ground_height(model: mujoco.MjModel, data: mujoco.MjData, point: Floats) -> float | None:
    """Return the world z, in m, of the first colliding surface below `point` that is not a free object's.

    Returns None if there is no such surface.
    """
    origin = np.array(point, float)
    geom_id = np.zeros(1, np.int32)
    while True:
        distance = mujoco.mj_ray(model, data, origin, _DOWN, _COLLIDING_MASK, True, -1, geom_id)
        if not distance >= 0:  # a ray misses a plane beyond its drawn size, but the robot does not
            height = find_terrain_height(model, data, *point[:2])
            return height if height is not None and height <= point[2] else None
        if not _is_free_object(model, geom_id[0]):
            return float(origin[2] - distance)
        origin[2] -= distance + _RAY_RESTART_DISTANCE


def find_terrain_height(model: mujoco.MjModel, data: mujoco.MjData, x: float, y: float) -> float | None:
    """Return the world z, in m, of the highest colliding plane or height field at (`x`, `y`), or None."""
    origin = np.array([x, y, _TERRAIN_RAY_HEIGHT])
    distances = []
    for geom_id in np.flatnonzero(np.isin(model.geom_group, COLLIDING_SCENE_GROUPS)):
        geom_type = model.geom_type[geom_id]
        if geom_type == mujoco.mjtGeom.mjGEOM_HFIELD:
            distances.append(mujoco.mj_rayHfield(model, data, geom_id, origin, _DOWN))
        elif geom_type == mujoco.mjtGeom.mjGEOM_PLANE:
            pose = (data.geom_xpos[geom_id], data.geom_xmat[geom_id])
            distances.append(mujoco.mju_rayGeom(*pose, np.zeros(3), origin, _DOWN, geom_type))
    return max((_TERRAIN_RAY_HEIGHT - distance for distance in distances if distance >= 0), default=None)
