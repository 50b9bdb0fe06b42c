"""A user's MJCF scene: what it may contain, and the message for what it may not."""

import math
import os

import mujoco
import numpy as np
import pytest
from evaluation.cli_runner import get_error_message
from PIL import Image

from sonic_ros.errors import InputError
from sonic_ros.robot import joints
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import compute_yaw
from sonic_ros.sim.config import WorldConfig
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.scenes import geom_groups
from sonic_ros.sim.scenes.ground import has_floor
from sonic_ros.sim.scenes.loader import load_scene
from sonic_ros.sim.validation import validate_world

FLOOR = '<geom name="floor" type="plane" size="2 2 0.1"/>'
TETRAHEDRON = "v 0 0 0\nv 0.2 0 0\nv 0 0.2 0\nv 0 0 0.2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
# Its names clash with the robot's, and with those of the default floor.
FULL_SCENE = r"""<?xml version="1.0"?>
<mujoco model="kitchen">
  <!-- Küche: not well-formed -- but MuJoCo reads it -->
  <compiler angle="degree" meshdir="my meshes" texturedir="my meshes"/>
  <option gravity="0 0 -5" cone="elliptic" integrator="implicitfast" timestep="0.001" actuatorgroupdisable="0"/>
  <size njmax="10" nkey="3" nuser_geom="2"/>
  <visual><map znear="0.05"/></visual>
  <default><geom friction="0.3"/><default class="decor"><geom contype="0" conaffinity="0"/></default></default>
  <asset>
    <mesh name="head_link" file="rock.obj"/>
    <texture name="tiles" type="2d" file="image.png"/>
    <material name="tiles" texture="tiles"/>
    <hfield name="hill" file="image.png" size="1 1 0.2 0.1"/>
  </asset>
  <include file="parts\door.xml"/>
  <worldbody>
    <light name="sun" pos="0 0 3"/>
    <camera name="overview" pos="0 0 5"/>
    <site name="imu"/>
    <site name="robot_start" pos="-1 1 0" euler="0 0 90"/>
    <geom name="floor" type="plane" size="2 2 0.1" material="tiles"/>
    <geom name="hill" type="hfield" hfield="hill" pos="5 5 1.5"/>
    <geom name="picture" class="decor" size="0.1" pos="0 3 1" group="1"/>
    <geom name="proxy" size="0.1" pos="0 4 1" group="3"/>
    <body name="pelvis" pos="2 0 0.1"><freejoint name="root"/><geom name="rock" type="mesh" mesh="head_link"/></body>
    <body name="marker" mocap="true" euler="0 0 10"><geom class="decor" size="0.01"/></body>
  </worldbody>
  <actuator><position name="left_knee_joint" joint="hinge" kp="500" kv="50" group="1"/></actuator>
  <keyframe>
    <key qpos="0.5  2 -1 0.1 1 0 0 0" ctrl="0.5" mpos="1 2 3"/>
    <key/>
  </keyframe>
</mujoco>
"""
DOOR = """<mujocoinclude><worldbody><body name="door" pos="3 0 1" euler="0 0 90">
  <joint name="hinge" range="0 90"/><geom type="box" size="0.02 0.4 0.9" density="100"/>
</body></worldbody></mujocoinclude>"""


def write_scene(directory, worldbody, other_elements=""):
    path = directory / "scene.xml"
    path.write_text(f"<mujoco>{other_elements}<worldbody>{worldbody}</worldbody></mujoco>")
    return path


def write_full_scene(directory, encoding="utf-8", filename="scene.xml"):
    (directory / "my meshes").mkdir(parents=True)
    (directory / "my meshes/rock.obj").write_text(TETRAHEDRON)
    Image.fromarray(np.uint8([[0, 0, 0], [255, 255, 255], [0, 0, 0]])).save(directory / "my meshes/image.png")
    (directory / "parts").mkdir()
    (directory / "parts/door.xml").write_text(DOOR, encoding=encoding, newline="\r\n")
    (directory / filename).write_text(FULL_SCENE, encoding=encoding, newline="\r\n")
    return directory / filename


@pytest.fixture(scope="module")
def full_scene(tmp_path_factory):
    return str(write_full_scene(tmp_path_factory.mktemp("scenes") / "my scene"))


@pytest.fixture(scope="module")
def robot(full_scene):
    return SimulatedG1(world=WorldConfig(full_scene))


