"""The services of `simulation_interfaces` that pause, step and reset the simulation, and list its features."""

from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from simulation_interfaces.msg import Result, SimulatorFeatures
from simulation_interfaces.srv import (
    GetSimulationState,
    GetSimulatorFeatures,
    ResetSimulation,
    SetSimulationState,
    StepSimulation,
)
from std_srvs.srv import Trigger

from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.simulator.result_services import (
    ResultError,
    call_handler,
    create_result_service,
    set_error,
)
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.sim.bridge import Bridge
from sonic_ros.sim.entities import Entities
from sonic_ros.sim.time_control import RunState, TimeControl

_FEATURES = (
    SimulatorFeatures.ENTITY_STATE_GETTING,
    SimulatorFeatures.ENTITY_STATE_SETTING,
    SimulatorFeatures.SIMULATION_RESET,
    SimulatorFeatures.SIMULATION_RESET_STATE,
    SimulatorFeatures.SIMULATION_STATE_GETTING,
    SimulatorFeatures.SIMULATION_STATE_SETTING,
    SimulatorFeatures.SIMULATION_STATE_PAUSE,
    SimulatorFeatures.STEP_SIMULATION_SINGLE,
    SimulatorFeatures.STEP_SIMULATION_MULTIPLE,
)
_TIME_NOTE = "the simulated time is never reset"
_Scope = ResetSimulation.Request


def _get_features(_request: Any, response: Any) -> Any:
    response.features.features = list(_FEATURES)
    response.features.custom_info = (
        f"sonic_ros: a step is one control period of {CONTROL_PERIOD:g} s; {_TIME_NOTE}"
    )
    return response


class SimulationServices:
    """Serves each request in the physics thread, through `call_queue`."""

    def __init__(
        self, node: Node, call_queue: CallQueue, time_control: TimeControl, bridge: Bridge, entities: Entities
    ) -> None:
        self._node = node
        self._call_queue = call_queue
        self._time_control = time_control
        self._bridge = bridge
        self._entities = entities
        self._controller_reset_client = node.create_client(Trigger, "sonic/reset")
        node.create_service(GetSimulatorFeatures, "sim/get_simulator_features", _get_features)
        create_result_service(
            node, call_queue, GetSimulationState, "sim/get_simulation_state", self._get_state
        )
        create_result_service(
            node, call_queue, SetSimulationState, "sim/set_simulation_state", self._set_state
        )
        create_result_service(node, call_queue, ResetSimulation, "sim/reset_simulation", self._handle_reset)
        node.create_service(
            StepSimulation, "sim/step_simulation", self._handle_step, callback_group=ReentrantCallbackGroup()
        )

    def _get_state(self, _request: Any, response: Any) -> None:
        response.state.state = int(self._time_control.state)

    def _set_state(self, request: Any, _response: Any) -> None:
        time_control = self._time_control
        if request.state.state not in list(RunState):
            raise ResultError(
                Result.RESULT_FEATURE_UNSUPPORTED,
                f"state is {request.state.state}; expected 0 (stopped), 1 (playing), 2 (paused) or 3 (quitting)",
            )
        state = RunState(request.state.state)
        if state is time_control.state and not time_control.remaining_step_count:
            raise ResultError(
                SetSimulationState.Response.ALREADY_IN_TARGET_STATE,
                f"the simulation is already {state.name.lower()}",
            )
        if state is RunState.PAUSED and time_control.state is RunState.STOPPED:
            raise ResultError(
                SetSimulationState.Response.INCORRECT_TRANSITION,
                "a stopped simulation cannot be paused; to step from the start, pause a playing one and call "
                "sim/reset_simulation",
            )
        if state is RunState.STOPPED:
            self._reset_simulation()
        time_control.set_state(state)

    def _reset_simulation(self) -> None:
        self._bridge.inject_fault("none")
        self._entities.reset_world()
        client = self._controller_reset_client
        if client.service_is_ready():  # the controller rejects the request unless it is damping
            client.call_async(Trigger.Request())

    def _handle_reset(self, request: Any, response: Any) -> None:
        if request.scope in (_Scope.SCOPE_DEFAULT, _Scope.SCOPE_ALL):
            response.result.error_message = _TIME_NOTE
        elif request.scope & ~_Scope.SCOPE_SPAWNED != _Scope.SCOPE_STATE:  # no entity is ever spawned
            raise ResultError(
                Result.RESULT_FEATURE_UNSUPPORTED,
                f"scope is {request.scope}; expected 0, 255 or 2 (state), since {_TIME_NOTE} and nothing is spawned",
            )
        self._reset_simulation()

    async def _handle_step(self, request: Any, response: Any) -> Any:
        """Respond once the steps are complete. Meanwhile, the executor serves other requests."""
        error_future = Future()

        def complete_request(error: str) -> None:
            error_future.set_result(error)
            if self._node.executor:
                self._node.executor.wake()

        def request_steps(_request: Any, _response: Any) -> None:
            self._time_control.request_steps(request.steps, complete_request)

        call_handler(self._call_queue, request_steps, request, response)
        if response.result.result == Result.RESULT_OK:
            error = await error_future
            if error:
                set_error(response, CommandRejectedError(error))
        return response
