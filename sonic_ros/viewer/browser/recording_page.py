"""The page of `sonic view LOG.mcap`."""

import threading

import numpy as np

from sonic_ros.recording.fault_search import Fault, FaultSearch
from sonic_ros.recording.frame import Frame
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.robot.joints import CONTROL_PERIOD, NUM_JOINTS
from sonic_ros.viewer.browser.joint_plot import JointPlot
from sonic_ros.viewer.browser.server import PageServer
from sonic_ros.viewer.browser.status_panel import (
    AlertLevel,
    StatusPanel,
    add_status_tab,
    format_alert,
    format_panel,
)
from sonic_ros.viewer.browser.timeline import Timeline
from sonic_ros.viewer.browser.world_display import WorldDisplay
from sonic_ros.viewer.recorded_world import RecordedWorld

_PLOT_INTERVAL = 3  # updates of the page for each of the plot, while the cursor moves
_MAX_PLOTTED_JUMP = 50  # frames; after a longer one, decoding the plot's frames waits until the cursor stops


class RecordingPage:
    """Shows a recording. The search for its faults continues in the background.

    Args:
        server: The page's server.
        reader: The recording.
        once: Start playing at once, and end `run_page` at the last frame.
    """

    def __init__(self, server: PageServer, reader: FrameReader, *, once: bool = False) -> None:
        self._server = server
        self._reader = reader
        self._should_exit_at_end = once
        self._search = FaultSearch(reader)
        threading.Thread(target=self._search.find_faults, daemon=True).start()
        self._world = RecordedWorld(reader.log.options)
        self._display = WorldDisplay(server, self._world.model)
        gui = server.gui
        self._timeline = Timeline(server, is_playing=once)
        self._timeline.set_range(reader.frame_count, {})
        self._marked_faults: list[Fault] = []
        self._fault_button = gui.add_button("Go to fault", color="red", visible=False)
        self._timeline.connect_input(self._fault_button.on_click, lambda _: self._seek_next_fault())
        self._reference_checkbox = gui.add_checkbox("Reference", True)
        self._follow_checkbox = gui.add_checkbox("Follow robot", True)
        last_frame = reader.read_frame(reader.frame_count - 1)
        has_fingers = last_frame is not None and bool(
            np.isfinite(last_frame.measured_angles[NUM_JOINTS:]).any()
        )
        self._plot = JointPlot(gui, reader, has_fingers=has_fingers)
        for control in (self._reference_checkbox, self._follow_checkbox, *self._plot.dropdowns):
            self._timeline.connect_input(control.on_update, lambda _: None)
        with add_status_tab(gui):
            self._status_panel = StatusPanel(gui)
            self._notices = gui.add_html("")

    def _seek_next_fault(self) -> None:
        frame_indices = [fault.frame_index for fault in self._marked_faults]
        later_indices = [index for index in frame_indices if index > self._timeline.frame_index]
        if frame_indices:
            self._timeline.seek_frame((later_indices or frame_indices)[0])

    def _show_markers(self) -> None:
        faults = self._search.faults
        if len(faults) != len(self._marked_faults):
            self._marked_faults = faults
            self._timeline.set_range(
                self._reader.frame_count, {fault.frame_index: fault.name for fault in faults}
            )
            self._fault_button.label = (
                "Go to fault" if len(faults) == 1 else f"Go to next fault (of {len(faults)})"
            )
            self._fault_button.visible = True

    def _show_notices(self, pose_notice: str) -> None:
        notices = [*self._world.notices, pose_notice, *self._search.describe_losses()]
        lines = [format_alert(notice, "warning") for notice in notices if notice]
        if self._search.progress < 1:
            lines.append(format_alert(f"Searching for faults: {self._search.progress:.0%}", "info"))
        elif not self._search.faults:
            lines.append(format_alert("No fault was found in this recording.", "info"))
        self._notices.content = format_panel("".join(lines))

    def _show_status(self, frame_index: int, frame: Frame | None, *, has_pose: bool) -> None:
        if frame is None:
            self._status_panel.show_state("unknown", {}, [("This tick is corrupt.", "error")])
            return
        fault_text = self._search.describe_fault(frame_index, frame.fault)
        alerts: list[tuple[str, AlertLevel]] = [(fault_text, "error")] if fault_text else []
        alerts += [(cause, "warning") for cause in frame.causes if cause not in fault_text]
        if not has_pose:
            alerts.append(("This tick has no valid robot state.", "warning"))
        duration = (self._reader.frame_count - 1) * CONTROL_PERIOD
        details = {
            "Source": frame.source,
            "Motion": frame.motion,
            "Time": f"{frame_index * CONTROL_PERIOD:.2f} of {duration:.2f} s, tick {frame.tick}",
        }
        self._status_panel.show_state(frame.state, details, alerts)

    def _show_frame(self, frame_index: int) -> None:
        frame = self._reader.read_frame(frame_index)
        pose = self._world.compute_pose(frame)
        self._display.follows_robot = self._follow_checkbox.value
        shows_reference = self._reference_checkbox.value
        with self._server.atomic():
            if pose:
                self._display.show_qpos(pose.qpos)
            self._display.show_reference(pose.reference_qpos if pose and shows_reference else None)
            self._display.show_path(pose.path if pose and shows_reference else None)
            self._display.show_targets(frame.target_positions if frame and shows_reference else None)
            self._show_status(frame_index, frame, has_pose=pose is not None)
            self._show_notices(pose.notice if pose else "")

    def run_page(self) -> None:
        """Update the page until the process is interrupted."""
        previous_index = -1
        update_count = 0
        while True:
            has_ended = self._timeline.wait_for_update()
            frame_index = self._timeline.frame_index
            self._show_markers()
            self._show_frame(frame_index)
            distance = abs(frame_index - previous_index)
            if distance == 0 or (distance <= _MAX_PLOTTED_JUMP and update_count % _PLOT_INTERVAL == 0):
                self._plot.show_frames(frame_index)
            previous_index = frame_index
            update_count += 1
            if has_ended and self._should_exit_at_end:
                return
            if has_ended:
                self._timeline.seek_frame(frame_index)
