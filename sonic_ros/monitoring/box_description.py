"""A URDF that names no file, so that a viewer on any computer can show it."""

import functools
import xml.etree.ElementTree as ET

import numpy as np

from sonic_ros.arrays import Floats

_STL_HEADER_BYTES = 84
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


@functools.cache
def _compute_bounding_box(mesh_uri: str) -> tuple[Floats, Floats]:
    """Return the centre and the size, in m, of the axis-aligned bounding box of a binary STL file."""
    triangles = np.fromfile(mesh_uri.removeprefix("file://"), _STL_TRIANGLE, offset=_STL_HEADER_BYTES)
    coordinates = [triangles["vertices"][..., axis] for axis in range(3)]
    lower, upper = np.array([(values.min(), values.max()) for values in coordinates]).T
    return (lower + upper) / 2, upper - lower


def _format_vector(vector: Floats) -> str:
    return " ".join(f"{value:.4f}" for value in vector)


def build_box_description(urdf: str) -> str:
    """Return `urdf` with each visual mesh replaced by its bounding box, and without collision geometry.

    Args:
        urdf: The result of `build_robot_description`. Its visual meshes are unscaled and unrotated.
    """
    robot = ET.fromstring(urdf)
    for link in robot.iter("link"):
        for collision in link.findall("collision"):
            link.remove(collision)
        for visual in link.findall("visual/geometry/mesh/../.."):
            (origin,) = visual.iter("origin")
            (mesh,) = visual.iter("mesh")
            centre, size = _compute_bounding_box(mesh.attrib["filename"])
            origin.set("xyz", _format_vector(centre + np.array(origin.attrib["xyz"].split(), float)))
            mesh.tag = "box"
            mesh.attrib = {"size": _format_vector(size)}
    return ET.tostring(robot, encoding="unicode")
