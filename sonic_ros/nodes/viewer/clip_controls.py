"""Selects and plays a clip, and shows its progress."""

from collections.abc import Sequence

import viser

from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.viewer.command_client import CommandClient
from sonic_ros.nodes.viewer.event_queue import EventQueue

_MAX_OPTION_COUNT = 100  # the page renders every option of a dropdown
_NO_MATCH = "(no match)"


class ClipControls:
    """A section at the current position of `gui`. It is hidden while the model has no clips."""

    def __init__(self, gui: viser.GuiApi, events: EventQueue, commands: CommandClient) -> None:
        self._commands = commands
        self._clip_names: list[str] = []
        self._section = gui.add_folder("Clips", visible=False)
        with self._section:
            self._filter_field = gui.add_text("Filter", "", visible=False)
            self._dropdown = gui.add_dropdown("Clip", [_NO_MATCH])
            play_button = gui.add_button("Play", icon=viser.Icon.PLAYER_PLAY)
            self._progress_bar = gui.add_progress_bar(0.0)
        events.connect(self._filter_field.on_update, lambda *_: self._update_options())
        events.connect(play_button.on_click, lambda *_: self._play_selected_clip())

    def set_clip_names(self, clip_names: Sequence[str]) -> None:
        """Offer `clip_names`."""
        self._clip_names = list(dict.fromkeys(clip_names))
        self._section.visible = bool(clip_names)
        self._filter_field.visible = len(self._clip_names) > _MAX_OPTION_COUNT
        self._update_options()

    def _update_options(self) -> None:
        words = self._filter_field.value.lower().split()
        matches = [name for name in self._clip_names if all(word in name.lower() for word in words)]
        self._dropdown.options = matches[:_MAX_OPTION_COUNT] or [_NO_MATCH]
        is_truncated = len(matches) > _MAX_OPTION_COUNT
        self._section.label = (
            f"Clips (the first {_MAX_OPTION_COUNT} of {len(matches)})" if is_truncated else "Clips"
        )

    def _play_selected_clip(self) -> None:
        if self._dropdown.value not in self._clip_names:  # the action would also accept a path
            raise CommandRejectedError("no clip is selected")
        self._commands.play_clip(self._dropdown.value)

    def update(self) -> None:
        """Show the progress of the clip that is playing."""
        percentage = float(round(100 * (self._commands.clip_progress or 0.0)))
        if percentage != self._progress_bar.value:
            self._progress_bar.value = percentage  # type: ignore[misc]