def test_scene_keeps_its_options_defaults_and_units(robot):
    model = robot.model
    assert model.opt.gravity[2] == -5
    assert model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    assert model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    assert model.opt.timestep == 0.005
    assert model.vis.map.znear == pytest.approx(0.05)
    assert model.joint("scene/hinge").range == pytest.approx((0, math.pi / 2))
    assert model.geom("scene/rock").friction[0] == 0.3
    assert (model.nlight, model.ncam, model.nhfield) == (1, 1, 1)


def test_scene_does_not_change_robot(robot):
    model = robot.model
    flat_model = build_spec().compile()
    assert np.array_equal(model.body_mass[: flat_model.nbody], flat_model.body_mass)
    assert np.array_equal(model.jnt_range[: flat_model.njnt], flat_model.jnt_range)
    assert set(model.geom_friction[model.geom_group == geom_groups.ROBOT_COLLISION_GROUP, 0]) == {1}


def test_geom_groups_follow_visibility_and_collision(robot):
    groups = [robot.model.geom(f"scene/{name}").group[0] for name in ("rock", "picture", "proxy")]
    assert groups == [
        geom_groups.SCENE_GROUP,
        geom_groups.SCENE_VISUAL_GROUP,
        geom_groups.SCENE_COLLISION_GROUP,
    ]


def test_first_keyframe_and_start_site_set_initial_state(robot):
    robot.reset(is_supported=True)
    robot.advance_time(0.5)
    assert robot.position[:2] == pytest.approx((-1, 1), abs=0.02)
    assert compute_yaw(robot.state.quat.tolist()) == pytest.approx(math.pi / 2, abs=0.02)
    assert robot.state.q == pytest.approx(joints.DEFAULT_POSE, abs=0.2)
    assert robot.data.joint("scene/hinge").qpos[0] == pytest.approx(0.5, abs=0.01)
    assert robot.objects.get_state("pelvis").position[:2] == pytest.approx((2, -1), abs=0.05)
    assert robot.objects.get_state("marker").position == (1, 2, 3)


def test_unused_settings_are_reported(full_scene, caplog):
    validate_world(WorldConfig(full_scene))
    assert len(caplog.messages) == 2
    assert "timestep=0.001 is not used" in caplog.text
    assert "the first keyframe is the initial state" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "filename"), [("utf-8-sig", "scene.xml"), ("utf-16", "SCENE.XML"), ("cp1252", "scene.mjcf")]
)
def test_windows_encodings_give_same_scene(tmp_path, full_scene, encoding, filename):
    scene = load_scene(write_full_scene(tmp_path, encoding, filename))
    expected_scene = load_scene(WorldConfig(full_scene).scene_path)
    assert np.array_equal(scene.data.geom_xpos, expected_scene.data.geom_xpos)


def test_files_may_share_base_name(tmp_path):
    for name, size in (("cup", "0.2"), ("bowl", "0.4")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "shape.obj").write_text(TETRAHEDRON.replace("0.2", size))
        write_scene(
            tmp_path / name,
            f'<geom name="{name}" type="mesh" mesh="{name}" pos="2 0 0"/>',
            f'<asset><mesh name="{name}" file="shape.obj"/></asset>',
        )
    path = write_scene(tmp_path, FLOOR, '<include file="cup/scene.xml"/><include file="bowl/scene.xml"/>')
    model = SimulatedG1(world=WorldConfig(str(path))).model
    assert model.geom("scene/bowl").rbound == pytest.approx(2 * model.geom("scene/cup").rbound)


def test_mocap_body_in_frame_keeps_its_pose(tmp_path):
    body = '<frame pos="2 1 0" euler="0 0 90"><body name="marker" mocap="true" pos="1 0 0.5"/></frame>'
    state = SimulatedG1(world=WorldConfig(str(write_scene(tmp_path, body)))).objects.get_state("marker")
    assert state.position == pytest.approx((2, 2, 0.5))
    assert compute_yaw(state.quat) == pytest.approx(math.pi / 2)


def test_total_mass_applies_to_scene_only(tmp_path):
    box = (
        '<body name="box" pos="2 0 1"><freejoint/><geom type="box" size="0.1 0.2 0.3" euler="10 0 0"/></body>'
    )
    path = write_scene(tmp_path, box, '<compiler settotalmass="3"/>')
    model = SimulatedG1(world=WorldConfig(str(path))).model
    assert model.body("scene/box").mass[0] == pytest.approx(3)
    assert model.body("pelvis").subtreemass[0] == pytest.approx(33.3, abs=0.1)


