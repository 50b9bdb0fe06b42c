"""The trajectory of an episode, one row per tick, and the metrics derived from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.derive import SONIC_BODY_IDS
from sonic_ros.motion.reference import Reference
from sonic_ros.robot.joints import CONTROL_RATE, NUM_JOINTS, QPOS_SIZE, TO_HARDWARE
from sonic_ros.robot.kinematics import compute_body_poses
from sonic_ros.robot.rotations import multiply_quat_arrays, quats_to_matrices
from sonic_ros.robot.state import MotorCommand
from sonic_ros.sim.robot import SimulatedG1

SETTLE_TIME = 5.0  # s before velocity is measured
_MISSING_JOINT_POS = np.full(NUM_JOINTS, np.nan)
_MISSING_POSITION = np.zeros(3)
# Of a recorded row: qpos; the reference's position, quaternion and joints; alignment; is_playing; velocity; the
# ground's height; torque. The scene's qpos follows.
_FIELD_SIZES = (QPOS_SIZE, 3, 4, NUM_JOINTS, 4, 1, 3, 1, NUM_JOINTS)


@dataclass(frozen=True)
class Trace:
    """The state at the start of each of T ticks. Joints are in hardware order.

    Attributes:
        qpos: (T, 36) pelvis position, pelvis quaternion (w x y z) and joint angles.
        reference_qpos: (T, 36) likewise, aligned with the robot's initial pose, and raised by the height of
            the ground beneath the robot. The joint angles are NaN if the reference has none.
        is_playing: (T,) 1 while a reference with joint angles was playing, otherwise 0.
        velocity: (T, 3) vx and vy in the heading frame in m/s, and wz in rad/s.
        effort: (T, 29) initial torque of each command, as a fraction of the motor's limit.
        scene_qpos: (T, N) the positions of the scene's joints.
    """

    qpos: Floats
    reference_qpos: Floats
    is_playing: Floats
    velocity: Floats
    effort: Floats
    scene_qpos: Floats

    @property
    def time(self) -> Floats:
        """The (T,) time of each tick, s."""
        return np.arange(len(self.qpos)) / CONTROL_RATE

    @property
    def joint_errors(self) -> Floats:
        """The (played frames, 29) measured minus reference angles, rad."""
        return (self.qpos[:, 7:] - self.reference_qpos[:, 7:])[self.is_playing > 0]

    @property
    def settled_velocity(self) -> Floats:
        """The rows of `velocity` after `SETTLE_TIME`."""
        return self.velocity[round(SETTLE_TIME * CONTROL_RATE) :]

    @cached_property
    def body_positions(self) -> Floats:
        """The (2, played frames, 14, 3) world positions of SONIC's bodies, of the robot and the reference, m."""
        played_rows = self.is_playing > 0
        qpos = np.concatenate([self.qpos[played_rows], self.reference_qpos[played_rows]])
        positions, _ = compute_body_poses(qpos, SONIC_BODY_IDS)
        return positions.reshape(2, len(qpos) // 2, len(SONIC_BODY_IDS), 3)

    def compute_mpjpe(self) -> tuple[float, float]:
        """Return the mean position error of SONIC's 14 bodies in m: relative to the pelvis, and in the world."""
        positions, reference_positions = self.body_positions
        world_errors = positions - reference_positions
        local_errors = world_errors - world_errors[:, :1]
        return (
            float(np.linalg.norm(local_errors, axis=2).mean()),
            float(np.linalg.norm(world_errors, axis=2).mean()),
        )


class TraceRecorder:
    """Records one flat row per tick, and defers all other work to `build_trace`."""

    def __init__(self, robot: SimulatedG1, reference: Reference) -> None:
        self._robot = robot
        self._reference = reference
        self._rows: list[Floats] = []
        self._reference_frame: tuple[Floats, ...] = ()
        self._is_playing = False

    def record_reference(self) -> None:
        """Store the current reference frame. Call before `Controller.step`, which advances the cursor."""
        motion = self._reference.motion
        cursor = self._reference.cursor
        self._reference_frame = (
            _MISSING_POSITION if motion.body_pos is None else motion.body_pos[cursor, 0],
            motion.body_quat[cursor, 0],
            _MISSING_JOINT_POS if motion.joint_pos is None else motion.joint_pos[cursor],
        )
        self._is_playing = self._reference.is_playing and motion.joint_pos is not None

    def record_tick(self, command: MotorCommand, ground_height: float) -> None:
        """Append the tick's row. Call after `Controller.step`.

        Args:
            command: The command that the robot receives.
            ground_height: World z of the ground beneath the robot, m.
        """
        robot = self._robot
        torque = command.kp * (command.q - robot.state.q) - command.kd * robot.state.dq
        scalars = (*self._reference.alignment, self._is_playing, *robot.compute_velocity(), ground_height)
        fields = (
            robot.data.qpos[:7],
            robot.state.q,
            *self._reference_frame,
            scalars,
            torque,
            robot.scene_qpos,
        )
        self._rows.append(np.concatenate(fields))

    def build_trace(self) -> Trace:
        """Return the trace of the ticks recorded so far."""
        rows = np.array(self._rows).reshape(-1, sum(_FIELD_SIZES) + len(self._robot.scene_qpos))
        (
            qpos,
            position,
            quat,
            joint_pos,
            alignment,
            is_playing,
            velocity,
            ground_height,
            torque,
            scene_qpos,
        ) = np.split(rows, np.cumsum(_FIELD_SIZES), axis=1)
        position[:, :2] -= position[:1, :2].copy()  # so that a change of alignment rotates about the start
        position = np.einsum("tij,tj->ti", quats_to_matrices(alignment), position)
        position[:, :2] += qpos[:1, :2]
        position[:, 2:] += ground_height
        quat = multiply_quat_arrays(alignment, quat / np.linalg.norm(quat, axis=1, keepdims=True))
        model = self._robot.model
        torque_limits = model.jnt_actfrcrange[model.actuator_trnid[:NUM_JOINTS, 0], 1]
        reference_qpos = np.hstack([position, quat, joint_pos[:, TO_HARDWARE]])
        return Trace(
            qpos, reference_qpos, is_playing[:, 0], velocity, np.abs(torque) / torque_limits, scene_qpos
        )
