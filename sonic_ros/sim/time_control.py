"""Whether a simulation plays, is paused, or runs a requested number of steps. No I/O."""

import enum
from collections.abc import Callable

from sonic_ros.errors import CommandRejectedError


class RunState(enum.IntEnum):
    """The states of a simulation, with the values of `simulation_interfaces/SimulationState`."""

    STOPPED = 0  # paused, and not stepped since a reset
    PLAYING = 1
    PAUSED = 2
    QUITTING = 3


class TimeControl:
    """Decides whether the physics may advance. A step is one control period. Use it only in the physics thread.

    Attributes:
        state: Remains `PAUSED` while requested steps run.
        remaining_step_count: The requested steps that are not complete.
    """

    def __init__(self) -> None:
        self.state = RunState.PLAYING
        self.remaining_step_count = 0
        self._on_steps_done: Callable[[str], None] = lambda error: None
        self._is_step_running = False

    @property
    def may_advance(self) -> bool:
        """The simulation plays, or has steps to run."""
        return self.state is RunState.PLAYING or self.remaining_step_count > 0

    def set_state(self, state: RunState) -> None:
        """Enter `state`, and cancel the remaining steps."""
        self.state = state
        self.cancel_steps(f"the simulation's state was set to {state.name.lower()}")

    def request_steps(self, step_count: int, on_done: Callable[[str], None]) -> None:
        """Run `step_count` steps, and then call `on_done` with "", or with the reason for their cancellation.

        Raises:
            CommandRejectedError: The simulation is not paused, or is still running the steps of another request.
        """
        if self.state is not RunState.PAUSED:
            hint = "play it, and then pause it" if self.state is RunState.STOPPED else "pause it"
            raise CommandRejectedError(
                f"the simulation is {self.state.name.lower()}; {hint} with sim/set_simulation_state"
            )
        if self.remaining_step_count:
            raise CommandRejectedError(
                f"{self.remaining_step_count} steps of another request remain; set the state to paused to cancel them"
            )
        self.remaining_step_count = step_count
        self._on_steps_done = on_done
        if not step_count:
            on_done("")

    def begin_step(self) -> None:
        """Record that the physics advances. A step that began before a request does not count towards it."""
        self._is_step_running = self.remaining_step_count > 0

    def complete_step(self) -> None:
        """Record that the controller has responded to the latest state."""
        if self._is_step_running:
            self._is_step_running = False
            self.remaining_step_count -= 1
            if not self.remaining_step_count:
                self._on_steps_done("")

    def cancel_steps(self, reason: str) -> None:
        """End the current request, if there is one, with an error that names `reason`."""
        remaining_step_count = self.remaining_step_count
        self.remaining_step_count = 0
        self._is_step_running = False
        if remaining_step_count:
            self._on_steps_done(f"{reason}, with {remaining_step_count} steps remaining")
