"""The world in which a recording was made, and the poses of each of its frames in that world."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.recording.frame import Frame
from sonic_ros.robot import hands
from sonic_ros.robot.joints import NAMES, NUM_JOINTS
from sonic_ros.robot.kinematics import Kinematics, get_link_names
from sonic_ros.robot.rotations import compute_yaw, conjugate_quat, multiply_quats, quat_to_matrix, yaw_to_quat
from sonic_ros.sim.config import FLAT_SCENE, resolve_scene
from sonic_ros.sim.scenes.ground import find_ground_height
from sonic_ros.sim.world import WorldConfig, build_world_spec
from sonic_ros.text import escape_text

JOINT_NAMES = (*NAMES, *hands.NAMES)  # of a frame's angles
_LINK_RADIUS = 0.06  # m, the least height of a link's origin when the robot lies on the floor
_IN_PLACE_NOTICE = "The recording has no odometry, so the robot is shown in place."
_CHANGED_SCENE_NOTICE = (
    "The scene has changed since the recording, so its objects are shown in their initial poses."
)


class WorldPose(NamedTuple):
    """One frame in the world's coordinates.

    Attributes:
        qpos: The model's generalised positions.
        reference_qpos: Likewise for the reference model, if a reference was tracked.
        path: (N, 3) m, the motion ahead, on the floor.
        notice: What is not shown as it was, or "".
    """

    qpos: Floats
    reference_qpos: Floats | None
    path: Floats | None
    notice: str


def compute_standing_height(kinematics: Kinematics, quat: Floats, angles: Floats) -> float:
    """Return the pelvis's height above the lowest point of the soles, in m, and leave `kinematics` in that pose."""
    kinematics.set_pose(quat.tolist(), angles[:NUM_JOINTS])
    return -float(kinematics.get_sole_corners()[..., 2].min())


def _compile_world(scene: str, *, has_hands: bool) -> Any:
    return build_world_spec(WorldConfig(scene=scene, has_hands=has_hands), has_visuals=True).compile()


class RecordedWorld:
    """Builds the recorded scene, or the floor if that fails.

    Args:
        options: The recording's launch arguments, which are untrusted.

    Attributes:
        model: The `MjModel`, with visual geoms.
        notices: Why the floor replaces the scene, if it does.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.notices: list[str] = []
        scene = str(options.get("scene", FLAT_SCENE))
        has_hands = options.get("hands") == "dex3"
        try:
            self.model = _compile_world(resolve_scene(scene), has_hands=has_hands)
        except (InputError, OSError, ValueError, RuntimeError) as error:  # the name may be an invalid path
            self.notices.append(
                escape_text(f"The scene {scene} cannot be loaded, so only a floor is shown: {error}")
            )
            self.model = _compile_world(FLAT_SCENE, has_hands=has_hands)
        joint_names = JOINT_NAMES if has_hands else NAMES
        self._qpos_indices = [self.model.joint(name).qposadr[0] for name in joint_names]
        self._data = mujoco.MjData(self.model)
        self._kinematics = Kinematics()
        self._lying_links = [name for name in get_link_names() if "ankle" not in name]

    def _build_qpos(self, position: Any, quat: Any, angles: Floats) -> Floats:
        qpos: Floats = self.model.qpos0.copy()
        qpos[:7] = (*position, *quat)
        qpos[self._qpos_indices] = np.nan_to_num(angles[: len(self._qpos_indices)])
        return qpos

    def _estimate_pose(self, frame: Frame, imu_quat: Floats) -> Floats:
        """Return the (7,) pose that rests on the floor. The odometry's own height assumes that the feet are lowest."""
        pose = np.array([0, 0, 0, *imu_quat]) if frame.odometry_pose is None else frame.odometry_pose.copy()
        sole_depth = compute_standing_height(self._kinematics, pose[3:], frame.measured_angles)
        link_depth = -min(self._kinematics.get_link_pose(name)[0][2] for name in self._lying_links)
        pose[2] = max(sole_depth, link_depth + _LINK_RADIUS)
        return pose

    def _compute_qpos(self, frame: Frame, imu_quat: Floats) -> tuple[Floats, str]:
        if frame.world_qpos is not None and len(frame.world_qpos) == self.model.nq:
            return frame.world_qpos, ""
        pose = self._estimate_pose(frame, imu_quat) if frame.true_pose is None else frame.true_pose
        notice = ""
        if frame.true_pose is None and frame.odometry_pose is None:
            notice = _IN_PLACE_NOTICE
        elif frame.world_qpos is not None and not self.notices:
            notice = _CHANGED_SCENE_NOTICE
        return self._build_qpos(pose[:3], pose[3:], frame.measured_angles), notice

    def _find_floor_height(self, qpos: Floats) -> float:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self._data)
        return find_ground_height(self.model, self._data, qpos[:3]) or 0.0

    def compute_pose(self, frame: Frame | None) -> WorldPose | None:
        """Return the pose of `frame`, or None if it is missing or has no valid robot state."""
        if frame is None or frame.imu_quat is None or np.isnan(frame.measured_angles[:NUM_JOINTS]).any():
            return None
        qpos, notice = self._compute_qpos(frame, frame.imu_quat)
        imu_yaw = compute_yaw(multiply_quats(qpos[3:7].tolist(), conjugate_quat(frame.imu_quat.tolist())))
        imu_to_world = yaw_to_quat(imu_yaw)
        floor_height = self._find_floor_height(qpos)
        path = None
        if frame.path is not None:
            path = frame.path @ quat_to_matrix(imu_to_world)[:, :2].T + (*qpos[:2], floor_height)
        reference_qpos = None
        if frame.reference_quat is not None:
            # The policy does not observe its position, so the reference is drawn where the robot is.
            quat = np.array(multiply_quats(imu_to_world, frame.reference_quat.tolist()))
            angles = np.where(np.isnan(frame.reference_angles), frame.target_angles, frame.reference_angles)
            angles = np.nan_to_num(angles)
            height = frame.reference_height or compute_standing_height(self._kinematics, quat, angles)
            reference_qpos = self._build_qpos((*qpos[:2], floor_height + height), quat, angles)
        return WorldPose(qpos, reference_qpos, path, notice)
