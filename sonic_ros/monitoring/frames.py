"""The TF tree: the published URDF, and the transform across each of its joints."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from typing import NamedTuple

from sonic_ros.robot.description import CAMERA_LINK, LIDAR_LINK, load_urdf
from sonic_ros.robot.rotations import Quat, multiply_quats, yaw_to_quat

ODOM_FRAME = "odom"
BASE_FRAME = "base_link"
FOOTPRINT_FRAME = "base_footprint"
LIDAR_FRAME = "livox_frame"  # of the Livox driver's messages
CAMERA_FRAME = "camera_link"  # the root of the frames that the RealSense driver publishes
REFERENCE_FRAME_PREFIX = "target/"  # of each link of the reference model
REFERENCE_TOPIC_NAMESPACE = "sonic/target"
REFERENCE_COLOR = (0.2, 0.9, 0.5, 1.0)  # RGBA


def _add_fixed_joint(robot: ET.Element, name: str, parent: str, child: str) -> None:
    joint = ET.SubElement(robot, "joint", name=name, type="fixed")
    ET.SubElement(joint, "parent", link=parent)
    ET.SubElement(joint, "child", link=child)


def build_robot_description(*, has_hands: bool, is_reference: bool = False) -> str:
    """Return the URDF with `base_link` at the pelvis as its root, and mesh URIs that rviz can open.

    The robot's URDF, unlike the reference's, also has the frames of the lidar's and the camera's drivers.

    Args:
        has_hands: Include the Dex3 finger joints.
        is_reference: Set every material to `REFERENCE_COLOR`.
    """
    robot = ET.fromstring(load_urdf(has_hands=has_hands, scheme="file://"))
    ET.SubElement(robot, "link", name=BASE_FRAME)
    _add_fixed_joint(robot, "pelvis_joint", BASE_FRAME, "pelvis")
    if is_reference:
        for color in robot.iter("color"):
            color.set("rgba", " ".join(map(str, REFERENCE_COLOR)))
    else:
        for link, frame in ((LIDAR_LINK, LIDAR_FRAME), (CAMERA_LINK, CAMERA_FRAME)):
            ET.SubElement(robot, "link", name=frame)
            _add_fixed_joint(robot, f"{frame}_joint", link, frame)
    return ET.tostring(robot, encoding="unicode")


def _axis_angle_to_quat(axis: Sequence[float], angle: float) -> Quat:
    sine = math.sin(angle / 2)
    return (math.cos(angle / 2), axis[0] * sine, axis[1] * sine, axis[2] * sine)


class TreeJoint(NamedTuple):
    """A fixed or revolute URDF joint.

    Attributes:
        parent: The name of the parent link.
        child: The name of the child link.
        offset: The child's origin in the parent's frame, in m.
        rest_orientation: The child's orientation (w, x, y, z) in the parent's frame at angle 0.
        axis: The rotation axis in the child's frame; None if the joint is fixed.
    """

    parent: str
    child: str
    offset: list[float]
    rest_orientation: Quat
    axis: list[float] | None

    def compute_rotation(self, angle: float) -> Quat:
        """Return the child's orientation (w, x, y, z) in the parent's frame at `angle`, in rad."""
        if not self.axis:
            return self.rest_orientation
        return multiply_quats(self.rest_orientation, _axis_angle_to_quat(self.axis, angle))


def _parse_joint(joint: ET.Element) -> TreeJoint:
    attributes_by_tag = {element.tag: element.attrib for element in joint}

    def parse_vector(tag: str, attribute: str) -> list[float]:
        return list(map(float, attributes_by_tag.get(tag, {}).get(attribute, "0 0 0").split()))

    roll, pitch, yaw = parse_vector("origin", "rpy")
    tilt_quat = multiply_quats(_axis_angle_to_quat((0, 1, 0), pitch), _axis_angle_to_quat((1, 0, 0), roll))
    return TreeJoint(
        parent=attributes_by_tag["parent"]["link"],
        child=attributes_by_tag["child"]["link"],
        offset=parse_vector("origin", "xyz"),
        rest_orientation=multiply_quats(yaw_to_quat(yaw), tilt_quat),
        axis=None if joint.get("type") == "fixed" else parse_vector("axis", "xyz"),
    )


def parse_joint_tree(urdf: str) -> dict[str, TreeJoint]:
    """Return the joints of `urdf` by name. Supports only fixed and revolute joints, as the G1 has no others."""
    return {joint.attrib["name"]: _parse_joint(joint) for joint in ET.fromstring(urdf).findall("joint")}
