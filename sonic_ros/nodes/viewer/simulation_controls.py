"""Pushes the simulated robot, and pauses and resets the simulation."""

import viser
from geometry_msgs.msg import Vector3
from simulation_interfaces.msg import SimulationState

from sonic_ros.nodes.viewer.command_client import CommandClient
from sonic_ros.nodes.viewer.event_queue import EventQueue

_PUSH_DIRECTIONS = {"Fwd": (1.0, 0.0), "Back": (-1.0, 0.0), "Left": (0.0, 1.0), "Right": (0.0, -1.0)}
_TARGET_STATES = {"Pause": SimulationState.STATE_PAUSED, "Resume": SimulationState.STATE_PLAYING}


class SimulationControls:
    """A section at the current position of `gui`."""

    def __init__(self, gui: viser.GuiApi, events: EventQueue, commands: CommandClient) -> None:
        self._commands = commands
        with gui.add_folder("Simulation"):
            events.connect(
                gui.add_button_group("World", [*_TARGET_STATES, "Restart"]).on_click, self._change_state
            )
            events.connect(gui.add_button_group("Push", list(_PUSH_DIRECTIONS)).on_click, self._push_robot)
            self._speed_slider = gui.add_slider("Push (m/s)", 0.1, 3.0, 0.1, 0.5, marks=())

    def _change_state(self, label: str, _client: object) -> None:
        if label in _TARGET_STATES:
            state = SimulationState(state=_TARGET_STATES[label])
            self._commands.call_service("sim/set_simulation_state", state=state)
        elif label == "Restart":
            self._commands.call_service("sim/reset_simulation")

    def _push_robot(self, label: str, _client: object) -> None:
        x, y = _PUSH_DIRECTIONS.get(label, (0.0, 0.0))
        speed = self._speed_slider.value
        self._commands.call_service("sim/push", velocity=Vector3(x=speed * x, y=speed * y))
