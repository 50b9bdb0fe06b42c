"""Writes a clip of any length in every supported format, with the arrays and the precision of its producer."""

import json
import pickle

import joblib
import numpy as np
import pyarrow
import pyarrow.parquet
from scipy.spatial.transform import Rotation

from sonic_ros.motion.derive import build_motion
from sonic_ros.motion.formats.sonic_csv import write_clip
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.kinematics import compute_body_poses, get_link_names

XYZW_COLUMNS = [4, 5, 6, 3]
NO_WRISTS = np.r_[0:19, 22:26]
UNITREE_23 = np.r_[0:13, 15:20, 22:27]


def format_csv(rows, cell_format="{:.6f}"):
    return "".join(",".join(map(cell_format.format, row)) + "\n" for row in rows)


class ClipWriter:
    """Repeats a segment. Each `write_*` method takes a path and a frame rate.

    Args:
        segment: (T, 36) qpos, whose rows are written at each format's frame rate without resampling.
        seconds: Duration of each file. At every frame rate, it must be a whole number of segments.
    """

    def __init__(self, segment, seconds):
        self.qpos = segment
        self.seconds = seconds
        self.rotations = Rotation.from_quat(segment[:, XYZW_COLUMNS])
        self.body_pos, self.body_quat = compute_body_poses(segment, range(30))

    def count_repeats(self, fps):
        return self.seconds * fps // len(self.qpos)

    def repeat_arrays(self, fps, dtype, **arrays):
        repeat_count = self.count_repeats(fps)
        return {key: np.concatenate([values.astype(dtype)] * repeat_count) for key, values in arrays.items()}

    def build_body_arrays(self, fps, dtype, joint_pos, joint_vel, world_count=0, fixed_link_count=0):
        """Return BeyondMimic's arrays. The fixed links coincide with the last link."""
        body_ids = [0] * world_count + list(range(30)) + [29] * fixed_link_count
        body_pos = self.body_pos[:, body_ids]
        body_quat = self.body_quat[:, body_ids]
        body_pos[:, :world_count] = 0
        body_quat[:, :world_count] = (1, 0, 0, 0)
        return self.repeat_arrays(
            fps, dtype, joint_pos=joint_pos, joint_vel=joint_vel, body_pos_w=body_pos, body_quat_w=body_quat
        )

    def write_sonic(self, path, fps):
        write_clip(build_motion("segment", self.qpos.copy(), fps), path)
        for csv_path in path.glob("*.csv"):
            header, *lines = csv_path.read_text().splitlines(keepends=True)
            csv_path.write_text(
                header + format_csv(np.loadtxt(lines, delimiter=",")) * self.count_repeats(fps)
            )

    def write_unitree(self, path, fps, joint_indices=range(29)):
        rows = self.qpos[:, [0, 1, 2, *XYZW_COLUMNS, *np.add(7, joint_indices)]]
        path.write_text(format_csv(rows) * self.count_repeats(fps))

    def write_unitree_23(self, path, fps):
        self.write_unitree(path, fps, UNITREE_23)

    def write_soma(self, path, fps):
        pose_names = [f"root_{quantity}{axis}" for quantity in ("translate", "rotate") for axis in "XYZ"]
        header = ",".join(["Frame", *pose_names, *(f"{name}_dof" for name in NAMES)])
        angles = np.degrees(np.hstack([self.rotations.as_euler("xyz"), self.qpos[:, 7:]]))
        lines = format_csv(np.hstack([100 * self.qpos[:, :3], angles]), "{:.8f}").splitlines(keepends=True)
        with path.open("w") as file:
            file.write(header + "\n")
            file.writelines(f"{index},{line}" for index, line in enumerate(lines * self.count_repeats(fps)))

    def write_mjlab(self, path, fps, world_count=0):
        joint_pos = self.qpos[:, 7:]
        np.savez(path, fps=[fps], **self.build_body_arrays(fps, "f4", joint_pos, 0 * joint_pos, world_count))

    def write_unilab(self, path, fps):
        self.write_mjlab(path, fps, world_count=1)

    def write_holosoma(self, path, fps):
        arrays = self.build_body_arrays(fps, "f8", self.qpos, 0 * self.qpos[:, 1:], 1, 20)
        body_names = ["world", *get_link_names(), *(f"sphere_{index}" for index in range(20))]
        np.savez(path, fps=[fps], joint_names=NAMES, body_names=body_names, **arrays)

    def write_omniretarget(self, path, fps):
        object_pose = self.qpos[:, [3, 4, 5, 6, 0, 1, 2]]
        qpos = np.hstack([object_pose, self.qpos[:, 7:], object_pose])
        np.savez(path, fps=fps, **self.repeat_arrays(fps, "f8", qpos=qpos))

    def write_hdmi(self, path, fps):
        path.mkdir()
        np.savez(
            path / "motion.npz", **self.build_body_arrays(fps, "f4", self.qpos[:, 7:], 0 * self.qpos[:, 7:])
        )
        metadata = {"fps": fps, "joint_names": NAMES, "body_names": get_link_names()}
        (path / "meta.json").write_text(json.dumps(metadata))

    def write_amp(self, path, fps):
        arrays = self.repeat_arrays(
            fps,
            "f4",
            dof_positions=self.qpos[:, 7:],
            body_positions=self.body_pos[:, ::3],
            body_rotations=self.body_quat[:, ::3],
        )
        np.savez(path, fps=fps, dof_names=NAMES, body_names=get_link_names()[::3], **arrays)

    def write_gmr(self, path, fps):
        local_positions = (self.body_pos - self.body_pos[:, :1]) @ self.rotations.as_matrix()
        arrays = self.repeat_arrays(
            fps,
            "f8",
            root_pos=self.qpos[:, :3],
            root_rot=self.qpos[:, XYZW_COLUMNS],
            dof_pos=self.qpos[:, 7:],
            local_body_pos=local_positions,
        )
        path.write_bytes(pickle.dumps({"fps": fps, "link_body_list": list(get_link_names()), **arrays}))

    def write_asap(self, path, fps):
        arrays = self.repeat_arrays(
            fps,
            "f4",
            root_trans_offset=self.qpos[:, :3],
            root_rot=self.qpos[:, XYZW_COLUMNS],
            dof=self.qpos[:, 7 + NO_WRISTS],
        )
        joblib.dump({"clip": {"fps": fps, **arrays}}, path, compress=True)

    def write_phuma(self, path, fps):
        arrays = self.repeat_arrays(
            fps,
            "f4",
            root_trans=self.qpos[:, :3],
            root_ori=self.qpos[:, XYZW_COLUMNS],
            dof_pos=self.qpos[:, 7:],
        )
        np.save(path, {"fps": fps, **arrays})

    def write_mimickit(self, path, fps):
        frames = np.hstack([self.qpos[:, :3], self.rotations.as_rotvec(), self.qpos[:, 7:]])
        frames = self.repeat_arrays(fps, "f4", frames=frames)["frames"].tolist()
        path.write_bytes(pickle.dumps({"loop_mode": 0, "fps": fps, "frames": frames}))

    def write_lerobot(self, path, fps):
        fingers = np.ones((len(self.qpos), 7))
        state = np.hstack([self.qpos[:, 7:29], fingers, self.qpos[:, 29:], fingers])
        arrays = self.repeat_arrays(fps, "f8", state=state, root_orientation=self.qpos[:, 3:7])
        columns = {
            f"observation.{key}": pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for key, values in arrays.items()
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), path)


