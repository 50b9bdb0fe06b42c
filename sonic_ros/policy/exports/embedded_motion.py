"""The motion embedded in a tracking policy, whose graph outputs the frame at the input `time_step`."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.errors import InputError
from sonic_ros.inference.backends.loader import open_graph
from sonic_ros.inference.graphs import Signature
from sonic_ros.motion.derive import build_motion
from sonic_ros.motion.limits import check_duration
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_RATE, NUM_JOINTS, QPOS_SIZE
from sonic_ros.robot.kinematics import compute_body_poses, get_link_names
from sonic_ros.robot.rotations import IDENTITY, multiply_quat_arrays, quats_to_matrices

_HOLOSOMA_POSE_OUTPUTS = ("ref_pos_xyz", "ref_quat_xyzw")


class _PoseOutputs(NamedTuple):
    """The graph's outputs that contain the pose of one link.

    Attributes:
        position_name: The output of positions.
        quat_name: The output of orientations.
        body_shape: The shape of the outputs' body axis; empty if they have one body.
        body_index: The link's index on that axis.
        quat_indices: The indices of w, x, y and z.
        link: The link's name.
    """

    position_name: str
    quat_name: str
    body_shape: tuple[int, ...]
    body_index: int
    quat_indices: list[int]
    link: str


def _find_pose_outputs(path: Path, signature: Signature, anchor_link: str) -> _PoseOutputs:
    if signature.outputs.keys() >= set(_HOLOSOMA_POSE_OUTPUTS):
        return _PoseOutputs(*_HOLOSOMA_POSE_OUTPUTS, (), 0, [3, 0, 1, 2], anchor_link)
    body_names = [name.rpartition("/")[2] for name in signature.metadata.get("body_names", "").split(",")]
    if "pelvis" not in body_names:
        raise InputError(
            f"{path}: its `body_names` do not list the pelvis. Export it with the pelvis tracked."
        )
    return _PoseOutputs(
        "body_pos_w", "body_quat_w", (len(body_names),), body_names.index("pelvis"), [0, 1, 2, 3], "pelvis"
    )


def _read_frame_count(path: Path, quat_shape: tuple[int, ...]) -> int:
    """Return the length of the stored array of orientations, since no metadata key has the frame count."""
    import onnx  # slow to import, and most models do not need it

    graph = onnx.load(path, load_external_data=False).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return max((int(tensor.dims[0]) for tensor in tensors if tuple(tensor.dims[1:]) == quat_shape), default=0)


def _convert_to_pelvis_pose(qpos: Floats, link: str) -> None:
    """Replace the pose of `link`, in the first 7 columns of the (T, 36) `qpos`, with the pelvis's pose."""
    local_qpos = qpos.copy()
    local_qpos[:, :7] = (0, 0, 0, *IDENTITY)
    offsets, local_quats = compute_body_poses(local_qpos, [get_link_names().index(link)])
    link_quats = qpos[:, 3:7] / np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    qpos[:, 3:7] = multiply_quat_arrays(link_quats, local_quats[:, 0] * (1, -1, -1, -1))
    qpos[:, :3] -= np.einsum("tij,tj->ti", quats_to_matrices(qpos[:, 3:7]), offsets[:, 0])


def read_embedded_motion(
    path: Path, signature: Signature, motor_indices: Indices, anchor_link: str
) -> Motion:
    """Extract the motion by running the graph once for each frame.

    Args:
        path: The ONNX file.
        signature: Its inputs, outputs and metadata.
        motor_indices: The hardware index of each of the policy's joints.
        anchor_link: The only link whose pose a holosoma export outputs.

    Raises:
        InputError: The graph contains no valid motion of the G1.
    """
    pose = _find_pose_outputs(path, signature, anchor_link)
    body_count = math.prod(pose.body_shape)
    output_names = ("joint_pos", "joint_vel", pose.position_name, pose.quat_name)
    output_sizes = [signature.outputs[name].size if name in signature.outputs else 0 for name in output_names]
    frame_count = _read_frame_count(path, (*pose.body_shape, 4))
    if not frame_count or output_sizes != [NUM_JOINTS, NUM_JOINTS, 3 * body_count, 4 * body_count]:
        raise InputError(
            f"{path}: it takes `time_step`, but has no motion of 29 joints and {body_count} bodies in "
            f"the outputs {', '.join(output_names)}. Export it with its trainer's tracking exporter."
        )
    check_duration(path, frame_count, CONTROL_RATE)
    engine = open_graph(path, backend="onnxruntime")
    joint_pos, joint_vel, body_pos, body_quat = (engine.outputs[name].ravel() for name in output_names)
    rows = np.empty((frame_count, QPOS_SIZE + NUM_JOINTS))  # qpos, then the joint velocities
    for frame_index, row in enumerate(rows):
        engine.inputs["time_step"][...] = frame_index
        engine.run()
        row[:3] = body_pos.reshape(-1, 3)[pose.body_index]
        row[3:7] = body_quat.reshape(-1, 4)[pose.body_index, pose.quat_indices]
        row[7 + motor_indices] = joint_pos
        row[QPOS_SIZE + motor_indices] = joint_vel
    if not (np.isfinite(rows).all() and rows[:, 3:7].any(axis=1).all()):
        raise InputError(
            f"{path}: its embedded motion is not finite, or lacks orientations. Export it again."
        )
    qpos = rows[:, :QPOS_SIZE]
    if pose.link != "pelvis":
        _convert_to_pelvis_pose(qpos, pose.link)
    return build_motion(path.stem, qpos, CONTROL_RATE, rows[:, QPOS_SIZE:])
