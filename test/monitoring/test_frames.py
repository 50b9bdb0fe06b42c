"""The published URDF, and the transforms that are parsed from it."""

import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np
import pytest

from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.monitoring.frames import build_robot_description, parse_joint_tree
from sonic_ros.robot.description import load_urdf
from sonic_ros.robot.rotations import IDENTITY, multiply_quats, rotate_vector


@pytest.mark.parametrize("has_hands", [False, True])
def test_link_poses_match_mujoco(has_hands):
    robot = ET.fromstring(load_urdf(has_hands=has_hands))
    for link in robot.iter("link"):
        link[:] = link.findall("inertial")
    ET.SubElement(ET.SubElement(robot, "mujoco"), "compiler", fusestatic="false")
    model = mujoco.MjModel.from_xml_string(ET.tostring(robot, encoding="unicode"))
    data = mujoco.MjData(model)
    data.qpos[:] = np.random.default_rng(0).uniform(*model.jnt_range.T)
    mujoco.mj_kinematics(model, data)
    joints = parse_joint_tree(build_robot_description(has_hands=has_hands))
    joints_by_child = {joint.child: (name, joint) for name, joint in joints.items()}

    def compute_pose(link):
        if link == "base_link":
            return np.zeros(3), IDENTITY
        name, joint = joints_by_child[link]
        position, quat = compute_pose(joint.parent)
        angle = data.joint(name).qpos[0] if joint.axis else 0.0
        return position + rotate_vector(quat, joint.offset), multiply_quats(
            quat, joint.compute_rotation(angle)
        )

    mounts = {"livox_frame": "mid360_link", "camera_link": "d435_link"}
    assert len(joints_by_child) - len(mounts) == model.nbody - 1 == 39 + 14 * has_hands
    for link in joints_by_child:
        position, quat = compute_pose(link)
        body = data.body(mounts.get(link, link))
        np.testing.assert_allclose(position, body.xpos, atol=1e-9, err_msg=link)
        assert abs(body.xquat @ quat) == pytest.approx(1, abs=1e-9), link


@pytest.mark.parametrize("has_hands", [False, True])
def test_lidar_is_mounted_upside_down(has_hands):
    joint = parse_joint_tree(build_robot_description(has_hands=has_hands))["mid360_joint"]
    assert joint.parent == "torso_link"
    assert joint.offset == [0.0002835, 0.00003, 0.428434]
    np.testing.assert_allclose(
        rotate_vector(joint.rest_orientation, (1, 0, 0)), (0.9987, 0, -0.0511), atol=1e-4
    )
    np.testing.assert_allclose(
        rotate_vector(joint.rest_orientation, (0, 0, 1)), (-0.0511, 0, -0.9987), atol=1e-4
    )


@pytest.mark.parametrize("has_hands", [False, True])
def test_mesh_uris_name_existing_files(has_hands):
    mesh_uris = [
        mesh.get("filename")
        for mesh in ET.fromstring(build_robot_description(has_hands=has_hands)).iter("mesh")
    ]
    assert len(mesh_uris) > 30
    assert all(
        uri.startswith("file:///") and Path(uri.removeprefix("file://")).is_file() for uri in mesh_uris
    )


@pytest.mark.parametrize(
    ("setting", "namespace", "expected_prefix"),
    [
        ("auto", "", ""),
        ("auto", "/", ""),
        ("auto", "/lab/g1/", "lab/g1/"),
        ("", "/g1", ""),
        ("/a", "/g1", "a/"),
    ],
)
def test_frame_prefix_defaults_to_the_namespace(setting, namespace, expected_prefix):
    assert MonitorSettings(frame_prefix=setting).get_frame_prefix(namespace) == expected_prefix