CLIP_FORMATS = {  # by description: the file name, the producer's frame rate, and the method that writes it
    "SONIC directory, 14 bodies": ("sonic", 50, ClipWriter.write_sonic),
    "Unitree CSV at 60 Hz": ("unitree.csv", 60, ClipWriter.write_unitree),
    "Unitree 23-joint CSV at 60 Hz": ("unitree_23.csv", 60, ClipWriter.write_unitree_23),
    "BONES-SEED CSV at 120 Hz": ("soma.csv", 120, ClipWriter.write_soma),
    "mjlab npz": ("mjlab.npz", 50, ClipWriter.write_mjlab),
    "UniLab npz": ("unilab.npz", 50, ClipWriter.write_unilab),
    "holosoma npz, 51 bodies": ("holosoma.npz", 50, ClipWriter.write_holosoma),
    "OmniRetarget npz": ("omniretarget.npz", 30, ClipWriter.write_omniretarget),
    "HDMI directory": ("hdmi", 50, ClipWriter.write_hdmi),
    "Isaac Lab AMP npz": ("amp.npz", 60, ClipWriter.write_amp),
    "GMR pickle": ("gmr.pkl", 30, ClipWriter.write_gmr),
    "ASAP joblib file": ("asap.pkl", 30, ClipWriter.write_asap),
    "PHUMA npy": ("phuma.npy", 30, ClipWriter.write_phuma),
    "MimicKit pickle": ("mimickit.pkl", 30, ClipWriter.write_mimickit),
    "LeRobot episode": ("lerobot.parquet", 50, ClipWriter.write_lerobot),
}