@pytest.mark.parametrize(
    ("geom", "expected"),
    [
        (FLOOR, True),
        ('<geom type="box" size="0.5 0.5 0.1" pos="0 0 -0.1"/>', True),
        ('<geom type="box" size="3 3 0.05"/>', True),
        ('<geom type="box" size="3 3 0.1" pos="0 0 0.1"/>', False),
        ('<geom type="plane" size="1 1 1" pos="-3 0 0" zaxis="1 0 0"/>', False),
        ('<geom type="plane" size="1 1 1" contype="0" conaffinity="0"/>', False),
        ("", False),
    ],
)
def test_floor_detection(tmp_path, geom, expected):
    _, model, data = load_scene(write_scene(tmp_path, geom))
    assert has_floor(model, data) == expected


@pytest.mark.parametrize(
    ("worldbody", "start_pose", "expected_height"),
    [
        ("", (3, 4, 0), 0),
        (FLOOR, (30, 0, 0), 0),
        ('<geom type="plane" size="1 1 1" pos="0 0 2" contype="1" conaffinity="0" rgba="0 0 0 0"/>', (), 2),
        (FLOOR + '<geom type="box" size="2 2 0.2" pos="0 0 0.2"/>', (), 0.4),
        (FLOOR + '<geom type="box" size="1 1 0.1" pos="0 0 2.4"/>', (), 0),
        (FLOOR + '<geom type="box" size="1 1 0.1" pos="0 0 2.4"/>', (0, 0, 2.5, 0), 2.5),
    ],
    ids=["added_floor", "beyond_drawn_plane", "hidden_plane", "platform", "under_ceiling", "upper_storey"],
)
def test_robot_rests_on_ground_at_start_pose(tmp_path, worldbody, start_pose, expected_height):
    robot = SimulatedG1(world=WorldConfig(str(write_scene(tmp_path, worldbody)), start_pose))
    robot.advance_time(0.3)
    assert robot.position[2] == pytest.approx(expected_height + joints.STANDING_HEIGHT, abs=0.03)
    assert robot.list_collisions() == []
    assert not robot.is_on_floor
    robot.advance_time(3)  # no controller balances it
    assert robot.is_on_floor


def test_start_height_follows_height_field(full_scene):
    assert SimulatedG1(world=WorldConfig(full_scene, (5, 5, math.pi / 2))).start_pose.z == pytest.approx(
        1.7, abs=0.01
    )


