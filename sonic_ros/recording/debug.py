"""Builds upstream's `g1_debug` and `robot_config` messages from the tick records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.planning.plan_scheduler import TICKS_PER_STEP
from sonic_ros.policy.model import ModelFiles
from sonic_ros.robot import hands, joints
from sonic_ros.robot.rotations import IDENTITY, rotate_vector
from sonic_ros.robot.serialization import LowCmd, LowState
from sonic_ros.text import escape_text

_DISPLAY_POSITION = [0.0, -1.0, 0.793]  # m, where upstream's visualiser draws the measured robot


def build_robot_config(model_files: ModelFiles, motion_path: str, fp16: bool) -> dict[str, Any]:
    """Return upstream's `robot_config` message. An absent path is reported as "none"."""
    return {
        "model_path": escape_text(str(model_files.decoder)),
        "reference_motion_path": escape_text(motion_path or "none"),
        "planner_path": escape_text(str(model_files.planner or "none")),
        "obs_config_path": escape_text(str(model_files.config)),
        "encoder_file": escape_text(str(model_files.encoder or "none")),
        "control_frequency": float(joints.CONTROL_RATE),
        "planner_frequency": joints.CONTROL_RATE / TICKS_PER_STEP,
        "is_using_encoder": model_files.encoder is not None,
        "policy_fp16": fp16,
        "planner_fp16": fp16,
    }


def _to_float_list(values: Sequence[float]) -> list[float]:
    float_values: list[float] = np.asarray(values, float).ravel().tolist()
    return float_values


def extract_env_state(debug_message: dict[str, Any]) -> dict[str, Any]:
    """Return the subset of a `g1_debug` message that upstream also sends on `G1Env/env_state_act`."""
    keys = list(debug_message)
    env_state_keys = keys[: keys.index("delta_heading") + 1]
    return {key: debug_message[key] for key in env_state_keys if key != "motor_temperature"}


class DebugMessageBuilder:
    """Builds one `g1_debug` message for each policy tick.

    A tick does not contain the torso IMU or the hand states, so the caller updates both attributes.

    Attributes:
        torso_imu: The orientation (w, x, y, z) and the angular velocity in rad/s.
        hand_states: Shape (2, 2, 7), indexed by side (left, right), quantity (q, dq) and motor.
    """

    def __init__(self) -> None:
        self.torso_imu: tuple[Sequence[float], Sequence[float]] = (IDENTITY, (0.0, 0.0, 0.0))
        self.hand_states: Floats = np.zeros((2, 2, hands.MOTORS_PER_HAND))
        self._lowstate = LowState()
        self._lowcmd = LowCmd()
        self._message_index = 0
        self._reset_last_targets()

    def _reset_last_targets(self) -> None:
        self._last_joint_targets: list[float] = joints.DEFAULT_POSE.tolist()
        self._last_hand_targets = [0.0] * 2 * hands.MOTORS_PER_HAND

    def build_message(self, tick: Any, ros_time: float = 0.0) -> dict[str, Any] | None:
        """Build the message for a tick. Call with every tick, in order.

        Args:
            tick: An object with the fields of `sonic_ros/msg/Tick`.
            ros_time: The value of `ros_timestamp`, in s.

        Returns:
            The message, or None if the policy did not run: upstream sends nothing on such a tick.
        """
        if not (tick.policy_ran and self._lowstate.deserialize(bytes(tick.lowstate))):
            if tick.state != "active":  # an active tick without the policy holds the last command
                self._reset_last_targets()
            return None
        state = self._lowstate.state
        q = state.q.tolist()
        base_quat = state.quat.tolist()
        target_quat = _to_float_list(tick.reference_quat)
        (left_q, left_dq), (right_q, right_dq) = self.hand_states.tolist()
        hand_targets = _to_float_list(tick.hand_targets) or left_q + right_q
        target_positions = _to_float_list(tick.target_positions)
        rotated_positions = [rotate_vector(target_quat, target_positions[i : i + 3]) for i in (0, 3, 6)]
        message = {
            "control_loop_type": "cpp",  # clients select their parser by this value
            "index": self._message_index,
            "ros_timestamp": ros_time,
            "base_quat": base_quat,
            "base_ang_vel": state.gyro.tolist(),
            "body_torso_quat": _to_float_list(self.torso_imu[0]),
            "body_torso_ang_vel": _to_float_list(self.torso_imu[1]),
            "body_q": q,
            "body_dq": state.dq.tolist(),
            "last_action": self._last_joint_targets,
            "left_hand_q": left_q,
            "left_hand_dq": left_dq,
            "right_hand_q": right_q,
            "right_hand_dq": right_dq,
            "last_left_hand_action": self._last_hand_targets[: hands.MOTORS_PER_HAND],
            "last_right_hand_action": self._last_hand_targets[hands.MOTORS_PER_HAND :],
            "token_state": _to_float_list(tick.token),
            "motor_temperature": self._lowstate.motors["temperature"].ravel().astype(float).tolist(),
            "init_base_quat": _to_float_list(tick.heading_base),
            "delta_heading": tick.heading_offset,
            "base_quat_measured": base_quat,
            "base_quat_target": target_quat,
            "base_trans_measured": _DISPLAY_POSITION,
            "base_trans_target": _to_float_list(tick.reference_position),
            "body_q_measured": q,
            "body_q_target": _to_float_list(tick.reference_q) or [0.0] * joints.NUM_JOINTS,
            # Upstream sends the targets under these two keys, and its clients depend on that.
            "left_hand_q_measured": hand_targets[: hands.MOTORS_PER_HAND],
            "right_hand_q_measured": hand_targets[hands.MOTORS_PER_HAND :],
            "vr_3point_compliance": _to_float_list(tick.compliance),
            "vr_3point_orientation": _to_float_list(tick.target_orientations),
            "vr_3point_position": [coordinate for position in rotated_positions for coordinate in position],
        }
        self._message_index += 1
        self._last_hand_targets = hand_targets
        if self._lowcmd.deserialize(bytes(tick.lowcmd)):
            self._last_joint_targets = self._lowcmd.q.tolist()
        return message
