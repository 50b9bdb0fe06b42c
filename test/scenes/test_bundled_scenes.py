"""The bundled scenes, with the starter policy in closed loop."""

import functools
import itertools
import math

import mujoco
import numpy as np
import pytest

from sonic_ros.errors import CommandRejectedError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.pipeline.controller import Controller
from sonic_ros.reference.overlay import POINT_TARGET_SOURCES
from sonic_ros.robot import joints
from sonic_ros.robot.description import CAMERA_LINK
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import IDENTITY
from sonic_ros.robot.state import MotorCommand
from sonic_ros.sim.config import BUNDLED_SCENES, WorldConfig
from sonic_ros.sim.objects import ObjectState
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.scenes.geom_groups import ROBOT_VISUAL_GROUP
from sonic_ros.sim.validation import validate_world
from sonic_ros.viewer.reference_model import ReferenceModel

TABLE_OBJECTS = ("cube", "bottle", "carton")
TABLE_HEIGHT = 0.7  # m
CAMERA_HALF_ANGLES = np.radians([55, 42.5]) / 2  # of the colour image at 640 x 480


def create_episode(robot):
    return Episode(Controller.load("starter", backend="onnxruntime", lockstep=True), robot)


@pytest.fixture(scope="module")
def table_robot():
    return SimulatedG1(world=WorldConfig("table"), timestep=0.002)


@pytest.fixture(scope="module")
def self_colliding_robot():
    return SimulatedG1(world=WorldConfig(has_self_collision=True))


def list_self_contacts(robot):
    body_ids = robot.model.geom_bodyid[robot.data.contact.geom]
    return [{robot.model.body(body_id).name for body_id in pair} for pair in body_ids if pair.all()]


@pytest.mark.parametrize("scene", BUNDLED_SCENES)
def test_scene_is_valid_with_dex3_and_self_collision(scene, caplog):
    validate_world(WorldConfig(scene, (0, 0, 0), has_self_collision=True, has_hands=True))
    assert caplog.messages == []


def test_flat_world_has_physics_of_training_model():
    robot = SimulatedG1()
    model = build_spec().compile()
    data = mujoco.MjData(model)
    data.qpos[:] = robot.data.qpos
    data.ctrl[:] = robot.data.ctrl
    model.actuator_gainprm[:] = robot.model.actuator_gainprm  # rounded to float32
    model.actuator_biasprm[:] = robot.model.actuator_biasprm
    mujoco.mj_step(model, data, 600)
    robot.advance_time(3)
    assert robot.is_on_floor
    assert np.array_equal(robot.data.qpos, data.qpos)


def test_table_objects_rest_in_view_of_head_camera(table_robot):
    table_robot.reset(is_supported=True)
    initial_positions = [table_robot.objects.get_state(name).position for name in TABLE_OBJECTS]
    table_robot.advance_time(1)
    positions = np.array([table_robot.objects.get_state(name).position for name in TABLE_OBJECTS])
    np.testing.assert_allclose(positions, initial_positions, atol=0.002)
    camera = table_robot.data.body(CAMERA_LINK)
    offsets = (positions - camera.xpos) @ camera.xmat.reshape(3, 3)
    assert (np.abs(np.arctan2(offsets[:, 1:], offsets[:, :1])) < CAMERA_HALF_ANGLES).all()


def test_hand_pushes_object_off_table(table_robot):
    episode = create_episode(table_robot)
    touched_pairs = set()

    def move_right_hand(start, end):
        for position in np.linspace(start, end, 60):
            episode.controller.commands.command_point_target(
                POINT_TARGET_SOURCES[1], position, np.array(IDENTITY)
            )
            episode.step()
            touched_pairs.update(table_robot.list_collisions())

    waypoints = [
        (0.2, -0.2, 0.1),
        (0.25, -0.06, 0.2),
        (0.42, -0.06, 0.2),
        (0.42, -0.08, 0.06),
        (0.42, -0.35, 0.04),
    ]
    for start, end in itertools.pairwise(waypoints):
        move_right_hand(start, end)
    episode.run(1)
    assert episode.compute_result().fault == ""
    assert ("right_rubber_hand", "carton") in touched_pairs
    assert table_robot.objects.get_state("carton").position[2] < 0.1
    assert table_robot.objects.get_state("bottle").position[2] > TABLE_HEIGHT


def test_objects_can_be_moved_and_reset(table_robot):
    objects = table_robot.objects
    table_robot.reset()
    initial_state = objects.get_state("cube")
    objects.set_state("cube", ObjectState((2, 1, 3), (2, 2, 0, 0), (1, 0, 0), (0, 0, 1)))
    table_robot.advance_time(0.1)
    table_robot.reset(should_reset_objects=False)
    state = objects.get_state("cube")
    assert state.position == pytest.approx((2.1, 1, 3 - 9.81 * 0.1**2 / 2), abs=0.002)
    assert state.angular_velocity == pytest.approx((0, 0, 1))
    with pytest.raises(CommandRejectedError, match="table cannot be moved"):
        objects.set_state("table", state)
    with pytest.raises(CommandRejectedError, match="expected finite values"):
        objects.set_state("cube", ObjectState((math.nan, 0, 0)))
    table_robot.reset()
    assert objects.get_state("cube") == initial_state


def test_harness_follows_moved_robot(table_robot):
    table_robot.reset(is_supported=True)
    table_robot.set_root_state(ObjectState((-2, 1, 1)))
    table_robot.advance_time(0.5)
    assert table_robot.get_root_state().position == pytest.approx((-2, 1, 1), abs=0.05)


def test_walking_into_furniture_is_listed_as_collision():
    robot = SimulatedG1(world=WorldConfig("room", (1, 0, 0)))
    episode = create_episode(robot)
    obstacles = set()

    def walk():
        episode.controller.walk(0.5)
        obstacles.update(name for _, name in robot.list_collisions())

    episode.run(2.5, walk)
    assert obstacles == {"armchair"}


def test_walking_has_no_self_contact(self_colliding_robot):
    episode = create_episode(self_colliding_robot)

    def walk(*velocity):
        episode.controller.walk(*velocity)
        assert list_self_contacts(self_colliding_robot) == []

    for velocity in ((1, 0, 0), (0, 0.4, 0), (0.4, 0, 0.8)):
        episode.run(2, functools.partial(walk, *velocity))
    assert episode.compute_result().fault == ""


def test_self_collision_stops_arm_at_torso(self_colliding_robot):
    joint_index = joints.NAMES.index("left_shoulder_roll_joint")
    targets = joints.DEFAULT_POSE.copy()
    targets[joint_index] = -1
    angles = []
    for robot in (SimulatedG1(), self_colliding_robot):
        robot.reset(is_supported=True)
        robot.apply_command(MotorCommand(targets, joints.KP, joints.KD))
        robot.advance_time(1)
        angles.append(robot.state.q[joint_index])
    assert angles[0] < -0.7 < -0.3 < angles[1]
    assert any("torso_link" in pair for pair in list_self_contacts(self_colliding_robot))


def test_reference_model_omits_scene():
    model = SimulatedG1(world=WorldConfig("table"), has_visuals=True).model
    scene = mujoco.MjvScene(model, 1000)
    ReferenceModel(model).add_to_scene(scene, model.qpos0[: joints.QPOS_SIZE])
    assert {model.geom_group[geom.objid] for geom in scene.geoms[: scene.ngeom]} == {ROBOT_VISUAL_GROUP}
