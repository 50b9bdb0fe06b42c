"""The planner network, which maps a command and four context rows to one or two seconds of motion."""

import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from sonic_ros.arrays import Tensor
from sonic_ros.errors import InputError
from sonic_ros.inference.engine import GraphEngine
from sonic_ros.inference.graphs import read_signature
from sonic_ros.planning.frames import PLAN_RATE, build_initial_context
from sonic_ros.planning.modes import MODES, ZERO_VECTOR, Locomotion, compute_direction, get_mode
from sonic_ros.planning.velocity_limits import VelocityRange, read_velocity_range
from sonic_ros.robot.joints import DEFAULT_POSE, NAMES, QPOS_SIZE

_V0_MODE_COUNT = 4
_V0_INPUT_COUNT = 6
_OUTPUT_NAMES = {"mujoco_qpos", "num_pred_frames"}

# The self-check's requests.
_PROBE_POSITION = (2.0, -1.0)  # m
_PROBE_SPEED = 0.8  # m/s
_PROBE_TURN = 0.5  # rad
_PROBE_LOW_HEIGHT = 0.6  # m
_PROBE_GAIT_FREQUENCY = 6.0  # rad/s
_PROBE_JOINT_AMPLITUDES = {
    "hip_pitch": 0.35,
    "knee": 0.4,
    "ankle_pitch": -0.15,
    "shoulder_pitch": -0.25,
}  # rad


class PlanRequest(NamedTuple):
    """The input of one planner run.

    Attributes:
        tick: Identifies the request, and is echoed in the plan.
        context: (4, 36) qpos rows at 30 Hz, from which the plan continues.
        command: The command to plan for.
    """

    tick: int
    context: Tensor
    command: Locomotion


class Plan(NamedTuple):
    """The output of one planner run.

    Attributes:
        tick: That of the request.
        rows: (n, 36) qpos rows at 30 Hz, with the joints in hardware order.
        error: Why there are no rows; empty on success.
    """

    tick: int
    rows: Tensor
    error: str = ""


def build_planner_inputs(request: PlanRequest) -> dict[str, Any]:
    """Return the value of every input tensor, by name. A V0 planner has only the first six."""
    command = request.command
    return {
        "context_mujoco_qpos": request.context,
        "mode": command.mode,
        "target_vel": command.speed,
        "movement_direction": command.movement,
        "facing_direction": command.facing,
        "random_seed": 1234,
        "height": command.height,
        "has_specific_target": 0,
        "specific_target_positions": 0.0,
        "specific_target_headings": 0.0,
        "allowed_pred_num_tokens": (0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0),  # plans of 36, 40 or 44 rows
    }


def _build_moving_context(heading: float) -> Tensor:
    """Return the context of a walk away from the origin, in mid-stride, towards `heading` in rad."""
    context = build_initial_context(DEFAULT_POSE)
    times = np.arange(len(context))[:, None] / PLAN_RATE
    context[:, :2] = np.add(_PROBE_POSITION, _PROBE_SPEED * times * compute_direction(heading)[:2])
    context[:, 3:7] = (np.cos(heading / 2), 0, 0, np.sin(heading / 2))
    swing = np.sin(_PROBE_GAIT_FREQUENCY * times + heading)
    for joint_name, amplitude in _PROBE_JOINT_AMPLITUDES.items():
        columns = [7 + NAMES.index(f"{side}_{joint_name}_joint") for side in ("left", "right")]
        context[:, columns] += swing * (amplitude, -amplitude)
    return context


def build_probe_requests(spec: "PlannerSpec") -> list[PlanRequest]:
    """Return two requests for each mode of a planner: from rest, and in a turn from a walk."""
    requests = []
    for mode_number in filter(spec.has_mode, range(len(MODES))):
        mode = get_mode(mode_number)
        height = _PROBE_LOW_HEIGHT if mode.is_low else -1.0
        heading = float(mode_number + 1)  # rad; these are spread around the circle
        for context, facing, speed in (
            (build_initial_context(DEFAULT_POSE), compute_direction(0), -1.0),
            (
                _build_moving_context(heading),
                compute_direction(heading + _PROBE_TURN),
                max(mode.speed_range or [-1.0]),
            ),
        ):
            movement = ZERO_VECTOR if mode.is_static else facing
            requests.append(PlanRequest(0, context, Locomotion(mode_number, movement, facing, speed, height)))
    return requests


def _create_failed_plan(request: PlanRequest, error: str) -> Plan:
    return Plan(request.tick, request.context[:0], error)


class PlannerSpec(NamedTuple):
    """The capabilities of a planner file.

    Attributes:
        mode_count: A mode from this number on is sent as idle, as upstream does.
        known_modes: The modes that the file lists, if it does. Other modes are then rejected.
        velocity_range: The range that the file states, if it does.
    """

    mode_count: int = len(MODES)
    known_modes: frozenset[int] | None = None
    velocity_range: VelocityRange | None = None

    def has_mode(self, mode: int) -> bool:
        """Return whether the planner can plan in `mode`."""
        return mode < self.mode_count and (self.known_modes is None or mode in self.known_modes)


