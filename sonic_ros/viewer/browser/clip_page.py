"""The page of `sonic view CLIP`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.mujoco_model import build_spec
from sonic_ros.text import escape_text
from sonic_ros.viewer.browser.server import PageServer
from sonic_ros.viewer.browser.status_panel import StatusPanel
from sonic_ros.viewer.browser.timeline import Timeline
from sonic_ros.viewer.browser.world_display import WorldDisplay
from sonic_ros.viewer.recorded_world import compute_standing_height


class ClipPage:
    """Plays clips in sequence, without physics.

    Args:
        server: The page's server.
        clips: At least one, each with joint angles.
        once: End `run_page` after the last clip, instead of repeating.
    """

    def __init__(self, server: PageServer, clips: Sequence[Motion], *, once: bool = False) -> None:
        self._server = server
        self._clips = clips
        self._should_exit_at_end = once
        self._display = WorldDisplay(
            server, build_spec(has_visuals=True, has_body_collisions=False).compile()
        )
        self._kinematics = Kinematics()
        gui = server.gui
        self._status_panel = StatusPanel(gui)
        self._labels = [f"{index + 1}. {escape_text(clip.name)}" for index, clip in enumerate(clips)]
        self._clip_dropdown: Any = gui.add_dropdown("Clip", self._labels, visible=len(clips) > 1)
        self._timeline = Timeline(server, is_playing=True)
        self._timeline.connect_input(self._clip_dropdown.on_update, lambda _: None)
        self._repeat_checkbox = gui.add_checkbox("Repeat clip", False, visible=len(clips) > 1)
        self._follow_checkbox = gui.add_checkbox("Follow robot", True)
        self._clip_index = 0
        self._qpos_frames: Floats = np.empty(0)

    def _select_clip(self, clip_index: int) -> None:
        self._clip_index = clip_index
        self._qpos_frames = compute_motion_qpos(self._clips[clip_index])
        self._clip_dropdown.value = self._labels[clip_index]
        self._timeline.seek_frame(0, should_pause=False)
        self._timeline.set_range(len(self._qpos_frames), {})

    def _show_frame(self, frame_index: int) -> None:
        clip = self._clips[self._clip_index]
        qpos = self._qpos_frames[frame_index].copy()
        qpos[2] = qpos[2] or compute_standing_height(self._kinematics, qpos[3:7], qpos[7:])
        self._display.follows_robot = self._follow_checkbox.value
        details = {
            "Frame": f"{frame_index} of {len(clip)}",
            "Duration": f"{len(clip) * CONTROL_PERIOD:.2f} s",
        }
        with self._server.atomic():
            self._display.show_qpos(qpos)
            self._status_panel.show_state(clip.name, details)

    def run_page(self) -> None:
        """Update the page until the process is interrupted."""
        self._select_clip(0)
        while True:
            self._show_frame(self._timeline.frame_index)
            has_ended = self._timeline.wait_for_update()
            selected_label = self._clip_dropdown.value
            if selected_label != self._labels[self._clip_index] and selected_label in self._labels:
                self._select_clip(self._labels.index(selected_label))
            elif has_ended:
                next_index = self._clip_index + (not self._repeat_checkbox.value)
                if self._should_exit_at_end and next_index == len(self._clips):
                    return
                if next_index % len(self._clips) == self._clip_index:
                    self._timeline.seek_frame(0, should_pause=False)
                else:
                    self._select_clip(next_index % len(self._clips))
