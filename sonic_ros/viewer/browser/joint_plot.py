"""A plot of one joint's measured, target and reference angles around the cursor of a recording."""

import numpy as np
import viser

from sonic_ros.recording.frame import JOINT_COUNT
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from sonic_ros.viewer.browser.status_panel import format_panel
from sonic_ros.viewer.recorded_world import JOINT_NAMES

_SERIES_COLORS = {"measured": "#74c0fc", "target": "#ffa94d", "reference": "#51cf66"}
_WINDOW_FRAME_COUNTS = {f"{duration} s": duration * CONTROL_RATE for duration in (1, 4, 10, 30)}
_MIN_RANGE = 0.02  # rad
_MISSING_ANGLES = np.full((len(_SERIES_COLORS), JOINT_COUNT), np.nan)


class JointPlot:
    """The plot and its controls, at the current position of `gui`.

    Attributes:
        dropdowns: The controls. Call `show_frames` after one has changed.
    """

    def __init__(self, gui: viser.GuiApi, reader: FrameReader, *, has_fingers: bool) -> None:
        self._reader = reader
        self._joint_labels = [
            name.removesuffix("_joint") for name in JOINT_NAMES if has_fingers or "_hand_" not in name
        ]
        self._joint_dropdown = gui.add_dropdown("Joint", self._joint_labels, initial_value="left_knee")
        self._window_dropdown = gui.add_dropdown("Window", list(_WINDOW_FRAME_COUNTS), initial_value="4 s")
        self.dropdowns = (self._joint_dropdown, self._window_dropdown)
        # uPlot cannot scale to a series with NaN, so an invisible series that spans the range does.
        series: tuple[viser.uplot.Series, ...] = (
            {"label": "time"},
            *(
                viser.uplot.Series(label=name, stroke=color, width=1.5, auto=False, points={"show": False})
                for name, color in _SERIES_COLORS.items()
            ),
            {"label": "cursor", "stroke": "#ced4da", "auto": False, "points": {"show": False}},
            {"label": "range", "width": 0, "points": {"show": False}},
        )
        self._plot = gui.add_uplot(
            tuple(np.arange(2.0) for _ in series),
            series,
            scales={"x": {"time": False}},
            legend={"show": False},
            height=260,
            padding=(10, 14, 0, 0),
        )
        self._legend = gui.add_html("")
        self._shown_key: object = None

    def _read_angles(self, frame_index: int, joint_index: int) -> list[float]:
        frame = self._reader.read_frame(frame_index)
        rows = (
            (frame.measured_angles, frame.target_angles, frame.reference_angles) if frame else _MISSING_ANGLES
        )
        return [row[joint_index] for row in rows]

    def show_frames(self, cursor_index: int) -> None:
        """Plot the frames around the frame `cursor_index`."""
        key = (cursor_index, self._joint_dropdown.value, self._window_dropdown.value)
        if key == self._shown_key or key[1] not in self._joint_labels or key[2] not in _WINDOW_FRAME_COUNTS:
            return
        self._shown_key = key
        joint_index = self._joint_labels.index(key[1])
        frame_count = min(_WINDOW_FRAME_COUNTS[key[2]], self._reader.frame_count)
        start_index = min(max(0, cursor_index - frame_count // 2), self._reader.frame_count - frame_count)
        # The cursor's frame occurs twice, for the two ends of its vertical line.
        frame_indices = sorted([*range(start_index, start_index + frame_count), cursor_index])
        angles = np.array([self._read_angles(index, joint_index) for index in frame_indices]).T
        valid_angles = angles[np.isfinite(angles)]
        lower, upper = (valid_angles.min(), valid_angles.max()) if valid_angles.size else (0.0, 0.0)
        limits = (lower - _MIN_RANGE / 2, upper + _MIN_RANGE / 2)
        cursor_offset = cursor_index - start_index
        cursor_line = np.full(len(frame_indices), np.nan)
        cursor_line[cursor_offset : cursor_offset + 2] = limits
        times = np.multiply(frame_indices, CONTROL_PERIOD)
        self._plot.data = (times, *angles.copy(), cursor_line, np.resize(limits, len(times)))
        entries = (
            f'<span style="color: {color}">{name} {"none" if np.isnan(angle) else f"{angle:+.3f}"}</span>'
            for (name, color), angle in zip(_SERIES_COLORS.items(), angles[:, cursor_offset], strict=True)
        )
        self._legend.content = format_panel(" &ensp;".join([*entries, "rad"]))
