"""Forward kinematics of the G1, from its MuJoCo model without meshes.

Joints are in hardware order, and quaternions are w, x, y, z.
"""

import functools
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import NAMES, TO_POLICY
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import multiply_quats, rotate_vector

_CHUNK_FRAME_COUNT = 4096  # small enough for a chunk's columns to stay in the CPU cache


@functools.cache
def _get_model() -> Any:
    return build_spec(has_body_collisions=False).compile()


@functools.cache
def get_link_names() -> tuple[str, ...]:
    """Return the link names by the body ids of clips: 0 is the pelvis, n the child link of policy joint n - 1."""
    model = _get_model()
    return ("pelvis", *(model.body(model.joint(NAMES[index]).bodyid[0]).name for index in TO_POLICY))


def _compute_chunk_poses(qpos: Floats, mujoco_body_ids: list[int]) -> Floats:
    """Return positions and quaternions as (bodies, 7, frames)."""
    model = _get_model()
    columns = np.ascontiguousarray(qpos.T)
    poses: dict[int, tuple[Any, Any]] = {model.body("pelvis").id: (columns[:3], columns[3:7])}

    def compute_pose(body_id: int) -> tuple[Any, Any]:
        if body_id not in poses:
            parent_position, parent_quat = compute_pose(model.body_parentid[body_id])
            joint_id = model.body_jntadr[body_id]
            half_angle = columns[model.jnt_qposadr[joint_id]] / 2
            rest_quat = model.body_quat[body_id].tolist()
            axis_quat = multiply_quats(rest_quat, (0.0, *model.jnt_axis[joint_id]))
            local_quat = np.outer(rest_quat, np.cos(half_angle)) + np.outer(axis_quat, np.sin(half_angle))
            offset = rotate_vector(parent_quat, model.body_pos[body_id].tolist())
            poses[body_id] = (np.add(parent_position, offset), multiply_quats(parent_quat, list(local_quat)))
        return poses[body_id]

    return np.array([np.vstack(compute_pose(body_id)) for body_id in mujoco_body_ids])


def compute_body_poses(qpos: Floats, body_ids: Sequence[int]) -> tuple[Floats, Floats]:
    """Compute the world poses of links for a whole clip.

    MuJoCo processes one frame per call, which for an hour of frames is several times slower.

    Args:
        qpos: (T, 36) pelvis position, unit pelvis quaternion, and joint angles.
        body_ids: B indices into `get_link_names()`.

    Returns:
        Positions (T, B, 3) in m, and quaternions (T, B, 4).
    """
    mujoco_body_ids = [_get_model().body(get_link_names()[body_id]).id for body_id in body_ids]
    positions = np.empty((len(qpos), len(mujoco_body_ids), 3))
    quats = np.empty((len(qpos), len(mujoco_body_ids), 4))
    for start in range(0, len(qpos), _CHUNK_FRAME_COUNT):
        rows = slice(start, start + _CHUNK_FRAME_COUNT)
        poses = _compute_chunk_poses(qpos[rows], mujoco_body_ids).transpose(2, 0, 1)
        positions[rows] = poses[..., :3]
        quats[rows] = poses[..., 3:]
    return positions, quats


def compute_footprint_offset(sole_corners: Floats) -> Floats:
    """Return the position of REP-120's base_footprint, on the floor between the feet.

    Args:
        sole_corners: The result of `Kinematics.get_sole_corners`, whose frame the position shares.
    """
    offset: Floats = sole_corners.mean(axis=(0, 1))
    offset[2] = sole_corners[..., 2].min()
    return offset


class Kinematics:
    """Forward kinematics of one pose, in a frame with the pelvis's origin and the world's axes."""

    def __init__(self) -> None:
        model = _get_model()
        self._model = model
        self._data = mujoco.MjData(model)
        self._foot_body_ids = [model.body(f"{side}_ankle_roll_link").id for side in ("left", "right")]
        self._corner_geom_ids = np.array(
            [np.flatnonzero(model.geom_bodyid == body_id) for body_id in self._foot_body_ids]
        )
        # Each corner is a sphere, whose contact point is one radius below its centre.
        self._contact_offsets = model.geom_size[self._corner_geom_ids, :1] * (0, 0, 1)

    def set_pose(self, quat: Sequence[float], q: Floats) -> None:
        """Set the pelvis orientation `quat` and the joint angles `q`, and update the link poses."""
        qpos = self._data.qpos
        qpos[:3] = 0
        qpos[3:7] = quat
        qpos[7:] = q
        mujoco.mj_kinematics(self._model, self._data)

    def get_link_pose(self, name: str) -> tuple[Floats, Floats]:
        """Return a link's position and quaternion, as views that the next `set_pose` overwrites."""
        body = self._data.body(name)
        return body.xpos, body.xquat

    def get_sole_corners(self) -> Floats:
        """Return the positions of the four corners of each sole, (2, 4, 3) in m, left foot first."""
        corners: Floats = self._data.geom_xpos[self._corner_geom_ids] - self._contact_offsets
        return corners

    def compute_foot_jacobians(self, points: Floats) -> Floats:
        """Compute the Jacobian of one point of each foot.

        Args:
            points: (2, 3) positions in m, left foot first.

        Returns:
            (2, 6, 35) maps from `qvel` to the point's linear velocity and the foot's angular velocity.
        """
        mujoco.mj_comPos(self._model, self._data)
        jacobians = np.empty((2, 6, self._model.nv))
        for jacobian, point, body_id in zip(jacobians, points, self._foot_body_ids, strict=True):
            mujoco.mj_jac(self._model, self._data, jacobian[:3], jacobian[3:], point, body_id)
        return jacobians
