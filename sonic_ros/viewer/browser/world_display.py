"""The 3D view: the robot in its scene, the reference model, the planned path, the targets and a point cloud."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import viser
from numpy.typing import ArrayLike

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import DEFAULT_POSE, NAMES
from sonic_ros.robot.rotations import compute_heading_quat, rotate_vector
from sonic_ros.viewer.browser.body_tree import BodyTree, to_rgb_bytes
from sonic_ros.viewer.browser.meshes import build_body_meshes
from sonic_ros.viewer.reference_model import MARKER_COLOUR, REFERENCE_COLOUR

_FOLLOW_TIME_CONSTANT = 0.4  # s; filters the gait's sway out of the camera's motion
_MAX_FOLLOW_DISTANCE = 1.0  # m by which the camera may lag
_CAMERA_OFFSET = (-0.8, -2.3, 2.2)  # m from the floor below the robot, in its initial heading
_CAMERA_TARGET = (0.0, 0.0, 0.7)  # m, likewise
_REFERENCE_RGBA = (*REFERENCE_COLOUR[:3], 0.2)  # it overlaps the robot
_PATH_HEIGHT = 0.02  # m above its points
_POINT_COLOR_HEIGHTS = (0.0, 0.6, 1.2, 2.0)  # m
_POINT_COLORS = np.array([(60, 140, 255), (60, 230, 220), (255, 230, 80), (255, 100, 90)])


class WorldDisplay:
    """Draws in the world frame of `model`, whose z axis is up. Call its methods from one thread.

    Args:
        server: The page's server. Use `server.atomic()` around the calls for one frame.
        model: An `MjModel` with visual geoms, whose `qpos` starts with the robot's.

    Attributes:
        model: The same model.
        follows_robot: The camera moves with the robot.
        pelvis_path: The name of the scene node whose children are in the pelvis frame.
    """

    def __init__(self, server: viser.ViserServer, model: Any) -> None:
        self.model = model
        self.follows_robot = True
        self._server = server
        scene = server.scene
        self._qpos_indices = {
            model.joint(index).name: model.jnt_qposadr[index] for index in range(model.njnt)
        }
        # The world moves instead of the cameras, so that following does not interfere with a user's orbiting.
        self._world_node = scene.add_frame("/world", show_axes=False)
        self._follow_time: float | None = None
        self._add_environment()
        pelvis_id = model.body("pelvis").id
        meshes = build_body_meshes(model, pelvis_id)
        robot_meshes = [mesh for mesh in meshes if model.body_rootid[mesh.body_id] == pelvis_id]
        self._bodies = BodyTree(scene, "/world/bodies", model, meshes)
        self._reference = BodyTree(scene, "/world/reference", model, robot_meshes, _REFERENCE_RGBA)
        self._reference.root.visible = False
        self.pelvis_path = self._bodies.get_body_node(pelvis_id).name
        self._path = scene.add_line_segments(
            "/world/path", np.zeros((1, 2, 3)), to_rgb_bytes(REFERENCE_COLOUR), thickness=0.025, visible=False
        )
        self._targets = [
            scene.add_icosphere(
                f"{self.pelvis_path}/target{index}",
                0.03,
                to_rgb_bytes(MARKER_COLOUR),
                subdivisions=2,
                visible=False,
            )
            for index in range(3)
        ]
        self._cloud = scene.add_point_cloud(
            "/world/points",
            np.zeros((1, 3)),
            np.zeros((1, 3), np.uint8),
            point_size=0.009,
            point_shape="circle",
            point_shading="flat",
            visible=False,
        )
        self._aim_camera((1.0, 0.0, 0.0, 0.0))

    def _add_environment(self) -> None:
        scene = self._server.scene
        scene.configure_environment_map(None)
        scene.add_light_hemisphere(
            "/sky", sky_color=(255, 255, 255), ground_color=(90, 95, 110), intensity=2.0, position=(0, 0, 1)
        )
        scene.add_grid(
            "/world/floor",
            width=400,
            height=400,
            cell_color=(92, 100, 116),
            section_color=(112, 122, 140),
            fade_distance=25,
            shadow_opacity=0.4,
            position=(0, 0, -0.005),  # below a scene's own floor
        )

    def _aim_camera(self, pelvis_quat: Sequence[float]) -> None:
        camera = self._server.initial_camera
        camera.position = rotate_vector(compute_heading_quat(pelvis_quat), _CAMERA_OFFSET)
        camera.look_at = _CAMERA_TARGET
        camera.fov = 0.9
        camera.near = 0.1

    def _follow_robot(self, qpos: Floats) -> None:
        now = time.monotonic()
        error = np.array([-qpos[0], -qpos[1], 0.0]) - self._world_node.position
        distance = float(np.linalg.norm(error))
        fraction = 1.0
        if self._follow_time is None:
            self._aim_camera(qpos[3:7].tolist())
        else:
            fraction = min(1.0, (now - self._follow_time) / _FOLLOW_TIME_CONSTANT)
        self._follow_time = now
        if self.follows_robot and distance > 0.01:
            step = max(fraction, 1 - _MAX_FOLLOW_DISTANCE / distance) * error
            self._world_node.position = self._world_node.position + step  # viser would not notice +=

    def build_qpos(
        self,
        position: ArrayLike,
        quat: ArrayLike,
        joint_angles: ArrayLike = DEFAULT_POSE,
        joint_names: Sequence[str] = NAMES,
    ) -> Floats:
        """Return the model's `qpos` for a pose of the robot, with the scene's objects in their initial poses.

        Args:
            position: (3,) m, of the pelvis.
            quat: Of the pelvis, w x y z.
            joint_angles: rad.
            joint_names: The joint of each angle; by default hardware order. Those that the model lacks are skipped.
        """
        qpos: Floats = self.model.qpos0.copy()
        qpos[:3] = position
        qpos[3:7] = quat
        for name, angle in zip(joint_names, np.asarray(joint_angles).tolist(), strict=False):
            if name in self._qpos_indices:
                qpos[self._qpos_indices[name]] = angle
        return qpos

    def show_qpos(self, qpos: Floats) -> None:
        """Show the robot and the scene's objects at the model's generalised positions `qpos`."""
        self._bodies.show_qpos(qpos)
        self._follow_robot(self._bodies.data.qpos)

    def get_body_pose(self, body_name: str) -> tuple[Floats, Floats]:
        """Return a body's (3,) position in m and (3, 3) rotation, as last shown."""
        body = self._bodies.data.body(body_name)
        return body.xpos.copy(), body.xmat.reshape(3, 3).copy()

    def show_reference(self, qpos: Floats | None) -> None:
        """Show the translucent reference model at `qpos`, or hide it."""
        self._reference.root.visible = qpos is not None
        if qpos is not None:
            self._reference.show_qpos(qpos)

    def show_path(self, points: Floats | None) -> None:
        """Show the line through the (N, 3) world `points` in m, or hide it."""
        self._path.visible = points is not None and len(points) > 1
        if points is not None and len(points) > 1:
            self._path.points = np.stack([points[:-1], points[1:]], axis=1) + np.array([0, 0, _PATH_HEIGHT])

    def show_targets(self, positions: Floats | None) -> None:
        """Show markers at up to three (N, 3) `positions` in m in the pelvis frame, or hide them."""
        for index, target in enumerate(self._targets):
            target.visible = positions is not None and index < len(positions)
            if positions is not None and target.visible:
                target.position = positions[index]

    def show_points(self, points: Floats | None) -> None:
        """Show the (N, 3) world `points` in m, coloured by height, or hide them."""
        self._cloud.visible = points is not None and len(points) > 0
        if points is not None and len(points):
            channels = [np.interp(points[:, 2], _POINT_COLOR_HEIGHTS, channel) for channel in _POINT_COLORS.T]
            center = points[0]  # the points are sent as float16, which is coarse far from the node's origin
            self._cloud.position = center
            self._cloud.points = (points - center).astype(np.float16)
            self._cloud.colors = np.column_stack(channels).astype(np.uint8)
