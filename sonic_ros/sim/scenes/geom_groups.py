"""The geom groups of a world. MuJoCo's default view shows groups 0 to 2; its ray casts take a mask of groups."""

import mujoco
import numpy as np
from numpy.typing import NDArray

SCENE_GROUP = 0  # visible and colliding
ROBOT_VISUAL_GROUP = 1
SCENE_VISUAL_GROUP = 2  # visible only
ROBOT_COLLISION_GROUP = 3
SCENE_COLLISION_GROUP = 4  # colliding only
SCENE_HIDDEN_GROUP = 5  # neither
VISIBLE_SCENE_GROUPS = (SCENE_GROUP, SCENE_VISUAL_GROUP)
COLLIDING_SCENE_GROUPS = (SCENE_GROUP, SCENE_COLLISION_GROUP)
_FIRST_HIDDEN_GROUP = 3  # in a scene file, as in MuJoCo's viewer


def make_group_mask(groups: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return the `geomgroup` of `mj_ray` or `MjvOption` that selects `groups`."""
    return np.isin(np.arange(mujoco.mjNGROUP), groups).astype(np.uint8)


def assign_scene_groups(scene: mujoco.MjSpec) -> None:
    """Move each geom of `scene` to the group for its role.

    A geom collides with the robot if it does with a geom that has MuJoCo's default `contype` and `conaffinity`.
    """
    transparent_materials = {material.name for material in scene.materials if material.rgba[3] == 0}
    for geom in scene.geoms:
        is_colliding = (geom.contype | geom.conaffinity) & 1
        is_transparent = geom.rgba[3] == 0 or geom.material in transparent_materials
        if geom.group < _FIRST_HIDDEN_GROUP and not is_transparent:
            geom.group = SCENE_GROUP if is_colliding else SCENE_VISUAL_GROUP
            continue
        geom.group = SCENE_COLLISION_GROUP if is_colliding else SCENE_HIDDEN_GROUP
        if is_transparent:  # `mj_ray` would skip it
            geom.material = ""
            geom.rgba[3] = 1
