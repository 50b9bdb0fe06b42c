"""Reduces the triangle count of a compiled model's meshes, which determines the cost of software rendering."""

from typing import Any

import numpy as np


def decimate_mesh(model: Any, mesh_id: int, cell_size: float) -> None:
    """Merge the vertices in each cell of a grid, and remove the triangles that collapse.

    The corners keep their normals, so the shading barely changes. Afterwards `model` is valid only for rendering.

    Args:
        model: An `MjModel`, modified in place.
        mesh_id: The mesh.
        cell_size: The edge of a cell, in m.
    """
    vertices = model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]]
    cells = ((vertices - vertices.min(axis=0)) / cell_size).astype(int)
    cell_keys = np.ravel_multi_index(cells.T, cells.max(axis=0) + 1)
    _, cluster_ids, cluster_sizes = np.unique(cell_keys, return_inverse=True, return_counts=True)
    for coordinates in vertices.T:
        coordinates[:] = (np.bincount(cluster_ids, coordinates) / cluster_sizes)[cluster_ids]

    first_face = model.mesh_faceadr[mesh_id]
    corners = cluster_ids[model.mesh_face[first_face:][: model.mesh_facenum[mesh_id]]]
    kept_faces = first_face + np.flatnonzero((corners != np.roll(corners, 1, axis=1)).all(axis=1))
    for face_array in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
        face_array[first_face:][: len(kept_faces)] = face_array[kept_faces]
    model.mesh_facenum[mesh_id] = len(kept_faces)
