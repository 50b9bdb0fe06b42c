"""The playback controls of a recording or a clip."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import viser

from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from sonic_ros.viewer.browser.gui_events import connect_user_event
from sonic_ros.viewer.browser.server import PageServer

FRAME_PERIOD = 1 / 30  # s between updates of the page
_IDLE_PERIOD = 0.25  # s, likewise while nothing plays
_SPEEDS = {f"{speed:g}x": speed for speed in (0.1, 0.25, 0.5, 1, 2, 4, 10)}
_STEP_FRAME_COUNTS = {"-1 s": -CONTROL_RATE, "-1 tick": -1, "+1 tick": 1, "+1 s": CONTROL_RATE}
_MAX_MARKER_COUNT = 100
_MAX_LABELED_MARKER_COUNT = 3
_MAX_LABEL_LENGTH = 16
_MARKER_STYLE = "<style>.mantine-Slider-markLabel { color: #ff6b6b; font-weight: 700; }</style>"


class Timeline:
    """A slider, and controls to play, pause and step, at the current position of `server.gui`. Space toggles.

    Playback advances only while a page is visible. Call `set_range` before the other methods.

    Attributes:
        frame_count: The number of frames, at 50 Hz.
    """

    def __init__(self, server: PageServer, *, is_playing: bool) -> None:
        self.frame_count = 1
        self._server = server
        self._position = 0.0  # frames
        self._slider_index = 0  # the frame that the slider shows
        self._is_playing = is_playing
        self._update_time = time.monotonic()
        self._lock = threading.RLock()
        self._input_event = threading.Event()
        gui = server.gui
        self._marker_style = gui.add_html("")
        self._slider: Any = gui.add_html("")  # reserves the slider's position
        self._play_button = gui.add_button("Play")
        self.connect_input(self._play_button.on_click, lambda _: self._toggle_playback())
        step_buttons = gui.add_button_group("Step", list(_STEP_FRAME_COUNTS))
        self.connect_input(
            step_buttons.on_click,
            lambda label: self.seek_frame(self.frame_index + _STEP_FRAME_COUNTS.get(label, 0)),
        )
        self._speed_dropdown = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        server.inputs.space_callback = self._toggle_playback

    @property
    def frame_index(self) -> int:
        """The frame at the cursor."""
        return min(int(self._position), self.frame_count - 1)

    def connect_input(self, register_callback: Callable[[Any], Any], handler: Callable[[Any], None]) -> None:
        """Call `handler` with a control's value when a user changes it, and end `wait_for_update`.

        Args:
            register_callback: The control's `on_click` or `on_update`.
            handler: Runs in the server's thread, so it must not block.
        """

        def handle_event(value: Any, _client: object) -> None:
            handler(value)
            self._input_event.set()

        connect_user_event(register_callback, handle_event)

    def set_range(self, frame_count: int, markers: Mapping[int, str]) -> None:
        """Set the number of frames, and the label of each marked frame."""
        self.frame_count = frame_count
        has_labels = len(markers) <= _MAX_LABELED_MARKER_COUNT
        marks = tuple(
            (round(index * CONTROL_PERIOD, 2), label[:_MAX_LABEL_LENGTH] if has_labels else "▲")
            for index, label in list(markers.items())[-_MAX_MARKER_COUNT:]
        )
        self._marker_style.content = _MARKER_STYLE if marks else ""
        previous_slider = self._slider  # viser cannot change a slider's marks
        self._slider = self._server.gui.add_slider(
            "Time (s)",
            0.0,
            round(max(frame_count - 1, 1) * CONTROL_PERIOD, 2),
            CONTROL_PERIOD,
            round(self.frame_index * CONTROL_PERIOD, 2),
            marks=marks or None,
            order=previous_slider.order,
        )
        previous_slider.remove()
        self.connect_input(self._slider.on_update, self._follow_slider)

    def _follow_slider(self, seconds: float) -> None:
        with self._lock:
            self.seek_frame(seconds * CONTROL_RATE + 0.5)
            self._slider_index = self.frame_index

    def seek_frame(self, frame_index: float, *, should_pause: bool = True) -> None:
        """Move the cursor to the nearest valid frame."""
        with self._lock:
            self._position = int(min(frame_index, self.frame_count - 1)) if frame_index > 0 else 0
            self._is_playing &= not should_pause

    def _toggle_playback(self) -> None:
        with self._lock:
            self._is_playing = not self._is_playing
            self._update_time = time.monotonic()
            if self._is_playing and self.frame_index == self.frame_count - 1:
                self._position = 0
        self._input_event.set()

    def wait_for_update(self) -> bool:
        """Wait for the page's next frame and advance the cursor. Return whether playback has passed the end."""
        is_advancing = self._is_playing and self._server.inputs.has_visible_page
        time.sleep(max(0.0, self._update_time + FRAME_PERIOD - time.monotonic()))
        if not is_advancing:
            self._input_event.wait(_IDLE_PERIOD)
        self._input_event.clear()
        with self._lock:
            now = time.monotonic()
            if is_advancing and self._is_playing:
                speed = _SPEEDS.get(self._speed_dropdown.value, 1)
                self._position += (now - self._update_time) * speed * CONTROL_RATE
            self._update_time = now
            has_ended = self._is_playing and self._position >= self.frame_count
            if self._slider_index != self.frame_index:  # otherwise a write could undo a user's drag
                self._slider_index = self.frame_index
                self._slider.value = round(self.frame_index * CONTROL_PERIOD, 2)
        self._play_button.label = "Pause" if self._is_playing else "Play"
        self._play_button.icon = viser.Icon.PLAYER_PAUSE if self._is_playing else viser.Icon.PLAYER_PLAY
        return has_ended
