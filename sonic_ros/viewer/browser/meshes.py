"""Converts the visible geoms of a MuJoCo model to triangle meshes that a browser can draw quickly."""

from collections import defaultdict
from typing import Any, NamedTuple

import fast_simplification
import mujoco
import numpy as np
import trimesh
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.robot.rotations import quat_to_matrix
from sonic_ros.sim.scenes.geom_groups import ROBOT_VISUAL_GROUP, VISIBLE_SCENE_GROUPS

_GeomType = mujoco.mjtGeom
_VISIBLE_GROUPS = (ROBOT_VISUAL_GROUP, *VISIBLE_SCENE_GROUPS)
_ROBOT_FACE_FRACTION = 0.25  # the G1's CAD meshes have 290,000 faces
_MIN_FACE_COUNT = 600  # of a simplified mesh
_MAX_FACE_COUNT = 100_000  # of one of the scene's meshes or height fields
_WALL_HEIGHT = 1.9  # m; a fixed geom that reaches higher could hide the robot
_WALL_OPACITY = 0.1
_FLOOR_BRIGHTNESS = 0.5  # for contrast with the robot and the lidar's points


class BodyMesh(NamedTuple):
    """The geoms of one body that have the same colour.

    Attributes:
        body_id: The body's index in the model.
        rgba: Colour and opacity, from 0 to 1.
        vertices: (N, 3) m, in the body's frame.
        faces: (M, 3) indices into `vertices`.
    """

    body_id: int
    rgba: tuple[float, ...]
    vertices: Floats
    faces: NDArray[np.integer[Any]]


def _triangulate_height_field(model: Any, field_id: int) -> trimesh.Trimesh:
    row_count = model.hfield_nrow[field_id]
    column_count = model.hfield_ncol[field_id]
    half_x, half_y, max_height, _ = model.hfield_size[field_id]
    heights = model.hfield_data[model.hfield_adr[field_id] :][: row_count * column_count]
    x, y = np.meshgrid(np.linspace(-half_x, half_x, column_count), np.linspace(-half_y, half_y, row_count))
    corners = np.arange(len(heights)).reshape(row_count, column_count)[:-1, :-1].reshape(-1, 1)
    cell_offsets = np.array([0, 1, column_count + 1, 0, column_count + 1, column_count])
    vertices = np.column_stack([x.ravel(), y.ravel(), max_height * heights])
    return trimesh.Trimesh(vertices, (corners + cell_offsets).reshape(-1, 3), process=False)


def _triangulate_geom(model: Any, geom_id: int) -> Any:
    """Return a `Trimesh` in the geom's frame, or None for an infinite plane."""
    geom_type = _GeomType(model.geom_type[geom_id])
    size = model.geom_size[geom_id]
    data_id = model.geom_dataid[geom_id]
    if geom_type == _GeomType.mjGEOM_PLANE and size[0] and size[1]:
        corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]) * size
        return trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], process=False)
    if geom_type == _GeomType.mjGEOM_BOX:
        return trimesh.creation.box(2 * size)
    if geom_type in (_GeomType.mjGEOM_SPHERE, _GeomType.mjGEOM_ELLIPSOID):
        sphere = trimesh.creation.icosphere(subdivisions=2)
        sphere.vertices = sphere.vertices * (size[0] if geom_type == _GeomType.mjGEOM_SPHERE else size)
        return sphere
    if geom_type == _GeomType.mjGEOM_CYLINDER:
        return trimesh.creation.cylinder(radius=size[0], height=2 * size[1])
    if geom_type == _GeomType.mjGEOM_CAPSULE:
        return trimesh.creation.capsule(radius=size[0], height=2 * size[1], count=[12, 12])
    if geom_type == _GeomType.mjGEOM_HFIELD:
        return _triangulate_height_field(model, data_id)
    if geom_type in (_GeomType.mjGEOM_MESH, _GeomType.mjGEOM_SDF):
        vertices = model.mesh_vert[model.mesh_vertadr[data_id] :][: model.mesh_vertnum[data_id]]
        faces = model.mesh_face[model.mesh_faceadr[data_id] :][: model.mesh_facenum[data_id]]
        return trimesh.Trimesh(vertices, faces, process=False)
    return None


def _get_rgba(model: Any, geom_id: int) -> Floats:
    """Return the geom's colour. A texture contributes its mean."""
    material_id = model.geom_matid[geom_id]
    if material_id < 0:
        return np.array(model.geom_rgba[geom_id], float)
    rgba = np.array(model.mat_rgba[material_id], float)
    texture_id = model.mat_texid[material_id, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture_id >= 0:
        pixel_count = model.tex_width[texture_id] * model.tex_height[texture_id]
        channel_count = model.tex_nchannel[texture_id]
        pixels = model.tex_data[model.tex_adr[texture_id] :][: pixel_count * channel_count]
        rgba[:3] *= pixels.reshape(-1, channel_count).mean(axis=0)[:3] / 255
    return rgba


def _simplify_mesh(mesh: trimesh.Trimesh, max_face_count: int) -> tuple[Floats, NDArray[np.int64]]:
    if len(mesh.faces) <= max_face_count:
        return mesh.vertices, mesh.faces
    vertices, faces = fast_simplification.simplify(
        mesh.vertices, mesh.faces, target_count=max_face_count, agg=5
    )
    return vertices, faces


def build_body_meshes(model: Any, robot_root_id: int) -> list[BodyMesh]:
    """Return the meshes of an `MjModel`, except its infinite planes. Walls and ceilings become translucent.

    Args:
        model: The robot and its scene, with visual geoms.
        robot_root_id: The body whose subtree is the robot.
    """
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    parts: dict[tuple[int, tuple[float, ...]], list[tuple[Floats, NDArray[np.int64]]]] = defaultdict(list)
    for geom_id in np.flatnonzero(np.isin(model.geom_group, _VISIBLE_GROUPS)).tolist():
        mesh = _triangulate_geom(model, geom_id)
        rgba = _get_rgba(model, geom_id)
        if mesh is None or rgba[3] == 0:
            continue
        body_id = int(model.geom_bodyid[geom_id])
        max_face_count = _MAX_FACE_COUNT
        if model.body_rootid[body_id] == robot_root_id:
            max_face_count = max(_MIN_FACE_COUNT, int(_ROBOT_FACE_FRACTION * len(mesh.faces)))
        vertices, faces = _simplify_mesh(mesh, max_face_count)
        max_height = data.geom_xpos[geom_id, 2] + (vertices @ data.geom_xmat[geom_id, 6:]).max()
        if model.geom_type[geom_id] == _GeomType.mjGEOM_PLANE:
            rgba[:3] *= _FLOOR_BRIGHTNESS
        is_box = model.geom_type[geom_id] == _GeomType.mjGEOM_BOX
        if is_box and model.body_weldid[body_id] == 0 and max_height > _WALL_HEIGHT:
            rgba[3] = min(rgba[3], _WALL_OPACITY)
        vertices = vertices @ quat_to_matrix(model.geom_quat[geom_id].tolist()).T + model.geom_pos[geom_id]
        parts[body_id, tuple(rgba.tolist())].append((vertices, faces))
    return [
        BodyMesh(body_id, color, *trimesh.util.append_faces(*zip(*body_parts, strict=True)))
        for (body_id, color), body_parts in parts.items()
    ]
