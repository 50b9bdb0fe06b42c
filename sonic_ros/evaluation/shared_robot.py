"""Simulated robots that share one `MjModel`, which is 90 times as large as an `MjData`."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.state import MotorCommand
from sonic_ros.sim.config import FLAT_WORLD, WorldConfig
from sonic_ros.sim.robot import BODY_ACTUATORS, SimulatedG1

_MAX_CACHED_STEP_COUNT = 1024  # a start sequence has about 150, or 300 with a fractional delay
_STATE_SPEC = int(mujoco.mjtState.mjSTATE_INTEGRATION) & ~int(mujoco.mjtState.mjSTATE_TIME)


@dataclass
class SharedModel:
    """What the robots share.

    Attributes:
        model: That of a robot without hands.
        world: The config from which it was built.
        owner: The robot whose gains the model has at present.
        supported_steps: The results of steps in the harness, by all their inputs. Without sensor noise, every
            episode's start sequence has the same ones.
    """

    model: mujoco.MjModel
    world: WorldConfig = FLAT_WORLD
    owner: SimulatedG1 | None = None
    supported_steps: dict[object, tuple[Floats, Floats, Floats]] = field(default_factory=dict)


class SharedModelG1(SimulatedG1):
    """A robot with its own `MjData`. The gains are in the model, so it restores its own before it steps."""

    def __init__(self, shared_model: SharedModel) -> None:
        self._shared_model = shared_model
        super().__init__(world=shared_model.world, model=shared_model.model)

    def apply_command(
        self,
        command: MotorCommand,
        dq: Floats | None = None,
        tau: Floats | None = None,
        actuators: slice = BODY_ACTUATORS,
    ) -> None:
        """Apply and remember the command. A feed-forward term is not supported."""
        assert dq is None and tau is None
        super().apply_command(command, actuators=actuators)
        self._command = command
        self._shared_model.owner = self

    def advance_time(self, seconds: float) -> None:
        """Simulate `seconds` with the gains of this robot's last command."""
        if self._shared_model.owner is not self:
            targets = self.data.ctrl.copy()
            self.apply_command(self._command)
            self.data.ctrl[:] = targets
        if self.is_supported:
            self._advance_supported(seconds)
        else:
            super().advance_time(seconds)

    def _read_state(self) -> Floats:
        state = np.empty(mujoco.mj_stateSize(self.model, _STATE_SPEC))
        mujoco.mj_getState(self.model, self.data, state, _STATE_SPEC)
        return state

    def _advance_supported(self, seconds: float) -> None:
        data = self.data
        steps = self._shared_model.supported_steps
        gains = (self._command.kp.tobytes(), self._command.kd.tobytes())
        key = (self._read_state().tobytes(), gains, self._harness_heading, seconds)
        if key in steps:
            state, data.sensordata[:], data.qfrc_actuator[:] = steps[key]
            mujoco.mj_setState(self.model, data, state, _STATE_SPEC)
            data.time += seconds
            return
        super().advance_time(seconds)
        if len(steps) >= _MAX_CACHED_STEP_COUNT:
            steps.clear()
        steps[key] = (self._read_state(), data.sensordata.copy(), data.qfrc_actuator.copy())
