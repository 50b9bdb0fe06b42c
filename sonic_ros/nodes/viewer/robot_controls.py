"""The controls of the robot's life cycle, its driving, its clips and its wrists."""

from typing import Any

import viser

from sonic_ros.nodes.viewer.clip_controls import ClipControls
from sonic_ros.nodes.viewer.command_client import CommandClient
from sonic_ros.nodes.viewer.confirmations import open_confirmation
from sonic_ros.nodes.viewer.driver import Driver
from sonic_ros.nodes.viewer.event_queue import EventQueue
from sonic_ros.nodes.viewer.wrist_targets import WristTargets
from sonic_ros.planning.modes import LOW_HEIGHT_RANGE
from sonic_ros.viewer.browser.input_channel import DriveAxes

_AUTOMATIC_MODE = "automatic"


class RobotControls:
    """Adds its elements at the current position of `gui`."""

    def __init__(
        self,
        gui: viser.GuiApi,
        events: EventQueue,
        commands: CommandClient,
        driver: Driver,
        wrist_targets: WristTargets,
    ) -> None:
        self._events = events
        self._commands = commands
        self._driver = driver
        self._wrist_targets = wrist_targets
        buttons = gui.add_button_group("Robot", ["Prepare", "Start", "Damp", "Reset"])
        events.connect(buttons.on_click, self._handle_life_cycle_button)
        self._driving_section = gui.add_folder("Driving", visible=False)
        with self._driving_section:
            self._mode_dropdown = gui.add_dropdown("Mode", [_AUTOMATIC_MODE])
            self._speed_slider = gui.add_slider(
                "Speed (%)", 10, 100, 5, round(100 * driver.speed_fraction), marks=()
            )
            self._height_slider = gui.add_slider(
                "Height (m)", *LOW_HEIGHT_RANGE, 0.01, driver.height, marks=()
            )
        events.connect(self._mode_dropdown.on_update, self._select_mode)
        self._clip_controls = ClipControls(gui, events, commands)
        self._wrist_checkbox = gui.add_checkbox("Drag the wrists", False, visible=False)

    def set_capabilities(self, capabilities: Any) -> None:
        """Offer what a `sonic_ros/msg/Capabilities` lists."""
        self._driving_section.visible = capabilities.accepts_velocity or bool(capabilities.planner_modes)
        self._mode_dropdown.options = [_AUTOMATIC_MODE, *capabilities.planner_modes]
        self._mode_dropdown.visible = bool(capabilities.planner_modes)
        self._clip_controls.set_clip_names(capabilities.clips)
        self._wrist_checkbox.visible = capabilities.accepts_targets

    def _handle_life_cycle_button(self, label: str, client: viser.ClientHandle) -> None:
        commands = self._commands
        if label == "Prepare":
            open_confirmation(
                client,
                self._events,
                action="Take over the motors",
                hazard="The robot ramps to its default pose, and does not balance until you press Start.",
                checkbox_label="The robot is supported",
                on_confirm=lambda: commands.call_service("sonic/prepare", supported=True),
            )
        elif label == "Damp":
            open_confirmation(
                client,
                self._events,
                action="Damp the robot",
                hazard="A standing robot collapses. To stop it and keep it balancing, cancel and use Halt.",
                on_confirm=lambda: commands.call_service("sonic/damp"),
            )
        elif label in ("Start", "Reset"):
            self.cancel_streams()
            commands.call_service(f"sonic/{label.lower()}")

    def _select_mode(self, name: str, _client: object) -> None:
        self._driver.select_mode(None if name == _AUTOMATIC_MODE else name)

    def cancel_streams(self) -> None:
        """Stop the driving, a planner mode and the wrist targets, so that none resumes without a new request."""
        self._driver.cancel_input()
        if self._mode_dropdown.value != _AUTOMATIC_MODE:
            self._mode_dropdown.value = _AUTOMATIC_MODE  # type: ignore[misc]
        if self._wrist_checkbox.value:
            self._wrist_checkbox.value = False  # type: ignore[misc]
        self._wrist_targets.set_enabled(False)

    @property
    def is_stopping(self) -> bool:
        """Whether `update` still has to publish a stop command."""
        return self._driver.is_stopping

    def update(self, axes: DriveAxes | None) -> None:
        """Publish the streamed commands. `axes` are None while no page is responding, which stops them."""
        driver = self._driver
        driver.speed_fraction = min(1.0, max(0.0, self._speed_slider.value / 100))
        driver.height = self._height_slider.value
        self._height_slider.visible = driver.mode is not None and driver.mode.is_low
        driver.update(axes)
        self._wrist_targets.set_enabled(self._wrist_checkbox.value)
        if axes is not None:
            self._wrist_targets.publish_targets()
        self._clip_controls.update()
