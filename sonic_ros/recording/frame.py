"""What a viewer shows of one recorded tick. Joints are in hardware order, and quaternions are w, x, y, z."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.reference import SMPL_MODE
from sonic_ros.recording.layout import HAND_CHANNEL_NAMES
from sonic_ros.robot import hands
from sonic_ros.robot.joints import NUM_JOINTS
from sonic_ros.robot.serialization import LowCmd, LowState

DECODED_CHANNEL_NAMES = ("ground_truth", "odom", "world_state")
JOINT_COUNT = NUM_JOINTS + len(hands.NAMES)
_MAX_MAGNITUDE = 1e6  # m or rad; a larger value is invalid


@dataclass(frozen=True)
class Frame:
    """One tick. A value that the recording lacks, or that is not finite, is None, or NaN within an array of angles.

    Attributes:
        tick: The controller's tick number.
        state: The controller's state.
        source: The active command source.
        motion: The name of the tracked motion.
        fault: The guard that latched damping, or "".
        causes: The description of each guard violation.
        measured_angles: (43,) rad: the body's joints, then both Dex3 hands.
        target_angles: (43,) rad, as sent to the motors; NaN for a motor without stiffness.
        reference_angles: (43,) rad, of the tracked motion.
        imu_quat: The pelvis's orientation in the IMU's world frame.
        reference_quat: The reference pelvis's orientation in that frame; None if no reference was tracked.
        reference_height: Of the reference's pelvis in m; 0 if the motion has none.
        path: (N, 2) m, the motion ahead, from the pelvis, along the IMU's world axes.
        target_positions: (3, 3) m, the wrists and the head in the pelvis frame, if an input gave them.
        true_pose: (7,) position in m and orientation of the pelvis, according to the simulator.
        odometry_pose: (7,) likewise in the frame `odom`.
        world_qpos: The generalised positions of the robot and the scene, according to the simulator.
    """

    tick: int
    state: str
    source: str
    motion: str
    fault: str
    causes: list[str]
    measured_angles: Floats
    target_angles: Floats
    reference_angles: Floats
    imu_quat: Floats | None
    reference_quat: Floats | None
    reference_height: float
    path: Floats | None
    target_positions: Floats | None
    true_pose: Floats | None
    odometry_pose: Floats | None
    world_qpos: Floats | None


def read_odometry_pose(message: Any) -> Floats:
    """Return the (7,) position and orientation of a `nav_msgs/Odometry`."""
    position = message.pose.pose.position
    quat = message.pose.pose.orientation
    return np.array([position.x, position.y, position.z, quat.w, quat.x, quat.y, quat.z])


def _to_valid_array(values: Any, *shape: int) -> Floats | None:
    array = np.array(values, float)
    return array.reshape(shape) if array.size and np.abs(array).max() < _MAX_MAGNITUDE else None


def _to_unit_quat(values: Any) -> Floats | None:
    quat = _to_valid_array(values, 4)
    return quat / np.sqrt(quat @ quat) if quat is not None and quat @ quat > 0.01 else None


def _to_valid_pose(message: Any) -> Floats | None:
    pose = None if message is None else _to_valid_array(read_odometry_pose(message), 7)
    quat = None if pose is None else _to_unit_quat(pose[3:])
    return None if pose is None or quat is None else np.concatenate([pose[:3], quat])


class FrameBuilder:
    """Converts decoded messages to frames."""

    def __init__(self) -> None:
        self._lowstate = LowState()
        self._lowcmd = LowCmd()

    def build_frame(self, tick: Any, latest_messages: Mapping[str, Any]) -> Frame:
        """Return the frame of a `sonic_ros/msg/Tick`.

        Args:
            tick: The decoded message.
            latest_messages: By channel name: decoded for `DECODED_CHANNEL_NAMES`, and CDR for the hands.

        Raises:
            ValueError: An array has the wrong size.
        """
        angles = np.full((3, JOINT_COUNT), np.nan)
        measured_angles, target_angles, reference_angles = angles
        imu_quat = None
        if self._lowstate.deserialize(bytes(tick.lowstate)):
            measured_angles[:NUM_JOINTS] = self._lowstate.state.q
            imu_quat = _to_unit_quat(self._lowstate.state.quat)
        for name, finger_angles in zip(
            HAND_CHANNEL_NAMES, measured_angles[NUM_JOINTS:].reshape(2, -1), strict=True
        ):
            hand_state = hands.decode_state(latest_messages.get(name, b""))
            if hand_state is not None:
                finger_angles[:] = hand_state[0]
        if self._lowcmd.deserialize(bytes(tick.lowcmd)):
            target_angles[:NUM_JOINTS] = np.where(self._lowcmd.kp > 0, self._lowcmd.q, np.nan)
        if len(tick.hand_targets):
            target_angles[NUM_JOINTS:] = tick.hand_targets
        # A token without an encoder input is external. External tokens and SMPL poses have no reference joints.
        is_tracking = tick.policy_ran and not (len(tick.token) and not len(tick.encoder_input))
        has_reference = is_tracking and len(tick.reference_q) and tick.encoder_mode != SMPL_MODE
        if has_reference:
            reference_angles[:NUM_JOINTS] = tick.reference_q
        angles[~(np.abs(angles) < _MAX_MAGNITUDE)] = np.nan
        reference_position = _to_valid_array(tick.reference_position, 3)
        world_state = latest_messages.get("world_state")
        return Frame(
            tick=int(tick.tick),
            state=str(tick.state),
            source=str(tick.source),
            motion=str(tick.motion),
            fault=str(tick.fault),
            causes=list(map(str, tick.causes)),
            measured_angles=measured_angles,
            target_angles=target_angles,
            reference_angles=reference_angles,
            imu_quat=imu_quat,
            reference_quat=_to_unit_quat(tick.reference_quat) if has_reference else None,
            reference_height=0.0 if reference_position is None else float(reference_position[2]),
            path=_to_valid_array(tick.path, -1, 2) if is_tracking else None,
            target_positions=_to_valid_array(tick.target_positions, 3, 3) if tick.targets_given else None,
            true_pose=_to_valid_pose(latest_messages.get("ground_truth")),
            odometry_pose=_to_valid_pose(latest_messages.get("odom")),
            world_qpos=None if world_state is None else _to_valid_array(world_state.qpos, -1),
        )
