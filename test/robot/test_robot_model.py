"""The joint table, the posture classification and the simulated robot, against MuJoCo."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonic_ros.robot import joints
from sonic_ros.robot.posture import compute_leg_heights, is_low_posture
from sonic_ros.robot.serialization import LowCmd, LowState
from sonic_ros.robot.state import DAMPING, MotorCommand
from sonic_ros.sim.bridge import MODE_MACHINE, Bridge
from sonic_ros.sim.robot import SimulatedG1

ELBOW_INDEX = 18
EXPECTED_PD_TORQUE = 1.0 + 20 * 0.1 + 2 * 0.5  # N m, of `encode_pd_command` in the default pose


@pytest.fixture(scope="module")
def shared_robot():
    return SimulatedG1(timestep=0.002)


@pytest.fixture
def robot(shared_robot):
    shared_robot.reset()
    return shared_robot


def test_joint_table_matches_urdf(robot):
    assert tuple(robot.model.joint(index).name for index in range(1, 30)) == joints.NAMES
    np.testing.assert_allclose(
        robot.model.jnt_range[1:].T, [joints.LOWER_LIMITS, joints.UPPER_LIMITS], atol=1e-5
    )
    assert robot.model.nq == joints.QPOS_SIZE
    assert robot.model.body_mass.sum() == pytest.approx(33.341, abs=1e-3)


@pytest.mark.parametrize(
    ("hip_pitch", "knee_angle", "pelvis_pitch", "is_low"),
    [
        (-0.3, 0.67, 0, False),
        (-1.5, 1.9, 0.4, True),
        (0, 1.57, 0, True),
        (0, 0, 1.5, True),
        (-1.2, 0.2, 1.1, False),
    ],
)
def test_posture_matches_mujoco_kinematics(robot, hip_pitch, knee_angle, pelvis_pitch, is_low):
    robot.state.q[[0, 6]] = hip_pitch
    robot.state.q[[3, 9]] = knee_angle
    robot.state.quat[:] = (np.cos(pelvis_pitch / 2), 0, np.sin(pelvis_pitch / 2), 0)
    mujoco.mj_kinematics(robot.model, robot.data)
    hip_height = robot.data.body("left_hip_pitch_link").xpos[2]
    ankle_height = robot.data.body("left_ankle_pitch_link").xpos[2]
    leg_height = compute_leg_heights(robot.state.q, robot.state.quat)[0]
    assert leg_height == pytest.approx(hip_height - ankle_height, abs=0.01)
    assert is_low_posture(robot.state.q, robot.state.quat) == is_low


@pytest.fixture
def supported_robot(robot):
    robot.reset(heading=1.0, is_supported=True)
    robot.advance_time(2.0)
    return robot


def test_imu_reports_gravity_and_euler_angles_at_rest(supported_robot):
    lowstate = LowState()
    assert lowstate.deserialize(Bridge(supported_robot).emit_states()[0])
    np.testing.assert_allclose(lowstate.get_state_view().accel, (0, 0, 9.81), atol=0.3)
    expected_rpy = Rotation.from_quat(supported_robot.state.quat, scalar_first=True).as_euler("xyz")
    np.testing.assert_allclose(lowstate.rpy, expected_rpy, atol=1e-5)


def test_accelerometer_reads_zero_in_free_fall(supported_robot):
    supported_robot.release_harness()
    supported_robot.position[2] = 5
    supported_robot.advance_time(0.5)
    np.testing.assert_allclose(supported_robot.state.accel, 0, atol=0.3)


def encode_pd_command():
    lowcmd = LowCmd()
    lowcmd.motors["dq"] = 0.5
    lowcmd.motors["tau"] = 1.0
    command = MotorCommand(joints.DEFAULT_POSE + 0.1, np.full(29, 20.0), np.full(29, 2.0))
    return lowcmd.encode_command(command, MODE_MACHINE)


def compute_elbow_torque(robot):
    mujoco.mj_forward(robot.model, robot.data)
    return robot.state.tau[ELBOW_INDEX]


def test_torque_follows_commanded_pd_law(robot):
    Bridge(robot).receive_command(encode_pd_command())
    assert compute_elbow_torque(robot) == pytest.approx(EXPECTED_PD_TORQUE, abs=1e-4)


@pytest.mark.parametrize(
    ("mode_machine", "crc_error_mask"),
    [(MODE_MACHINE, 1), (MODE_MACHINE + 1, 0)],
    ids=["crc", "mode_machine"],
)
def test_invalid_command_is_ignored(robot, mode_machine, crc_error_mask):
    bridge = Bridge(robot)
    bridge.receive_command(encode_pd_command())
    serialized = LowCmd().encode_command(DAMPING, mode_machine)
    bridge.receive_command(serialized[:-1] + bytes([serialized[-1] ^ crc_error_mask]))
    assert compute_elbow_torque(robot) == pytest.approx(EXPECTED_PD_TORQUE, abs=1e-4)
    assert (bridge.accepted_count, bridge.rejected_count) == (1, 1)


def test_delay_fault_delays_states_in_order(robot):
    bridge = Bridge(robot)
    bridge.inject_fault("delay", value=0.01)
    lowstate = LowState()
    delays_ms = []
    for _ in range(10):
        robot.advance_time(0.002)
        for serialized in bridge.emit_states():
            assert lowstate.deserialize(serialized)
            delays_ms.append(round(robot.data.time * 1000) - int(lowstate.tick))
    assert delays_ms == [10] * 5
