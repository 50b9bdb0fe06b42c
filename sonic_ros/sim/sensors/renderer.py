"""Renders the cameras' colour and depth images with OpenGL."""

import itertools
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.description import CAMERA_LINK
from sonic_ros.robot.rotations import multiply_quats
from sonic_ros.sim.scenes.geom_groups import ROBOT_VISUAL_GROUP, SCENE_HIDDEN_GROUP
from sonic_ros.sim.sensors.cameras import MAX_DEPTH, MIN_DEPTH, Camera, ColorImage, DepthImage
from sonic_ros.sim.sensors.decimation import decimate_mesh
from sonic_ros.sim.sensors.opengl import get_renderer_name, is_software_renderer

_NEAR_PLANE = 0.02  # m
_FAR_PLANE = 100.0  # m
_MUJOCO_CAMERA_QUAT = (0.5, 0.5, -0.5, -0.5)  # in a frame with x forward; MuJoCo looks along -z, with y up
_DECIMATION_CELL_SIZE = 0.004  # m
_EXTRA_GEOM_COUNT = 10_000  # for the segments of tendons, and for flexes and skins
_BOX_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


def _compile_model(spec: Any, cameras: Sequence[Camera]) -> Any:
    for camera in cameras:
        mujoco_camera = spec.body(camera.link).add_camera(name=f"sensor/{camera.name}")
        mujoco_camera.pos = camera.position
        mujoco_camera.quat = multiply_quats(camera.quat, _MUJOCO_CAMERA_QUAT)
        mujoco_camera.fovy = camera.vertical_fov
    model = spec.compile()
    model.vis.global_.offwidth = max(camera.width for camera in cameras)
    model.vis.global_.offheight = max(camera.height for camera in cameras)
    model.vis.quality.offsamples = 0  # it would also move the depth samples off the pixel centres
    model.vis.quality.shadowsize = 0
    model.vis.map.znear = _NEAR_PLANE / model.stat.extent
    model.vis.map.zfar = _FAR_PLANE / model.stat.extent
    return model


class CameraRenderer:
    """Renders without shadows, reflections or multisampling, which cost a software renderer ten times the rest.

    Use it only in the thread that created it.

    Args:
        spec: The world, with the robot's visual meshes. The cameras are added to it.
        cameras: Those that will be rendered.
    """

    def __init__(self, spec: Any, cameras: Sequence[Camera]) -> None:
        model = _compile_model(spec, cameras)
        self._model = model
        self._data = mujoco.MjData(model)
        self._option = mujoco.MjvOption()
        self._option.sitegroup[:] = 0
        self._scene = mujoco.MjvScene(model, model.ngeom + _EXTRA_GEOM_COUNT)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        is_visible_mesh = self._option.geomgroup[model.geom_group].astype(bool)
        is_visible_mesh &= model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
        self._mesh_geom_ids = np.flatnonzero(is_visible_mesh)
        self._mesh_groups = model.geom_group[self._mesh_geom_ids]
        boxes = model.geom_aabb[self._mesh_geom_ids, None]
        self._mesh_corners = boxes[..., :3] + boxes[..., 3:] * _BOX_CORNERS
        self._is_head_mesh = model.geom_bodyid[self._mesh_geom_ids] == model.body("head_link").id

        self._gl_context = mujoco.GLContext(model.vis.global_.offwidth, model.vis.global_.offheight)
        self._gl_context.make_current()
        if is_software_renderer(get_renderer_name()):
            robot_geom_ids = self._mesh_geom_ids[self._mesh_groups == ROBOT_VISUAL_GROUP]
            for mesh_id in np.unique(model.geom_dataid[robot_geom_ids]):
                decimate_mesh(model, mesh_id, _DECIMATION_CELL_SIZE)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def set_qpos(self, qpos: Floats) -> None:
        """Set the world's generalised positions for the following images."""
        self._data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(self._model, self._data)

    def _cull_meshes(self, camera: Camera, camera_id: int) -> None:
        """Hide each mesh whose bounding box is outside the view. MuJoCo would transform all of its vertices."""
        data = self._data
        geom_ids = self._mesh_geom_ids
        corners = self._mesh_corners @ data.geom_xmat[geom_ids].reshape(-1, 3, 3).transpose(0, 2, 1)
        corners += data.geom_xpos[geom_ids, None] - data.cam_xpos[camera_id]
        x_slope = camera.width / 2 / camera.focal_length
        y_slope = camera.height / 2 / camera.focal_length
        outward_normals = np.array([(1, 0, x_slope), (-1, 0, x_slope), (0, 1, y_slope), (0, -1, y_slope)])
        distances = corners @ (data.cam_xmat[camera_id].reshape(3, 3) @ outward_normals.T)
        is_hidden = (distances > 0).all(axis=1).any(axis=1)
        if camera.link == CAMERA_LINK:
            is_hidden |= self._is_head_mesh  # it encloses the camera
        self._model.geom_group[geom_ids] = np.where(is_hidden, SCENE_HIDDEN_GROUP, self._mesh_groups)

    def _draw_scene(self, camera: Camera, *, is_depth_only: bool) -> Any:
        """Draw the view of `camera`, and return its viewport."""
        view = mujoco.MjvCamera()
        view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        view.fixedcamid = self._model.camera(f"sensor/{camera.name}").id
        self._cull_meshes(camera, view.fixedcamid)
        categories = mujoco.mjtCatBit.mjCAT_STATIC.value | mujoco.mjtCatBit.mjCAT_DYNAMIC.value
        mujoco.mjv_updateScene(self._model, self._data, self._option, None, view, categories, self._scene)
        # Segmentation draws no textures or lights, and makes translucent geoms opaque.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = is_depth_only
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = not is_depth_only
        viewport = mujoco.MjrRect(0, 0, camera.width, camera.height)
        mujoco.mjr_render(viewport, self._scene, self._context)
        return viewport

    def render_color(self, camera: Camera) -> ColorImage:
        """Return the colour image of `camera`."""
        image = np.empty((camera.height, camera.width, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, self._draw_scene(camera, is_depth_only=False), self._context)
        return np.flipud(image).copy()

    def render_depth(self, camera: Camera) -> DepthImage:
        """Return the depth image of `camera`, which is 0 outside the range from `MIN_DEPTH` to `MAX_DEPTH`."""
        z_buffer = np.empty((camera.height, camera.width), np.float32)
        mujoco.mjr_readPixels(None, z_buffer, self._draw_scene(camera, is_depth_only=True), self._context)
        # The buffer is linear in the inverse depth: 1 at the near plane, and 0 at the far plane.
        depth = 1 / (1 / _FAR_PLANE + np.flipud(z_buffer) * (1 / _NEAR_PLANE - 1 / _FAR_PLANE))
        depth *= (depth >= MIN_DEPTH) & (depth <= MAX_DEPTH)
        image: DepthImage = np.rint(depth * 1000).astype(np.uint16)
        return image
