"""The observation terms of exports. Each is clipped, then scaled, then stacked, oldest first."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sonic_ros.arrays import Floats, Indices, Tensor
from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.motion.reference import Reference
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.config import ObservationConfig
from sonic_ros.policy.exports.metadata import NumericField
from sonic_ros.policy.extensions import list_extension_names, load_extension_family
from sonic_ros.policy.observation_writer import ObservationWriter
from sonic_ros.policy.terms import MAX_WINDOW_FRAMES
from sonic_ros.robot.joints import CONTROL_PERIOD, NUM_JOINTS, TO_HARDWARE
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.mujoco_model import IMU_OFFSET
from sonic_ros.robot.odometry import Odometry
from sonic_ros.robot.rotations import (
    Quat,
    compute_gravity,
    conjugate_quat,
    multiply_quats,
    quat_to_matrix,
    rotate_vector,
)
from sonic_ros.robot.state import RobotState

DEFAULT_GAIT_PERIOD = 0.6  # s; no export records it, and deploy.yaml overrides it
_MIN_GAIT_COMMAND_NORM = 0.1  # of the velocity command; below it, the gait phase is zero
_MIN_FOOT_PHASE_COMMAND = 0.01  # m/s and rad/s; below it, holosoma's feet are both in the stance phase
# angular_velocity @ this = angular_velocity x IMU_OFFSET
_IMU_LEVER_ARM_MATRIX = np.cross(np.eye(3), IMU_OFFSET)


class TermSource(NamedTuple):
    """The computation of a term's raw value.

    Attributes:
        size: Number of values in one frame.
        read: Returns the current frame.
        needs: Names of the `Motion` arrays that `read` requires.
        uses_odometry: The term needs a state estimate.
        reads_velocity: The term is the velocity command, or a part of it.
    """

    size: int
    read: Callable[["ExportObservationWriter"], ArrayLike]
    needs: tuple[str, ...] = ()
    uses_odometry: bool = False
    reads_velocity: bool = False


TERM_SOURCES = {
    "base_ang_vel": TermSource(3, lambda writer: writer.context.state.gyro),
    "projected_gravity": TermSource(3, lambda writer: compute_gravity(writer.context.base_quat)),
    "joint_pos": TermSource(
        NUM_JOINTS,
        lambda writer: writer.context.state.q[writer.spec.motor_indices] - writer.spec.default_pose,
    ),
    "joint_vel": TermSource(NUM_JOINTS, lambda writer: writer.context.state.dq[writer.spec.motor_indices]),
    "actions": TermSource(NUM_JOINTS, lambda writer: writer.last_action),
    "velocity_commands": TermSource(3, lambda writer: writer.velocity, reads_velocity=True),
    "phase": TermSource(2, lambda writer: writer.compute_gait_phase()),
    "base_lin_vel": TermSource(3, lambda writer: writer.compute_imu_velocity(), uses_odometry=True),
    "motion_command": TermSource(
        2 * NUM_JOINTS, lambda writer: writer.compute_motion_command(), ("joint_pos", "joint_vel")
    ),
    "motion_anchor_ori_b": TermSource(6, lambda writer: writer.compute_anchor_orientation(), ("joint_pos",)),
    "motion_anchor_pos_b": TermSource(
        3, lambda writer: writer.compute_anchor_position(), ("joint_pos", "body_pos"), uses_odometry=True
    ),
    # holosoma's
    "command_lin_vel": TermSource(2, lambda writer: writer.velocity[:2], reads_velocity=True),
    "command_ang_vel": TermSource(1, lambda writer: writer.velocity[2:], reads_velocity=True),
    "sin_phase": TermSource(2, lambda writer: np.sin(writer.compute_foot_phases())),
    "cos_phase": TermSource(2, lambda writer: np.cos(writer.compute_foot_phases())),
    "pelvis_lin_vel": TermSource(3, lambda writer: writer.get_pelvis_velocity(), uses_odometry=True),
}


class ExportTerm(NamedTuple):
    """One term with a policy's options.

    Attributes:
        scale: One factor, or one for each value. None if all are 1.
        clip_range: Lower and upper limit. None if both are infinite.
        frame_count: Length of the term's history.
    """

    name: str
    source: TermSource
    scale: Floats | None
    clip_range: Floats | None
    frame_count: int


def _find_term_source(name: str) -> TermSource:
    if name in TERM_SOURCES:
        return TERM_SOURCES[name]
    family = load_extension_family(name)
    if family:
        return TermSource(
            math.prod(family.shape), lambda writer: np.ravel(family.read(writer.context, 1, 1)), family.needs
        )
    if name == "height_scan":
        raise InputError(
            "height_scan needs a terrain sensor, which is not supported. Use a policy for flat ground."
        )
    known_names = [*TERM_SOURCES, *list_extension_names()]
    raise InputError(f"the observation {name} is unknown. {format_suggestion(name, known_names)}")


def create_export_term(name: str, options: dict[str, NumericField], term_list_source: str) -> ExportTerm:
    """Create a built-in or user-registered term.

    Args:
        name: Name of the term.
        options: Any of `scale`, `clip`, `history_length` and `flatten`.
        term_list_source: The file that lists the term, for messages.

    Raises:
        InputError: The term is unknown, or an option is invalid.
    """
    try:
        source = _find_term_source(name)
    except InputError as error:
        raise InputError(f"{term_list_source}: {error}") from None
    scale = options["scale"].require_size(source.size, 1) if "scale" in options else np.ones(1)
    clip_range: Floats = np.array([-np.inf, np.inf])
    if "clip" in options:
        clip_range = options["clip"].require_size(2, allow_infinite=True)
    frame_count = options["history_length"].require_size(1)[0] if "history_length" in options else 1
    if frame_count not in range(MAX_WINDOW_FRAMES + 1):
        raise InputError(
            f"{options['history_length'].source} is {frame_count:g}. Set it to 0 to {MAX_WINDOW_FRAMES} frames."
        )
    if frame_count > 1 and "flatten" in options and not options["flatten"].require_size(1)[0]:
        raise InputError(
            f"{options['flatten'].source} is disabled. Use a policy whose history is stacked term by term."
        )
    if clip_range[0] > clip_range[1]:
        raise InputError(f"{options['clip'].source} is {clip_range.tolist()}. Put the lower limit first.")
    return ExportTerm(
        name,
        source,
        scale=None if (scale == 1).all() else scale,
        clip_range=None if np.isinf(clip_range).all() else clip_range,
        frame_count=int(frame_count) or 1,
    )


@dataclass(frozen=True)
class ExportObservationSpec:
    """Everything that is needed to compute an export's observation.

    Attributes:
        terms: In the order of the network's input.
        motor_indices: The hardware index of each of the policy's joints.
        default_pose: (29,) rad in the policy's joint order.
        anchor_link: The link whose pose a tracking policy compares with the reference's.
        gait_period: s.
        fills_history_with_zeros: A term's history is initially zero, instead of its first value.
    """

    terms: tuple[ExportTerm, ...]
    motor_indices: Indices
    default_pose: Floats
    anchor_link: str
    gait_period: float
    fills_history_with_zeros: bool


class ExportObservationWriter(ObservationWriter):
    """Computes an export's observation on each tick.

    Args:
        spec: How each term is computed.
        config: The layout of the same terms, which is what the rest of the controller reads.
        reference: The tracked motion.
        input_buffer: The network's flat input.
    """

    def __init__(
        self,
        spec: ExportObservationSpec,
        config: ObservationConfig,
        reference: Reference,
        input_buffer: Tensor,
    ) -> None:
        super().__init__(ObservationConfig(config.path, ()), reference, input_buffer[:0], input_buffer)
        self.spec: ExportObservationSpec = spec
        self.last_action: Tensor = np.zeros(NUM_JOINTS, np.float32)
        end_offsets = np.cumsum([term.size for term in config.decoder_terms])
        self._term_buffers = [
            (term, term_buffer.reshape(term.frame_count, -1))
            for term, term_buffer in zip(spec.terms, np.split(input_buffer, end_offsets[:-1]), strict=True)
        ]
        self._clip_joint_indices = TO_HARDWARE[spec.motor_indices]
        self._kinematics = Kinematics()
        self._uses_odometry = any(term.source.uses_odometry for term in spec.terms)
        self.reset()

    def reset(self) -> None:
        """Reset the term histories, the gait phase and the odometry, when the policy restarts."""
        super().reset()
        self._tick_count = 0
        self._walking_tick_count = 0  # since the velocity command was last zero
        self._odometry = Odometry()
        self._motion_origin = np.zeros(3)  # of the motion's world frame
        self._motion_origin_key: object = None  # the motion and alignment for which the origin was computed

    def write_observation(self, state: RobotState, last_action: Tensor, encoder_mode: int | None) -> None:
        """Fill the network's input. See `ObservationWriter.write_observation`."""
        super().write_observation(state, last_action, encoder_mode)
        self.last_action = last_action
        if self._uses_odometry:
            self._odometry.update(state, CONTROL_PERIOD)
        for term, term_buffer in self._term_buffers:
            values = term.source.read(self)
            if term.clip_range is not None:
                values = np.clip(values, term.clip_range[0], term.clip_range[1])
            if term.scale is not None:
                values = term.scale * np.asarray(values)
            if term.frame_count > 1 and self._tick_count:
                term_buffer[:-1] = term_buffer[1:]
            elif term.frame_count > 1:
                term_buffer[:-1] = 0 if self.spec.fills_history_with_zeros else values
            term_buffer[-1] = values
        self._tick_count += 1
        self._walking_tick_count = self._walking_tick_count + 1 if self._is_walking else 0

    @property
    def velocity(self) -> Velocity:
        """The velocity command; zero if there is none."""
        return self.context.velocity or Velocity()

    @property
    def _is_walking(self) -> bool:
        vx, vy, wz = self.velocity
        return max(math.hypot(vx, vy), abs(wz)) >= _MIN_FOOT_PHASE_COMMAND

    def compute_foot_phases(self) -> tuple[float, float]:
        """Return holosoma's phase of the left and the right foot, rad. Each walk starts at (0, pi)."""
        if not self._is_walking:
            return (math.pi, math.pi)
        angle = math.tau * self._walking_tick_count * CONTROL_PERIOD / self.spec.gait_period
        return (angle, angle + math.pi)

    def get_pelvis_velocity(self) -> ArrayLike:
        """Return the odometry's linear velocity of the pelvis: (3,) m/s in the pelvis frame."""
        return self._odometry.estimate.linear_velocity

    def compute_gait_phase(self) -> ArrayLike:
        """Return the sine and cosine of the gait phase, or zeros while the velocity command is near zero."""
        if math.hypot(*self.velocity) < _MIN_GAIT_COMMAND_NORM:
            return (0.0, 0.0)
        angle = math.tau * self._tick_count * CONTROL_PERIOD / self.spec.gait_period
        return (math.sin(angle), math.cos(angle))

    def compute_imu_velocity(self) -> ArrayLike:
        """Return the odometry's linear velocity at the IMU: (3,) m/s in the pelvis frame."""
        estimate = self._odometry.estimate
        return estimate.linear_velocity + estimate.angular_velocity @ _IMU_LEVER_ARM_MATRIX

    def compute_motion_command(self) -> ArrayLike:
        """Return the reference's joint angles and then its joint velocities: (58,) in the policy's joint order."""
        reference = self.context.reference
        joint_pos = reference.joint_pos(1, 1)[0, self._clip_joint_indices]
        joint_vel = reference.joint_vel(1, 1)[0, self._clip_joint_indices]
        return np.concatenate([joint_pos, joint_vel])

    def compute_anchor_orientation(self) -> ArrayLike:
        """Return the x and y axes of the reference's anchor link in the robot's: (3, 2), flattened."""
        _, robot_quat = self._compute_robot_anchor_pose()
        _, reference_quat = self._compute_reference_anchor_pose()
        return quat_to_matrix(multiply_quats(conjugate_quat(robot_quat), reference_quat))[:, :2].ravel()

    def compute_anchor_position(self) -> ArrayLike:
        """Return the position of the reference's anchor link in the frame of the robot's: (3,) m.

        A motion starts at the robot's horizontal position, and moves with the robot while it is paused.
        """
        reference = self.context.reference
        estimate = self._odometry.estimate
        assert reference.motion.body_pos is not None
        odom_to_imu = multiply_quats(self.context.base_quat, conjugate_quat(estimate.quat))
        robot_pelvis = np.array(rotate_vector(odom_to_imu, estimate.position.tolist()))
        motion_pelvis = np.array(
            rotate_vector(reference.alignment, reference.motion.body_pos[reference.cursor, 0].tolist())
        )
        origin_key = (reference.motion, reference.alignment)
        if not reference.is_playing or reference.cursor == 0 or origin_key != self._motion_origin_key:
            self._motion_origin[:2] = (robot_pelvis - motion_pelvis)[:2]
            self._motion_origin_key = origin_key
        robot_anchor, robot_quat = self._compute_robot_anchor_pose()
        reference_anchor, _ = self._compute_reference_anchor_pose()
        offset = self._motion_origin + motion_pelvis + reference_anchor - robot_pelvis - robot_anchor
        return rotate_vector(conjugate_quat(robot_quat), offset.tolist())

    def _compute_robot_anchor_pose(self) -> tuple[Floats, list[float]]:
        return self._compute_anchor_pose(self.context.base_quat, self.context.state.q)

    def _compute_reference_anchor_pose(self) -> tuple[Floats, list[float]]:
        reference = self.context.reference
        return self._compute_anchor_pose(
            reference.compute_root_quat(), reference.joint_pos(1, 1)[0, TO_HARDWARE]
        )

    def _compute_anchor_pose(self, root_quat: Quat, q: Floats) -> tuple[Floats, list[float]]:
        """Return the anchor link's offset from the pelvis and its orientation, in the IMU's world frame."""
        self._kinematics.set_pose(root_quat, q)
        position, quat = self._kinematics.get_link_pose(self.spec.anchor_link)
        return position.copy(), quat.tolist()
