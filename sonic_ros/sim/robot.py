"""The simulated G1: PD motors, an IMU, and a harness that supports it until it is released."""

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import hands as dex3
from sonic_ros.robot import joints
from sonic_ros.robot.rotations import compute_yaw, conjugate_quat, multiply_quats, rotate_vector, yaw_to_quat
from sonic_ros.robot.state import MotorCommand, RobotState
from sonic_ros.sim.collision import list_contacts
from sonic_ros.sim.config import DEFAULT_TIMESTEP, FLAT_SCENE, FLAT_WORLD, WorldConfig
from sonic_ros.sim.objects import ObjectState, SceneObjects, read_body_state, write_body_state
from sonic_ros.sim.scenes.ground import find_ground_height
from sonic_ros.sim.scenes.start_pose import StartPose, find_start_pose
from sonic_ros.sim.world import INTEGRATOR_NUMERIC, build_world_spec

# The harness is a spring and a damper on the pelvis.
_HARNESS_LIFT = 0.01  # m above the standing height
_HARNESS_LINEAR_STIFFNESS = 10000.0  # N/m
_HARNESS_LINEAR_DAMPING = 700.0  # N s/m
_HARNESS_ANGULAR_STIFFNESS = 500.0  # N m/rad
_HARNESS_ANGULAR_DAMPING = 10.0  # N m s/rad
_ON_FLOOR_HEIGHT = 0.25  # m above the ground; a lower pelvis lies on the floor
BODY_ACTUATORS = slice(0, joints.NUM_JOINTS)
_EXPLICIT_INTEGRATORS = (int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4))
_IMPLICIT_INTEGRATOR = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
_DIVERGENCE_WARNINGS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")
]


def _get_hand_actuators(side_index: int) -> slice:
    start = joints.NUM_JOINTS + side_index * dex3.MOTORS_PER_HAND
    return slice(start, start + dex3.MOTORS_PER_HAND)


