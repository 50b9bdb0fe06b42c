"""A batch of G1s with randomised parameters, stepped together by `mujoco.rollout`."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import rollout

from sonic_ros.arrays import Floats, Indices
from sonic_ros.robot import joints
from sonic_ros.robot.mujoco_model import build_spec
from training import policy

# The wrists barely affect the body's motion, so they are welded. The other joints stay in hardware order.
SIMULATED_JOINTS = np.concatenate([np.arange(policy.NUM_CONTROLLED), policy.UPPER_ARM_INDICES])
_SIMULATED_QPOS_SIZE = 7 + len(SIMULATED_JOINTS)
_MAX_VARIANT_COUNT = 32
_FOOT_LINKS = ("left_ankle_roll_link", "right_ankle_roll_link")


class BatchState(NamedTuple):
    """One row for each robot, in SI units. Vectors are in the world frame, except `gyro`.

    Attributes:
        position: The pelvis position.
        quat: The pelvis orientation, as w, x, y, z.
        q: The angles of `SIMULATED_JOINTS`.
        velocity: The pelvis's linear velocity.
        gyro: The angular velocity, in the pelvis frame.
        dq: The velocities of `SIMULATED_JOINTS`.
        ankle_positions: (2, 3): left, then right.
        ankle_velocities: (2, 3).
        foot_force: (2,): the normal contact force.
    """

    position: Floats
    quat: Floats
    q: Floats
    velocity: Floats
    gyro: Floats
    dq: Floats
    ankle_positions: Floats
    ankle_velocities: Floats
    foot_force: Floats


def _build_nominal_model(substep_count: int) -> mujoco.MjModel:
    spec = build_spec(timestep=joints.CONTROL_PERIOD / substep_count, has_body_collisions=False)
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    for index, name in enumerate(joints.NAMES):
        if index not in SIMULATED_JOINTS:
            spec.delete(spec.actuator(name))
            spec.delete(spec.joint(name))
    for link in _FOOT_LINKS:
        spec.body(link).add_site(name=link, type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.15, 0.05, 0.08))
    sensor_types = (
        mujoco.mjtSensor.mjSENS_FRAMEPOS,
        mujoco.mjtSensor.mjSENS_FRAMELINVEL,
        mujoco.mjtSensor.mjSENS_TOUCH,
    )
    for sensor_type in sensor_types:
        for link in _FOOT_LINKS:
            spec.add_sensor(type=sensor_type, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=link)
    spec.compiler.fusestatic = True
    spec.option.iterations = 5
    spec.option.ls_iterations = 6
    spec.option.tolerance = 1e-4
    if spec.option.timestep > 0.006:  # the motors' damping is unstable with a long explicit step
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    return spec.compile()


def _randomise_model(nominal_model: mujoco.MjModel, rng: np.random.Generator) -> mujoco.MjModel:
    model = copy.copy(nominal_model)
    model.geom_friction[:, 0] = rng.uniform(0.6, 1.3)
    torso_id = model.jnt_bodyid[model.joint("waist_pitch_joint").id]
    model.body_mass[torso_id] += rng.uniform(-1.0, 2.5)
    model.body_ipos[torso_id] += rng.uniform(-0.025, 0.025, 3)
    for side in ("left", "right"):
        forearm_id = model.jnt_bodyid[model.joint(f"{side}_elbow_joint").id]
        model.body_mass[forearm_id] += rng.uniform(0, 0.5)
    stiffness_scale = rng.uniform(0.92, 1.08, model.nu)
    model.actuator_gainprm[:, 0] *= stiffness_scale
    model.actuator_biasprm[:, 1] *= stiffness_scale
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


class Physics:
    """Simulates `robot_count` robots, with `substep_count` physics steps in each tick.

    Attributes:
        torque_limit: That of each of `SIMULATED_JOINTS`, N m.
        state: Views of the simulation state, so writing to them moves the robots.
    """

    def __init__(self, robot_count: int, substep_count: int, rng: np.random.Generator) -> None:
        nominal_model = _build_nominal_model(substep_count)
        variant_count = min(_MAX_VARIANT_COUNT, robot_count)
        variants = [_randomise_model(nominal_model, rng) for _ in range(variant_count)]
        self._models = [variants[i * variant_count // robot_count] for i in range(robot_count)]
        self._data = [mujoco.MjData(nominal_model)]
        self._rollout = rollout.Rollout(nthread=0)  # runs on the calling thread, without the GIL
        state_size = mujoco.mj_stateSize(nominal_model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
        self._state_vectors = np.zeros((robot_count, state_size))
        self._sensor_data = np.zeros((robot_count, nominal_model.nsensordata))
        self._state_trace = np.zeros((robot_count, substep_count, state_size))
        self._sensor_trace = np.zeros((robot_count, substep_count, nominal_model.nsensordata))
        self.torque_limit: Floats = nominal_model.jnt_actfrcrange[1:, 1]
        qpos = self._state_vectors[:, 1 : 1 + _SIMULATED_QPOS_SIZE]
        qvel = self._state_vectors[:, 1 + _SIMULATED_QPOS_SIZE : 2 * _SIMULATED_QPOS_SIZE]
        self.state = BatchState(
            position=qpos[:, :3],
            quat=qpos[:, 3:7],
            q=qpos[:, 7:],
            velocity=qvel[:, :3],
            gyro=qvel[:, 3:6],
            dq=qvel[:, 6:],
            ankle_positions=self._sensor_data[:, :6].reshape(-1, 2, 3),
            ankle_velocities=self._sensor_data[:, 6:12].reshape(-1, 2, 3),
            foot_force=self._sensor_data[:, 12:],
        )

    def clear_state(self, robot_indices: Indices) -> None:
        """Zero the state and sensor data of these robots."""
        self._state_vectors[robot_indices] = 0
        self._sensor_data[robot_indices] = 0

    def step(self, targets: Floats) -> None:
        """Advance one tick with `targets`, of shape (robots, substeps, simulated joints), in rad."""
        self._rollout.rollout(
            self._models,
            self._data,
            self._state_vectors,
            targets,
            skip_checks=True,
            nstep=targets.shape[1],
            state=self._state_trace,
            sensordata=self._sensor_trace,
        )
        self._state_vectors[:] = self._state_trace[:, -1]
        self._sensor_data[:] = self._sensor_trace[:, -1]
