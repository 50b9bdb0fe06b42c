"""The G1's URDF, from the `example-robot-data` package, and the mounts of its lidar and camera."""

import math
import xml.etree.ElementTree as ET
from importlib import metadata
from pathlib import Path

from sonic_ros.errors import InputError

LIDAR_LINK = "mid360_link"  # the Livox Mid-360's optical centre; its z axis points down
LIDAR_IMU_OFFSET = (0.011, 0.02329, -0.04412)  # m, in the lidar's frame, whose axes the IMU shares
CAMERA_LINK = "d435_link"  # the RealSense D435i's depth imager; x is its optical axis

# In `torso_link`, as in Unitree's unitree_ros. The package has an older pose, in which the lidar is upright.
_LIDAR_POSITION = (0.0002835, 0.00003, 0.428434)  # m
_LIDAR_RPY = (math.pi, 0.0511207, 0.0)  # rad


def _correct_lidar_mount(urdf: str) -> str:
    robot = ET.fromstring(urdf)
    (origin,) = robot.findall("joint[@name='mid360_joint']/origin")
    origin.set("xyz", " ".join(map(str, _LIDAR_POSITION)))
    origin.set("rpy", " ".join(map(str, _LIDAR_RPY)))
    return ET.tostring(robot, encoding="unicode")


def load_urdf(*, has_hands: bool = False, scheme: str = "") -> str:
    """Return the text of the URDF, with absolute mesh paths and the lidar mounted upside down, as on the robot.

    Args:
        has_hands: Load the variant with two Dex3 hands.
        scheme: Prefix of each mesh path; rviz requires "file://".

    Raises:
        InputError: `example-robot-data` is not installed.
    """
    try:
        package = metadata.distribution("example-robot-data")
    except metadata.PackageNotFoundError:
        raise InputError("The G1's model is not installed. Run `pip install example-robot-data`.") from None
    share_directory = Path(str(package.locate_file("cmeel.prefix/share/example-robot-data")))
    filename = "g1_29dof_with_hand_rev_1_0.urdf" if has_hands else "g1_29dof_rev_1_0.urdf"
    urdf = (share_directory / "robots/g1_description/urdf" / filename).read_text(encoding="utf-8")
    return _correct_lidar_mount(urdf).replace("package://example-robot-data", f"{scheme}{share_directory}")