def read_planner_spec(path: Path, mode_count: int = 0) -> PlannerSpec:
    """Validate a planner's graph, and return its capabilities.

    Args:
        path: The ONNX file.
        mode_count: Overrides the file's metadata. Without either, a V0 graph has 4 modes and any other 27.

    Raises:
        InputError: The graph's inputs or outputs are not those of a SONIC planner.
    """
    signature = read_signature(path)
    input_names = list(
        build_planner_inputs(PlanRequest(0, build_initial_context(DEFAULT_POSE), Locomotion()))
    )
    has_planner_inputs = set(signature.inputs) in (set(input_names), set(input_names[:_V0_INPUT_COUNT]))
    if not (has_planner_inputs and _OUTPUT_NAMES.issubset(signature.outputs)):
        raise InputError(
            f"{path}: this is no SONIC planner; its inputs are {list(signature.inputs)} and its outputs are "
            f"{list(signature.outputs)}. Specify planner_sonic.onnx, or disable the planner (planner:=none)."
        )
    default_mode_count = _V0_MODE_COUNT if len(signature.inputs) == _V0_INPUT_COUNT else len(MODES)
    listed_modes = signature.metadata.get("planner_modes")
    return PlannerSpec(
        mode_count or int(signature.metadata.get("planner_mode_count", default_mode_count)),
        frozenset(map(int, listed_modes.split(","))) if listed_modes else None,
        read_velocity_range(signature.metadata, path),
    )


class Planner:
    """Runs the planner network in the calling thread."""

    def __init__(self, engine: GraphEngine) -> None:
        self.engine = engine

    @classmethod
    def from_file(
        cls,
        path: Path,
        spec: PlannerSpec,
        backend: str = "auto",
        fp16: bool = False,
        *,
        is_exclusive: bool = False,
    ) -> "Planner":
        """Open a planner.

        Args:
            path: The ONNX file.
            spec: The result of `read_planner_spec`. It selects the modes with which the backend is verified.
            backend: The name of an inference backend.
            fp16: Allow half precision.
            is_exclusive: The control loop waits for each plan, so the planner may use every core.
        """
        from sonic_ros.inference.backends.loader import open_graph  # ONNX Runtime is slow to import

        input_specs = read_signature(path).inputs
        probes = [
            {name: np.broadcast_to(inputs[name], tensor.shape) for name, tensor in input_specs.items()}
            for inputs in map(build_planner_inputs, build_probe_requests(spec))
        ]
        return cls(open_graph(path, backend=backend, fp16=fp16, probes=probes, is_exclusive=is_exclusive))

    def compute_plan(self, request: PlanRequest) -> Plan:
        """Run the network. A failure is returned in `Plan.error`, and never raised."""
        inputs = build_planner_inputs(request)
        try:
            for name, buffer in self.engine.inputs.items():
                buffer[...] = inputs[name]
            self.engine.run()
        except Exception as error:  # whatever the engine raises, the robot must keep balancing
            return _create_failed_plan(request, f"the planner failed: {error}")
        rows = self.engine.outputs["mujoco_qpos"].reshape(-1, QPOS_SIZE)
        row_count = int(self.engine.outputs["num_pred_frames"].item())
        if not 0 <= row_count <= len(rows):
            return _create_failed_plan(
                request, f"the planner's num_pred_frames is {row_count}; expected 0 to {len(rows)}"
            )
        return Plan(request.tick, rows[:row_count].copy())


class PlannerServer:
    """Serves a controller that may repeat its request, and that may not have the planner's file."""

    def __init__(self, planner: Planner, spec: PlannerSpec) -> None:
        self._planner = planner
        self._spec = spec
        self._plan_cache: dict[tuple[int, bytes, Locomotion], Plan] = {}  # only the latest plan

    def compute_plan(self, request: PlanRequest) -> Plan:
        """Return the plan for `request`. A repeated request is served without running the network."""
        mode = request.command.mode
        if not self._spec.has_mode(mode):
            return _create_failed_plan(
                request,
                f"the hosted planner has no mode {get_mode(mode).name}; request another mode, or a lower speed",
            )
        # The tick alone would match a request of a controller that has been restarted.
        cache_key = (request.tick, request.context.tobytes(), request.command)
        if cache_key not in self._plan_cache:
            self._plan_cache = {cache_key: self._planner.compute_plan(request)}
        return self._plan_cache[cache_key]


class PlannerThread:
    """Runs a planner in a background thread. A newer request replaces one that is still queued.

    Args:
        planner: Computes the plans.
        on_plan: Called with each plan, in the background thread.
    """

    def __init__(self, planner: Planner | PlannerServer, on_plan: Callable[[Plan], None]) -> None:
        self._requests: SimpleQueue[PlanRequest | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._serve_requests, args=(planner, on_plan), name="planner", daemon=True
        )
        self._thread.start()

    def _serve_requests(self, planner: Planner | PlannerServer, on_plan: Callable[[Plan], None]) -> None:
        while True:
            request = self._requests.get()
            if request is None:
                return
            if self._requests.empty():
                on_plan(planner.compute_plan(request))

    def submit_request(self, request: PlanRequest) -> None:
        """Queue `request`, and return immediately."""
        self._requests.put(request)

    def close(self) -> None:
        """Stop the thread, waiting at most 1 s for a plan in progress."""
        self._requests.put(None)
        self._thread.join(timeout=1.0)
