"""A reference motion: the trajectory that the policy tracks."""

from dataclasses import dataclass, field

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from sonic_ros.robot.rotations import IDENTITY, quats_to_matrices
from sonic_ros.text import escape_text


@dataclass(eq=False, kw_only=True)
class Motion:
    """T frames at 50 Hz, of B bodies of which the first is the pelvis.

    Attributes:
        name: Display name, with non-printable characters escaped.
        body_quat: (T, B, 4) in the world frame, w x y z.
        body_pos: (T, B, 3) m in the world frame.
        body_ids: ID of each stored body: 0 is the pelvis, and n the child link of policy joint n - 1.
        joint_pos: (T, 29) rad in policy order.
        joint_vel: (T, 29) rad/s in policy order.
        smpl_joints: (T, 72): 24 SMPL joint positions, m.
        smpl_pose: (T, 63): 21 SMPL joint rotations, rad.
        encoder_mode: ID of the encoder mode in which the motion is tracked.
        root_axes: (T, 3, 2): the x and y axes of the pelvis, which is how the networks observe its orientation.
    """

    name: str
    body_quat: Floats
    body_pos: Floats | None = None
    body_ids: tuple[int, ...] = (0,)
    joint_pos: Floats | None = None
    joint_vel: Floats | None = None
    smpl_joints: Floats | None = None
    smpl_pose: Floats | None = None
    encoder_mode: int = 0
    root_axes: Floats = field(init=False)

    def __post_init__(self) -> None:
        # It comes from a file name, and goes to terminals and ROS messages.
        self.name = escape_text(self.name)
        self.root_axes = np.ascontiguousarray(quats_to_matrices(self.body_quat[:, 0])[:, :, :2])

    def __len__(self) -> int:
        return len(self.body_quat)


def create_static_motion(
    name: str, q: Floats, quat: Floats, height: float = joints.STANDING_HEIGHT
) -> Motion:
    """Create a motion of one frame with zero velocity.

    Args:
        name: Name of the motion.
        q: (29,) rad in hardware order.
        quat: Pelvis orientation, w x y z.
        height: Pelvis height, m.
    """
    return Motion(
        name=name,
        body_quat=np.array(quat, float).reshape(1, 1, 4),
        body_pos=np.array([[[0.0, 0.0, height]]]),
        joint_pos=np.array([q[joints.TO_POLICY]], float),
        joint_vel=np.zeros((1, joints.NUM_JOINTS)),
    )


def create_standing_motion() -> Motion:
    """Create a motion of one frame in the upright default pose."""
    return create_static_motion("stand", joints.DEFAULT_POSE, np.array(IDENTITY))
