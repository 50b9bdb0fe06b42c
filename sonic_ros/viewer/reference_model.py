"""Visual-only geometry for a MuJoCo scene: the translucent reference model, and markers."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.sim.scenes.geom_groups import ROBOT_VISUAL_GROUP, make_group_mask

REFERENCE_COLOUR = (0.2, 0.9, 0.5, 0.35)
MARKER_COLOUR = (1.0, 0.55, 0.1, 0.9)


class ReferenceModel:
    """A translucent G1.

    Args:
        model: The `MjModel` that the scene is rendered with, built with its visual meshes.
        rgba: Colour and opacity.
    """

    def __init__(self, model: Any, rgba: Sequence[float] = REFERENCE_COLOUR) -> None:
        self._model = model
        self._rgba = rgba
        self._data = mujoco.MjData(model)
        self._visual_options = mujoco.MjvOption()
        # The scene's objects, sites and tendons are not part of the reference.
        for name in ("sitegroup", "tendongroup", "flexgroup", "skingroup"):
            getattr(self._visual_options, name)[:] = 0
        self._visual_options.geomgroup = make_group_mask((ROBOT_VISUAL_GROUP,))
        self._perturbation = mujoco.MjvPerturb()

    def add_to_scene(self, scene: Any, qpos: Floats) -> None:
        """Append the model to an `MjvScene`. `qpos` is the model's, and may end after the robot's part."""
        self._data.qpos[: len(qpos)] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        first_geom_index = scene.ngeom
        category = mujoco.mjtCatBit.mjCAT_DYNAMIC
        mujoco.mjv_addGeoms(
            self._model, self._data, self._visual_options, self._perturbation, category, scene
        )
        for geom in scene.geoms[first_geom_index : scene.ngeom]:
            geom.rgba = self._rgba
            geom.matid = -1
            geom.transparent = 1
            geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # casts no shadow


def add_markers(
    scene: Any, points: Floats, radius: float = 0.02, rgba: Sequence[float] = MARKER_COLOUR
) -> None:
    """Append a sphere of `radius` m at each of the (N, 3) world `points` to an `MjvScene`, up to its capacity."""
    size = np.full(3, radius)
    rotation = np.eye(3).ravel()
    colour = np.array(rgba, np.float32)
    for point in np.asarray(points, float)[: scene.maxgeom - scene.ngeom]:
        mujoco.mjv_initGeom(
            scene.geoms[scene.ngeom], mujoco.mjtGeom.mjGEOM_SPHERE, size, point, rotation, colour
        )
        scene.ngeom += 1
