"""MuJoCo's viewer window. It renders a copy of the robot in a separate thread, so it cannot slow the physics."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reference import SMPL_MODE
from sonic_ros.robot.joints import CONTROL_RATE, NAMES
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.robot.rotations import quat_to_matrix
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.scenes.ground import find_ground_height
from sonic_ros.sim.world import build_world_spec
from sonic_ros.viewer.reference_model import ReferenceModel, add_markers

_FRAME_PERIOD = 1 / 30  # s
_REFERENCE_OFFSET = np.array([0.4, 0.7])  # m from the robot; to its right in the initial camera view
_GLFW_KEY_SPACE = 32
_GLFW_KEY_RIGHT = 262
_GLFW_KEY_LEFT = 263


@contextlib.contextmanager
def _open_window(model: Any, data: Any, key_callback: Callable[[int], None] | None = None) -> Iterator[Any]:
    from mujoco import viewer  # loads GLFW, which a headless machine may lack

    try:
        with viewer.launch_passive(
            model, data, key_callback=key_callback, show_left_ui=False, show_right_ui=False
        ) as window:
            camera = window.cam
            camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
            camera.trackbodyid = model.body("pelvis").id
            camera.distance = 2.8
            camera.azimuth = 150
            camera.elevation = -15
            yield window
    finally:
        time.sleep(0.3)  # the render thread must end before Python exits


def _fill_missing_height(kinematics: Kinematics, qpos: Floats) -> Floats:
    """Put the soles on the floor if the height in `qpos` is 0, as it is for streams and some clips."""
    if qpos[2] == 0:
        kinematics.set_pose(qpos[3:7].tolist(), qpos[7:])
        qpos[2] = -kinematics.get_sole_corners()[..., 2].min()
    return qpos


class ReferenceOverlay:
    """Draws the reference model beside the robot, and markers at the wrist and head targets."""

    def __init__(self, model: Any) -> None:
        self._reference_model = ReferenceModel(model)
        self._kinematics = Kinematics()
        self._qpos = model.qpos0.copy()
        # Every entry of `qpos` except the fingers.
        self._body_qpos_indices = [*range(7), *(model.joint(name).qposadr[0] for name in NAMES)]

    def draw_tick(self, scene: Any, tick: Any, robot_qpos: Floats, ground_height: float = 0.0) -> None:
        """Append the reference and the targets of `tick`, a `sonic_ros/msg/Tick`, to an `MjvScene`.

        The reference stands at `ground_height`, in m.
        """
        uses_external_token = len(tick.token) and not tick.encoder_ran
        if not tick.policy_ran or uses_external_token:
            return
        if len(tick.reference_q) and tick.encoder_mode != SMPL_MODE:
            position = (*(robot_qpos[:2] + _REFERENCE_OFFSET), tick.reference_position[2])
            reference_qpos = np.array([*position, *tick.reference_quat, *tick.reference_q])
            self._qpos[self._body_qpos_indices] = _fill_missing_height(self._kinematics, reference_qpos)
            self._qpos[2] += ground_height
            self._reference_model.add_to_scene(scene, self._qpos)
        if tick.targets_given:
            pelvis_rotation = quat_to_matrix(robot_qpos[3:7].tolist())
            target_offsets = np.reshape(tick.target_positions, (3, 3)) @ pelvis_rotation.T
            add_markers(scene, robot_qpos[:3] + target_offsets, radius=0.03)


def show_robot(robot: SimulatedG1, stop_event: threading.Event, take_tick: Callable[[], Any]) -> None:
    """Show the robot, its scene and its reference in a window.

    Args:
        robot: The simulated robot.
        stop_event: Closes the window when set, and is set when the window is closed.
        take_tick: Returns the newest `sonic_ros/msg/Tick`, or None if there is no new one.
    """
    model = build_world_spec(robot.world, has_visuals=True).compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value  # only the poses are needed
    data = mujoco.MjData(model)
    overlay = ReferenceOverlay(model)
    tick = None
    with _open_window(model, data) as window:
        while window.is_running() and not stop_event.wait(_FRAME_PERIOD):
            with window.lock():
                data.qpos[:] = robot.data.qpos
                data.time = robot.data.time
                mujoco.mj_fwdPosition(model, data)
                window.user_scn.ngeom = 0
                tick = take_tick() or tick
                if tick:
                    ground_height = find_ground_height(model, data, data.qpos[:3]) or 0.0
                    overlay.draw_tick(window.user_scn, tick, data.qpos, ground_height)
            window.sync()
            if not robot.is_supported:
                robot.data.xfrc_applied[:] = data.xfrc_applied  # forces from dragging with the mouse
        stop_event.set()


class PlaybackCursor:
    """The playback position of `show_clips`.

    Attributes:
        frame: Fractional frame index.
        is_paused: Whether playback is paused.
    """

    def __init__(self) -> None:
        self.frame = 0.0
        self.is_paused = False

    def handle_key(self, key_code: int) -> None:
        """Toggle the pause on Space. Pause and step by one frame on the left and right arrows."""
        if key_code == _GLFW_KEY_SPACE:
            self.is_paused = not self.is_paused
        elif key_code in (_GLFW_KEY_LEFT, _GLFW_KEY_RIGHT):
            self.frame += 1 if key_code == _GLFW_KEY_RIGHT else -1
            self.is_paused = True


def show_clips(clips: list[Motion], *, once: bool = False) -> None:
    """Play the clips in sequence without physics, in a loop or `once`, until the window is closed."""
    model = build_spec(has_visuals=True, has_body_collisions=False).compile()
    data = mujoco.MjData(model)
    kinematics = Kinematics()
    cursor = PlaybackCursor()
    qpos_frames = np.vstack([compute_motion_qpos(clip) for clip in clips])
    start_indices = np.cumsum([0, *map(len, clips)])
    with _open_window(model, data, cursor.handle_key) as window:
        previous_time = time.monotonic()
        while window.is_running() and not (once and cursor.frame >= len(qpos_frames)):
            frame_index = int(cursor.frame % len(qpos_frames))
            clip_index = int(np.searchsorted(start_indices, frame_index, side="right")) - 1
            with window.lock():
                data.qpos[:] = _fill_missing_height(kinematics, qpos_frames[frame_index])
                mujoco.mj_fwdPosition(model, data)
            clip = clips[clip_index]
            caption = f"{clip.name}: {frame_index - start_indices[clip_index]} of {len(clip)}"
            window.set_texts((None, None, caption, None))
            window.sync()
            time.sleep(_FRAME_PERIOD / 2)
            now = time.monotonic()
            if not cursor.is_paused:
                cursor.frame += (now - previous_time) * CONTROL_RATE
            previous_time = now