@pytest.mark.parametrize(
    ("worldbody", "start_pose", "expected_message"),
    [
        ('<geom type="box" size="1 1 0.1" pos="5 0 -0.1"/>', (), "there is no ground beneath the robot"),
        (FLOOR, (0, 0, 3, 0), "no ground within 1 m beneath z=3"),
        (FLOOR + '<geom name="wall" type="box" size="0.5 2 1" pos="0 0 1"/>', (), "intersects wall"),
        (FLOOR + '<geom name="top" type="box" size="1 1 0.02" pos="0 0 0.7"/>', (), "intersects top"),
        (
            FLOOR + '<body name="ball" pos="0 0.12 0.05"><freejoint/><geom size="0.05"/></body>',
            (),
            "intersects ball",
        ),
        (FLOOR + '<geom type="box" size="1 1 0.15" pos="1 0 0.15"/>', (), "varies by 0.30 m"),
    ],
)
def test_unusable_start_pose_is_rejected(tmp_path, worldbody, start_pose, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_world(WorldConfig(str(write_scene(tmp_path, worldbody)), start_pose))


def test_start_pose_error_suggests_usable_pose(tmp_path):
    path = str(write_scene(tmp_path, FLOOR + '<geom type="box" size="1 0.5 0.05" pos="0 0.6 0.7"/>'))
    with pytest.raises(InputError, match=r"\(--start-pose=0,-0\.2,1\.571\)"):
        validate_world(WorldConfig(path, (0, 0, math.pi / 2)))
    validate_world(WorldConfig(path, (0, -0.2, 1.571)))


ARM = (
    "".join(f'<body name="link{index}"><joint name="j{index}"/><geom size="0.1"/>' for index in range(6))
    + "</body>" * 6
)
G1_LINKS = "".join(f'<body><joint name="{name}"/><geom mesh="link"/></body>' for name in joints.NAMES)
ARM_MOTORS = "".join(f'<motor joint="j{index}"/>' for index in range(6))
INVALID_SCENES = {
    "empty": ("", "it contains no XML; expected MJCF"),
    "urdf": ('<robot name="g1"/>', "it contains <robot>; expected MJCF"),
    "truncated": ("<mujoco>\n<worldbody>\n<geom", "MuJoCo cannot load the scene: XML parse error"),
    "attribute": (
        '<mujoco>\n<worldbody><geom sise="1"/></worldbody></mujoco>',
        "'sise'; Element 'geom', line 2",
    ),
    "nan": (
        '<mujoco><worldbody><geom size="1" pos="0 NaN 0"/></worldbody></mujoco>',
        "line 1: pos contains NaN",
    ),
    "mesh": ('<mujoco><asset><mesh file="absent.stl"/></asset></mujoco>', "absent.stl"),
    "include": ('<mujoco><include file="absent.xml"/></mujoco>', "absent.xml does not exist"),
    "cycle": ('<mujoco><include file="scene.xml"/></mujoco>', "includes itself"),
    "pipe": ('<mujoco><asset><mesh file="pipe.stl"/></asset></mujoco>', "this is a pipe or a device"),
    "contact": (
        '<mujoco><option><flag contact="disable"/></option></mujoco>',
        "would apply to the robot too",
    ),
    "arm": (
        f"<mujoco><worldbody>{ARM}</worldbody><actuator>{ARM_MOTORS}</actuator></mujoco>",
        "its own robot (the body 'link0' has 6 actuated joints)",
    ),
    "g1_without_meshes": (
        f'<mujoco><asset><mesh name="link" file="absent.stl"/></asset><worldbody>{G1_LINKS}</worldbody></mujoco>',
        "its own robot (it has the G1's joints",
    ),
    "keyframe": (
        '<mujoco><keyframe><key qpos="0 0 1"/></keyframe></mujoco>',
        "must not have the robot's values",
    ),
    "elements": (
        '<mujoco><worldbody><replicate count="5000"><replicate count="5000"><geom size="1"/></replicate></replicate>'
        "</worldbody></mujoco>",
        "more than 20000 elements",
    ),
    "dofs": (
        '<mujoco><worldbody><replicate count="201" offset="1 0 0"><body><freejoint/><geom size="0.1"/></body>'
        "</replicate></worldbody></mujoco>",
        "1206 degrees of freedom, and the limit is 1200",
    ),
    "unstable": (
        '<mujoco><worldbody><body pos="2 0 1"><joint type="slide" stiffness="1e12" springref="1"/><geom size="0.01"/>'
        "</body></worldbody></mujoco>",
        "cannot be simulated with a step of 0.005 s",
    ),
    "resolution": (
        '<mujoco><asset><hfield nrow="50000" ncol="50000"/></asset></mujoco>',
        "resolution is over",
    ),
    "size": ("<mujoco>" + " " * (5 << 20) + "</mujoco>", "the limit for a scene's XML is 4 MiB"),
}


@pytest.mark.parametrize("case", INVALID_SCENES)
def test_invalid_scene_gets_one_message(tmp_path, case):
    text, expected_message = INVALID_SCENES[case]
    path = tmp_path / "scene.xml"
    path.write_text(text)
    os.mkfifo(tmp_path / "pipe.stl")
    message = get_error_message("eval", "--model", "starter", "--scene", path)
    assert str(tmp_path) in message
    assert expected_message in message


@pytest.mark.parametrize("command", ["eval", "sim"])
def test_command_rejects_scene_with_g1_and_invalid_arguments(tmp_path, command):
    path = tmp_path / "with_robot.xml"
    path.write_text(build_spec(has_body_collisions=False).to_xml())
    assert "contains its own robot (it has the G1's joints" in get_error_message(command, "--scene", path)
    assert "expected flat, room, table, terrain, or the path" in get_error_message(
        command, "--scene", "kitchen"
    )
    assert "expected x,y,yaw or x,y,z,yaw" in get_error_message(command, "--start-pose", "1,nan,0")
    assert "intersects west_wall" in get_error_message(command, "--scene", "room", "--start-pose=-1.4,0,1.57")