class SimulatedG1:
    """A G1 in a scene in MuJoCo. Joints are in hardware order, and quaternions are w, x, y, z.

    Args:
        world: The scene, the start pose and the robot's variant.
        timestep: Physics step, s.
        has_visuals: Load the visual meshes.
        model: That of another robot with the same arguments, to share. It holds the gains of the last command.

    Attributes:
        model: The `MjModel`.
        data: The `MjData`.
        world: The argument.
        start_pose: Where `reset` puts the robot.
        objects: The scene's bodies.
        position: (3,) view of the pelvis position in the world frame, m.
        scene_qpos: View of the scene's part of `qpos`.
        state: The exact state, current after every step. Its arrays are views of `data`, except that the joint
            arrays are copies if the robot has hands, whose joints lie between the body's.
        is_supported: Whether the harness is attached.
        torso_quat: View of the torso IMU's orientation.
        torso_gyro: View of its angular velocity, rad/s.
        torso_accel: View of its accelerometer reading, m/s².
    """

    def __init__(
        self,
        *,
        world: WorldConfig = FLAT_WORLD,
        timestep: float = DEFAULT_TIMESTEP,
        has_visuals: bool = False,
        model: mujoco.MjModel | None = None,
    ) -> None:
        has_hands = world.has_hands
        if model is None:
            model = build_world_spec(world, timestep=timestep, has_visuals=has_visuals).compile()
        self.world = world
        self.model = model
        self.data = mujoco.MjData(self.model)
        self.objects = SceneObjects(self.model, self.data)
        self.has_hands = has_hands
        self.is_supported = False
        # The index of each actuator's joint among the hinge joints: the body's 29, then the fingers.
        joint_count = joints.NUM_JOINTS + has_hands * len(dex3.NAMES)
        self._joint_indices = self.model.actuator_trnid[:joint_count, 0] - 1
        self._body_joint_indices = self._joint_indices[BODY_ACTUATORS] if has_hands else BODY_ACTUATORS
        self._min_stable_bias = -2 / (timestep * self.model.dof_invweight0[6:][self._body_joint_indices])
        self._pelvis_id = self.model.body("pelvis").id
        self._foot_ids = [self.model.body(f"{side}_ankle_roll_link").id for side in dex3.SIDES]
        self._integrator = int(self.model.numeric(INTEGRATOR_NUMERIC).data[0])
        self._reset_data()
        mujoco.mj_kinematics(self.model, self.data)
        self.start_pose = (
            find_start_pose(self.model, self.data, world) if world.has_placement else StartPose()
        )
        self.torso_quat = self.data.sensor("torso_imu_quat").data
        self.torso_gyro = self.data.sensor("torso_imu_gyro").data
        self.torso_accel = self.data.sensor("torso_imu_accel").data
        self.position = self.data.qpos[:3]
        self.scene_qpos = self.data.qpos[7 + joint_count :]
        self._scene_qvel = self.data.qvel[6 + joint_count :]
        self.state = RobotState(
            q=self.data.qpos[7:][self._body_joint_indices],
            dq=self.data.qvel[6:][self._body_joint_indices],
            quat=self.data.qpos[3:7],
            gyro=self.data.qvel[3:6],
            accel=self.data.sensor("imu_accel").data,
            tau=self.data.qfrc_actuator[6:][self._body_joint_indices],
        )
        self.reset()

    def _reset_data(self) -> None:
        sim_time = self.data.time
        if self.model.nkey:
            mujoco.mj_resetDataKeyframe(self.model, self.data, 0)
        else:
            mujoco.mj_resetData(self.model, self.data)
        self.data.time = sim_time

    def reset(
        self,
        *,
        heading: float | None = None,
        pose: Floats = joints.DEFAULT_POSE,
        is_supported: bool = False,
        should_reset_objects: bool = True,
    ) -> None:
        """Stand at `start_pose` and hold `pose` with SONIC's gains. The simulated time is not reset.

        Args:
            heading: Yaw, rad; by default that of `start_pose`.
            pose: (29,) joint angles, rad.
            is_supported: Attach the harness.
            should_reset_objects: Also return the scene to its initial state.
        """
        data = self.data
        scene_qpos = self.scene_qpos.copy()
        scene_qvel = self._scene_qvel.copy()
        self._reset_data()
        if not should_reset_objects:
            self.scene_qpos[:] = scene_qpos
            self._scene_qvel[:] = scene_qvel
        x, y, ground_height, start_heading = self.start_pose
        height = ground_height + joints.STANDING_HEIGHT
        self.is_supported = is_supported
        self._harness_position = np.array([x, y, height + _HARNESS_LIFT])
        self._harness_heading = start_heading if heading is None else heading
        data.qpos[:7] = (x, y, height, *yaw_to_quat(self._harness_heading))
        data.qpos[7:][self._body_joint_indices] = pose
        self.apply_command(
            MotorCommand(*(values.astype(np.float32) for values in (pose, joints.KP, joints.KD)))
        )
        mujoco.mj_forward(self.model, data)
        self._copy_joint_state()

    def get_root_state(self) -> ObjectState:
        """Return the pose and velocity of the pelvis."""
        return read_body_state(self.model, self.data, self._pelvis_id)

    def set_root_state(self, state: ObjectState) -> None:
        """Move the pelvis, and the harness with it. The errors are those of `write_body_state`."""
        write_body_state(self.model, self.data, self._pelvis_id, state)
        self._harness_position = self.position.copy()
        self._harness_heading = compute_yaw(self.state.quat.tolist())

    def _copy_joint_state(self) -> None:
        if self.has_hands and self.state.tau is not None:
            self.state.q[:] = self.data.qpos[7:][self._body_joint_indices]
            self.state.dq[:] = self.data.qvel[6:][self._body_joint_indices]
            self.state.tau[:] = self.data.qfrc_actuator[6:][self._body_joint_indices]

    def get_hand_state(self, side_index: int) -> tuple[Floats, Floats]:
        """Return the finger angles (rad) and velocities (rad/s) of the left hand (0) or the right hand (1)."""
        joint_indices = self._joint_indices[_get_hand_actuators(side_index)]
        return self.data.qpos[7 + joint_indices], self.data.qvel[6 + joint_indices]

    def apply_hand_command(self, side_index: int, command_rows: Floats) -> None:
        """Apply the result of `hands.decode_command` to the left hand (0) or the right hand (1)."""
        _, q, dq, tau, kp, kd = command_rows.astype(np.float32)
        self.apply_command(MotorCommand(q, kp, kd), dq, tau, _get_hand_actuators(side_index))

    def apply_command(
        self,
        command: MotorCommand,
        dq: Floats | None = None,
        tau: Floats | None = None,
        actuators: slice = BODY_ACTUATORS,
    ) -> None:
        """Apply torque = tau + kp (q - measured q) + kd (dq - measured dq) until the next command.

        Args:
            command: Target angles and gains.
            dq: Target velocities, rad/s. Used only together with `tau`.
            tau: Feed-forward torques, N m. Used only together with `dq`.
            actuators: The commanded actuators; by default the body's 29.
        """
        self.data.ctrl[actuators] = command.q
        self.model.actuator_gainprm[actuators, 0] = command.kp
        self.model.actuator_biasprm[actuators, 1] = -command.kp
        self.model.actuator_biasprm[actuators, 2] = -command.kd
        if dq is not None and tau is not None:
            self.model.actuator_biasprm[actuators, 0] = tau + command.kd * dq
        # With Euler integration a joint oscillates if its damping is high for its inertia; a real motor does not.
        is_euler_unstable = (self.model.actuator_biasprm[BODY_ACTUATORS, 2] < self._min_stable_bias).any()
        needs_implicit = is_euler_unstable and self._integrator in _EXPLICIT_INTEGRATORS
        self.model.opt.integrator = _IMPLICIT_INTEGRATOR if needs_implicit else self._integrator

    def release_harness(self) -> None:
        """Detach the harness."""
        self.is_supported = False
        self.data.xfrc_applied[self._pelvis_id] = 0

    def apply_push(self, vx: float, vy: float) -> None:
        """Add `vx` (forward) and `vy` (left), in m/s in the heading frame, to the whole robot's velocity."""
        heading_quat = yaw_to_quat(compute_yaw(self.state.quat.tolist()))
        self.data.qvel[:3] += rotate_vector(heading_quat, (vx, vy, 0.0))

    def _apply_harness_wrench(self) -> None:
        quat = self.state.quat.tolist()
        qvel = self.data.qvel
        wrench = self.data.xfrc_applied[self._pelvis_id]
        position_error = self._harness_position - self.position
        error_w, *error_axis = multiply_quats(yaw_to_quat(self._harness_heading), conjugate_quat(quat))
        wrench[:3] = _HARNESS_LINEAR_STIFFNESS * position_error - _HARNESS_LINEAR_DAMPING * qvel[:3]
        wrench[3:] = np.copysign(2 * _HARNESS_ANGULAR_STIFFNESS, error_w) * np.array(error_axis)
        wrench[3:] -= _HARNESS_ANGULAR_DAMPING * np.array(rotate_vector(quat, qvel[3:6].tolist()))

    def advance_time(self, seconds: float) -> None:
        """Simulate `seconds`, rounded to a whole number of physics steps."""
        step_count = round(seconds / self.model.opt.timestep)
        if self.is_supported:
            for _ in range(step_count):
                self._apply_harness_wrench()
                mujoco.mj_step(self.model, self.data)
        else:
            mujoco.mj_step(self.model, self.data, step_count)
        self._copy_joint_state()

    @property
    def has_diverged(self) -> bool:
        """Whether the physics has diverged since `reset`. MuJoCo has then reset the state and the time."""
        return bool(self.data.warning.number[_DIVERGENCE_WARNINGS].any())

    @property
    def is_on_floor(self) -> bool:
        """Whether the pelvis lies on the ground."""
        ground_height = self._find_ground_height(self.position)
        return ground_height is not None and bool(self.position[2] - ground_height < _ON_FLOOR_HEIGHT)

    def _find_ground_height(self, point: Floats) -> float | None:
        return 0.0 if self.world.scene == FLAT_SCENE else find_ground_height(self.model, self.data, point)

    def find_support_height(self) -> float | None:
        """Return the world z, in m, of the lowest ground beneath the pelvis and the ankles; None if there is none.

        A seat beneath the pelvis, or a step beneath one foot, therefore does not raise it.
        """
        if self.world.scene == FLAT_SCENE:
            return 0.0
        heights = map(self._find_ground_height, (self.position, *self.data.xpos[self._foot_ids]))
        return min((height for height in heights if height is not None), default=None)

    def list_collisions(self) -> list[tuple[str, str]]:
        """Return the robot's contacts with the scene in the last physics step, except its feet on the ground.

        Returns:
            Sorted pairs of a link's name and the name of a scene's geom or, if that has none, of its body.
        """
        contacts = list_contacts(self.model, self.data)
        return sorted({(item.link_name, item.scene_name) for item in contacts if not item.is_foot_on_ground})

    def compute_velocity(self) -> tuple[float, float, float]:
        """Return vx and vy in the heading frame, in m/s, and the yaw rate in rad/s."""
        quat = self.state.quat.tolist()
        vx, vy, _ = rotate_vector(yaw_to_quat(-compute_yaw(quat)), self.data.qvel[:3].tolist())
        return vx, vy, rotate_vector(quat, self.state.gyro.tolist())[2]
