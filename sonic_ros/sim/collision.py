"""The robot's collision geometry in a scene, and its contacts."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from sonic_ros.robot.hands import SIDES
from sonic_ros.sim.config import SCENE_PREFIX
from sonic_ros.sim.scenes.geom_groups import ROBOT_COLLISION_GROUP

# The robot has `contype` 1, and without self-collision bit 0 of its `conaffinity` is clear. So a scene's geom that
# has only `contype` 1 reaches the robot through this bit.
_ROBOT_AFFINITY = 1 << 30
# A box within the hull of the sole's four spheres, in m. It touches an edge between them, but never a plane first.
_SOLE_POSITION = (0.035, 0.0, -0.022)
_SOLE_HALF_SIZE = (0.085, 0.025, 0.01)
_MIN_GROUND_NORMAL_Z = 0.7  # of a contact normal; a steeper surface is an obstacle
# Links on either side of a short link. Their convex hulls overlap within the joint limits, and the parts do not.
_EXCLUDED_PAIRS = (
    ("pelvis_contour_link", "{side}_hip_roll_link"),
    ("{side}_knee_link", "{side}_ankle_roll_link"),
    ("torso_link", "{side}_shoulder_roll_link"),
    ("{side}_elbow_link", "{side}_wrist_pitch_link"),
    ("{side}_wrist_roll_link", "{side}_wrist_yaw_link"),
)
_EXCLUDED_DEX3_PAIRS = (("{side}_hand_palm_link", "{side}_hand_thumb_1_link"),)


class Contact(NamedTuple):
    """A contact between the robot and the scene.

    Attributes:
        link_name: The robot's link.
        scene_name: The scene's geom or, if that has no name, its body.
        depth: Penetration, m.
        is_foot_on_ground: Whether a foot touches a surface that faces up.
        is_mesh: Whether the scene's geom is a mesh.
    """

    link_name: str
    scene_name: str
    depth: float
    is_foot_on_ground: bool
    is_mesh: bool


def add_contact_geoms(robot: mujoco.MjSpec, *, has_hands: bool, has_self_collision: bool) -> None:
    """Give the soles and the rubber hands the collision geometry that the URDF lacks, and set what collides.

    Args:
        robot: The robot without a scene.
        has_hands: Whether it has Dex3 hands, which have their own geometry.
        has_self_collision: Let its links collide with each other.
    """
    mesh_directory = Path(robot.meshes[0].file).parent
    options = {"group": ROBOT_COLLISION_GROUP, "density": 0}
    for side in SIDES:
        robot.body(f"{side}_ankle_roll_link").add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX, pos=_SOLE_POSITION, size=_SOLE_HALF_SIZE, **options
        )
        if not has_hands:
            name = f"{side}_rubber_hand"
            if robot.mesh(name) is None:
                robot.add_mesh(name=name, file=str(mesh_directory / f"{name}.STL"))
            robot.body(name).add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, **options)
        for first_name, second_name in _EXCLUDED_PAIRS + _EXCLUDED_DEX3_PAIRS * has_hands:
            robot.add_exclude(bodyname1=first_name.format(side=side), bodyname2=second_name.format(side=side))
    for geom in robot.geoms:
        if geom.group == ROBOT_COLLISION_GROUP:
            geom.conaffinity = _ROBOT_AFFINITY | has_self_collision


def enable_robot_contacts(scene: mujoco.MjSpec) -> None:
    """Let the robot collide with every geom that one with the default `contype` and `conaffinity` would."""
    for geom in scene.geoms:
        if geom.contype & 1:
            geom.contype |= _ROBOT_AFFINITY


def _get_scene_name(model: mujoco.MjModel, geom_id: int) -> str:
    if geom_id < 0:
        return "a flex"
    geom = model.geom(geom_id)
    name: str = geom.name or (model.body(geom.bodyid[0]).name if geom.bodyid[0] else "")
    return name.removeprefix(SCENE_PREFIX) or f"an unnamed geom at {geom.pos.round(2).tolist()}"


def list_contacts(model: mujoco.MjModel, data: mujoco.MjData) -> list[Contact]:
    """Return the contacts between the robot and the scene that the last physics step found."""
    geom_ids = data.contact.geom
    is_robot = (geom_ids >= 0) & (model.geom_group[geom_ids] == ROBOT_COLLISION_GROUP)
    contacts = []
    for index in np.flatnonzero((is_robot[:, 0] != is_robot[:, 1]) & (data.contact.dist <= 0)):
        robot_side = int(is_robot[index, 1])
        link_name = model.body(model.geom_bodyid[geom_ids[index, robot_side]]).name
        normal_z = data.contact.frame[index, 2] * (1 if robot_side else -1)  # it points to the second geom
        is_foot_on_ground = link_name.endswith("ankle_roll_link") and normal_z > _MIN_GROUND_NORMAL_Z
        scene_geom_id = geom_ids[index, 1 - robot_side]
        is_mesh = scene_geom_id >= 0 and model.geom_type[scene_geom_id] == mujoco.mjtGeom.mjGEOM_MESH
        scene_name = _get_scene_name(model, scene_geom_id)
        contacts.append(Contact(link_name, scene_name, -data.contact.dist[index], is_foot_on_ground, is_mesh))
    return contacts
