"""The training task: track the dataset's motions under pushes, actuation delay and sensor noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats, Indices, Tensor
from sonic_ros.robot import joints, rotations
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from training import mirror, policy, rewards, tokens
from training.dataset import CLIP_FRAME_COUNT, ReferenceFrames
from training.kinematics import Z, apply_matrix, apply_transpose, axis_angle_to_matrix
from training.physics import SIMULATED_JOINTS, Physics
from training.policy import NUM_CONTROLLED

_EPISODE_TICKS = 15 * CONTROL_RATE
_MAX_PUSH_SPEED = 1.15  # m/s
_PUSH_INTERVAL_TICKS = (2 * CONTROL_RATE, 6 * CONTROL_RATE)
_SHORT_DELAY = 0.02  # s
_LONG_DELAY = 0.05  # s
_LONG_DELAY_PROBABILITY = 0.35
_TARGET_QUEUE_LENGTH = 4  # ticks, enough for the longest delay
_DRIFT_TIME_CONSTANT = 0.4  # s
# Half-widths of uniform noise: gyroscope, gravity, joint angles, joint velocities, last action.
_NOISE_AMPLITUDES = np.repeat([0.1, 0.02, 0.008, 0.4, 0.0], [3, 3, *[NUM_CONTROLLED] * 3]).astype(np.float32)
_UPPER_ARM_COLUMNS = policy.UPPER_ARM_INDICES - NUM_CONTROLLED  # among the 14 arm joints

CRITIC_MIRROR = mirror.concatenate_mirrors(
    [
        tokens.BALANCE_MIRROR,
        mirror.UPPER_ARMS,
        policy.PROPRIOCEPTION_MIRROR,
        rewards.ERRORS_MIRROR,
        mirror.LOWER_BODY,
        mirror.pair_sides(mirror.EVEN),
        mirror.EVEN,
    ]
)


class Observation(NamedTuple):
    """The networks' inputs before normalisation, with one row for each robot.

    Attributes:
        actor: Includes sensor noise.
        critic: Has no noise, and includes privileged simulator state.
    """

    actor: Tensor
    critic: Tensor


class StepResult(NamedTuple):
    """The result of one tick, with one element for each robot."""

    reward: Floats
    has_fallen: NDArray[np.bool_]
    has_timed_out: NDArray[np.bool_]


def _compute_yaw(rotation: Floats) -> Floats:
    return np.arctan2(rotation[:, 1, 0], rotation[:, 0, 0])


class Environment:
    """A batch of robots that one thread steps. A robot whose episode ends is reset immediately.

    Args:
        dataset: The reference motions.
        robot_count: The batch size.
        substep_count: The number of physics steps in each tick.
        rng: Samples the robots' parameters, initial states, pushes and noise.
    """

    def __init__(
        self, dataset: ReferenceFrames, robot_count: int, substep_count: int, rng: np.random.Generator
    ) -> None:
        self.rng = rng
        self._dataset = dataset
        self._substep_count = substep_count
        self._physics = Physics(robot_count, substep_count, rng)
        self._state = self._physics.state
        self._robot_indices = np.arange(robot_count)
        self._frame_indices = np.zeros(robot_count, np.intp)
        self._remaining_ticks = np.zeros(robot_count, np.intp)
        self._ticks_until_push = np.zeros(robot_count, np.intp)
        self._delay_substeps = np.zeros(robot_count, np.intp)
        # Both are ordered newest first.
        self._target_queue = np.zeros((robot_count, _TARGET_QUEUE_LENGTH, len(SIMULATED_JOINTS)))
        history_shape = (robot_count, max(policy.HISTORY_LAGS) + 1, policy.PROPRIOCEPTION_MIRROR.size)
        self._history = np.zeros(history_shape, np.float32)
        self._previous_output = np.zeros((robot_count, NUM_CONTROLLED))
        self._drift = np.zeros((robot_count, 2))
        self._reset_robots(self._robot_indices)
        self._remaining_ticks[:] = rng.integers(1, _EPISODE_TICKS, robot_count)  # desynchronises the episodes
        self.observation = self._build_observation(self._robot_indices, *self._compare_with_reference())

    def step(self, actor_output: Floats) -> StepResult:
        """Apply `actor_output`, of shape (robots, `NUM_CONTROLLED`), for one tick and update `observation`."""
        self._apply_pushes()
        torque_ratio = self._apply_targets(policy.compute_targets(self._token, actor_output))
        self._frame_indices += 1
        self._remaining_ticks -= 1
        reference, errors, anchor_rotation = self._compare_with_reference()
        self._drift += (errors.velocity[:, :2] - self._drift) * (CONTROL_PERIOD / _DRIFT_TIME_CONSTANT)
        output_delta = actor_output - self._previous_output
        reward = rewards.compute_reward(errors, self._state, reference, output_delta, torque_ratio)
        self._previous_output[:] = actor_output
        has_fallen = rewards.detect_falls(errors)
        has_timed_out = (self._remaining_ticks <= 0) & ~has_fallen
        reset_indices = np.flatnonzero(has_fallen | has_timed_out)
        if len(reset_indices):
            self._reset_robots(reset_indices)
            reference, errors, anchor_rotation = self._compare_with_reference()
        self.observation = self._build_observation(reset_indices, reference, errors, anchor_rotation)
        return StepResult(reward, has_fallen, has_timed_out)

    def _apply_pushes(self) -> None:
        self._ticks_until_push -= 1
        pushed_indices = np.flatnonzero(self._ticks_until_push <= 0)
        speed, angle = self.rng.uniform(0, [_MAX_PUSH_SPEED, 2 * np.pi], (len(pushed_indices), 2)).T
        self._state.velocity[pushed_indices, :2] += (speed * [np.cos(angle), np.sin(angle)]).T
        self._ticks_until_push[pushed_indices] = self.rng.integers(*_PUSH_INTERVAL_TICKS, len(pushed_indices))

    def _apply_targets(self, targets: Floats) -> Floats:
        """Step the physics with the delayed targets. Return each controlled joint's torque over its limit."""
        state = self._state
        self._target_queue[:, 1:] = self._target_queue[:, :-1].copy()
        self._target_queue[:, 0, :NUM_CONTROLLED] = targets
        arm_targets = self._dataset.arm_targets[self._frame_indices][:, _UPPER_ARM_COLUMNS]
        arm_damping = policy.ARM_DAMPING[_UPPER_ARM_COLUMNS] * state.dq[:, NUM_CONTROLLED:]
        self._target_queue[:, 0, NUM_CONTROLLED:] = arm_targets - arm_damping
        delayed_substeps = np.arange(self._substep_count) - self._delay_substeps[:, None]
        queue_indices = -(delayed_substeps // self._substep_count)
        delayed_targets = self._target_queue[self._robot_indices[:, None], queue_indices]
        self._physics.step(delayed_targets)
        position_error = delayed_targets[:, -1] - state.q
        torque = joints.KP[SIMULATED_JOINTS] * position_error - joints.KD[SIMULATED_JOINTS] * state.dq
        torque_ratio: Floats = (torque / self._physics.torque_limit)[:, :NUM_CONTROLLED]
        return torque_ratio

    def _reset_robots(self, robot_indices: Indices) -> None:
        rng = self.rng
        dataset = self._dataset
        state = self._state
        robot_count = len(robot_indices)
        clip_indices = rng.integers(len(dataset.q) // CLIP_FRAME_COUNT, size=robot_count)
        frame_offsets = rng.integers(CLIP_FRAME_COUNT - _EPISODE_TICKS - 1, size=robot_count)
        frame_indices = clip_indices * CLIP_FRAME_COUNT + frame_offsets
        self._frame_indices[robot_indices] = frame_indices
        self._remaining_ticks[robot_indices] = _EPISODE_TICKS
        self._ticks_until_push[robot_indices] = rng.integers(
            CONTROL_RATE, _PUSH_INTERVAL_TICKS[1], robot_count
        )
        max_delay = np.where(rng.random(robot_count) < _LONG_DELAY_PROBABILITY, _LONG_DELAY, _SHORT_DELAY)
        max_delay_substeps = np.rint(max_delay / CONTROL_PERIOD * self._substep_count)
        self._delay_substeps[robot_indices] = rng.integers(max_delay_substeps + 1)

        self._physics.clear_state(robot_indices)
        q = dataset.q[frame_indices][:, SIMULATED_JOINTS]
        yaw = _compute_yaw(rotations.quats_to_matrices(dataset.quat[frame_indices]))
        heading_rotation = axis_angle_to_matrix(Z, yaw)
        state.position[robot_indices, 2] = dataset.height[frame_indices] + 0.004
        state.quat[robot_indices] = dataset.quat[frame_indices]
        state.q[robot_indices] = q + rng.uniform(-0.03, 0.03, q.shape)
        state.velocity[robot_indices] = apply_matrix(heading_rotation, dataset.velocity[frame_indices])
        state.gyro[robot_indices, 2] = dataset.yaw_rate[frame_indices]
        state.dq[robot_indices] = dataset.dq[frame_indices][:, SIMULATED_JOINTS]
        state.ankle_positions[robot_indices] = apply_matrix(
            heading_rotation[:, None], dataset.ankle_positions[frame_indices]
        )
        self._target_queue[robot_indices] = q[:, None]
        self._previous_output[robot_indices] = 0
        self._drift[robot_indices] = 0

    def _compare_with_reference(self) -> tuple[ReferenceFrames, rewards.TrackingErrors, Floats]:
        """Return the current reference, the tracking errors, and the reference's rotation in the pelvis frame."""
        state = self._state
        reference = ReferenceFrames(*(column[self._frame_indices] for column in self._dataset))
        rotation = rotations.quats_to_matrices(state.quat)
        reference_rotation = rotations.quats_to_matrices(reference.quat)
        yaw = _compute_yaw(rotation)
        heading_rotation = axis_angle_to_matrix(Z, yaw)
        ankle_positions = (state.ankle_positions - (state.position * (1 - Z))[:, None]) @ heading_rotation
        self._gravity = -rotation[:, 2]
        errors = rewards.TrackingErrors(
            velocity=apply_transpose(heading_rotation, state.velocity) - reference.velocity,
            drift=self._drift,
            tilt=reference_rotation[:, 2] - rotation[:, 2],
            heading=((yaw - _compute_yaw(reference_rotation) + np.pi) % (2 * np.pi) - np.pi)[:, None],
            yaw_rate=(np.sum(rotation[:, 2] * state.gyro, axis=1) - reference.yaw_rate)[:, None],
            height=(state.position[:, 2] - reference.height)[:, None],
            ankle_positions=ankle_positions - reference.ankle_positions,
        )
        return reference, errors, np.swapaxes(rotation, 1, 2) @ reference_rotation

    def _build_observation(
        self,
        reset_indices: Indices,
        reference: ReferenceFrames,
        errors: rewards.TrackingErrors,
        anchor_rotation: Floats,
    ) -> Observation:
        state = self._state
        robot_count = len(self._robot_indices)
        self._token = reference.token
        self._token[:, tokens.ANCHOR_SLICE] = tokens.compute_anchor_error(anchor_rotation)
        q_offsets = state.q - joints.DEFAULT_POSE[SIMULATED_JOINTS]
        actions = policy.targets_to_action(self._target_queue[:, :2, :NUM_CONTROLLED])
        proprioception = policy.build_proprioception(
            state.gyro, self._gravity, q_offsets, state.dq, actions[:, 0]
        )
        noise = _NOISE_AMPLITUDES * (2 * self.rng.random(proprioception.shape, np.float32) - 1)
        self._history[:, 1:] = self._history[:, :-1].copy()
        self._history[:, 0] = proprioception + noise
        self._history[reset_indices] = self._history[reset_indices, :1]
        upper_arm_offsets = q_offsets[:, NUM_CONTROLLED:].astype(np.float32)
        critic_terms = [
            policy.build_input(self._token, upper_arm_offsets, proprioception),
            *(error.reshape(robot_count, -1) for error in errors),
            actions[:, 1],
            state.foot_force > 5,
            self._delay_substeps[:, None] / self._substep_count,
        ]
        actor_input = policy.build_input(
            self._token, upper_arm_offsets, self._history[:, policy.HISTORY_LAGS]
        )
        critic_input = np.concatenate(critic_terms, axis=1, dtype=np.float32)
        return Observation(actor_input.astype(np.float32), critic_input)
