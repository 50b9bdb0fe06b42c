"""A MuJoCo model's bodies as nested nodes of viser's scene, so that a joint's motion is a single message."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import viser

from sonic_ros.arrays import Floats
from sonic_ros.viewer.browser.meshes import BodyMesh

_POSITION_RESOLUTION = 5e-4  # m; a smaller change is not sent
_QUAT_RESOLUTION = 5e-4  # of a component, which is half as much as the angle in rad


def to_rgb_bytes(rgba: Sequence[float]) -> tuple[int, int, int]:
    """Convert a colour with channels from 0 to 1 to viser's."""
    return (round(255 * rgba[0]), round(255 * rgba[1]), round(255 * rgba[2]))


class BodyTree:
    """Draws the bodies that have `meshes`.

    Args:
        scene: viser's scene.
        name: The path of the tree's root node.
        model: An `MjModel`.
        meshes: From `build_body_meshes`.
        rgba: Replaces the meshes' colours, and disables their shadows.

    Attributes:
        root: The node that contains the tree.
        data: The `MjData` of the pose that is shown.
    """

    def __init__(
        self,
        scene: viser.SceneApi,
        name: str,
        model: Any,
        meshes: Sequence[BodyMesh],
        rgba: Sequence[float] | None = None,
    ) -> None:
        self.root = scene.add_frame(name, show_axes=False)
        self.data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self.data)
        self._scene = scene
        self._model = model
        self._nodes = {0: self.root}
        for index, mesh in enumerate(meshes):
            color = rgba or mesh.rgba
            opacity = color[3]
            scene.add_mesh_simple(
                f"{self.get_body_node(mesh.body_id).name}/mesh{index}",
                mesh.vertices,
                mesh.faces,
                color=to_rgb_bytes(color),
                opacity=opacity if opacity < 1 else None,
                flat_shading=True,
                cast_shadow=opacity == 1,
                receive_shadow=opacity == 1 and model.body_weldid[mesh.body_id] == 0,
            )
        self._moving_body_ids = [body_id for body_id in self._nodes if model.body_jntnum[body_id]]
        self._sent_positions, self._sent_quats = self._compute_local_poses(self._moving_body_ids)

    def get_body_node(self, body_id: int) -> viser.FrameHandle:
        """Return the node that moves with a body, creating it and its ancestors if necessary."""
        if body_id not in self._nodes:
            parent_node = self.get_body_node(int(self._model.body_parentid[body_id]))
            positions, quats = self._compute_local_poses([body_id])
            self._nodes[body_id] = self._scene.add_frame(
                f"{parent_node.name}/{body_id}", show_axes=False, position=positions[0], wxyz=quats[0]
            )
        return self._nodes[body_id]

    def _compute_local_poses(self, body_ids: list[int]) -> tuple[Floats, Floats]:
        """Return the (N, 3) positions and (N, 4) w x y z orientations of bodies in their parents' frames."""
        data = self.data
        parent_ids = self._model.body_parentid[body_ids]
        offsets = data.xpos[body_ids] - data.xpos[parent_ids]
        positions = np.einsum("nij,ni->nj", data.xmat[parent_ids].reshape(-1, 3, 3), offsets)
        quats = data.xquat[body_ids]
        inverse_parent_quats = data.xquat[parent_ids] * (1, -1, -1, -1)
        local_quats = np.empty_like(quats)
        for local_quat, inverse_parent_quat, quat in zip(
            local_quats, inverse_parent_quats, quats, strict=True
        ):
            mujoco.mju_mulQuat(local_quat, inverse_parent_quat, quat)
        return positions, local_quats

    def show_qpos(self, qpos: Floats) -> None:
        """Show the model's generalised positions `qpos`, unless one of them is not finite."""
        if not np.isfinite(qpos).all():
            return
        self.data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self.data)
        positions, quats = self._compute_local_poses(self._moving_body_ids)
        for attribute, values, sent_values, resolution in (
            ("position", positions, self._sent_positions, _POSITION_RESOLUTION),
            ("wxyz", quats, self._sent_quats, _QUAT_RESOLUTION),
        ):
            for index in np.flatnonzero(np.abs(values - sent_values).max(axis=1) > resolution):
                sent_values[index] = values[index]
                setattr(self._nodes[self._moving_body_ids[index]], attribute, tuple(values[index].tolist()))
