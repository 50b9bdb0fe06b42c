"""Feed a recording of upstream through the controller, with the recorded network outputs in place of engines.

Usage: python test/parity/replay.py SCENARIO OUT.npz
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from sonic_ros.inference.engine import allocate_policy_buffers
from sonic_ros.inputs.input_router import InputRouter
from sonic_ros.motion.load import load_clips
from sonic_ros.parameters.fields import assign_from_file
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.controller import Controller
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.stage import Stage
from sonic_ros.pipeline.stages.planner import read_plan_request, write_plan
from sonic_ros.planning.planner import Planner, PlannerSpec
from sonic_ros.policy.config import read_observation_config
from sonic_ros.policy.model import ModelFiles
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.recording.debug import DebugMessageBuilder
from sonic_ros.robot import hands
from sonic_ros.robot.joints import CONTROL_PERIOD, NUM_JOINTS, QPOS_SIZE
from sonic_ros.robot.remote import Remote
from sonic_ros.robot.serialization import LowCmd, LowState
from sonic_ros.safety.state_machine import State
from support.rig import REPORTER_ENTRY

PARITY_DIRECTORY = Path(__file__).resolve().parent
GOLDEN = PARITY_DIRECTORY.parent / "golden"
HAND_COMMAND_FIELDS = ("mode", "q", "dq", "tau", "kp", "kd")
# Values of the recording's `input_polls`. With 0, upstream's input thread did not run.
FULL_POLL = 1
EMPTY_POLL = 2  # the thread ran, and read nothing
STATE_LATENCY = 0.012  # s from a state's arrival to upstream's control step
MODE_COUNTS = {"V0": 4, "V1": 20, "V2": 27}
PLANNER_INPUTS = {
    "context_mujoco_qpos": ((4, QPOS_SIZE), np.float32),
    "mode": ((1,), np.int64),
    "target_vel": ((1,), np.float32),
    "movement_direction": ((3,), np.float32),
    "facing_direction": ((3,), np.float32),
    "random_seed": ((1,), np.int64),
    "height": ((1,), np.float32),
    "has_specific_target": ((1,), np.int64),
    "specific_target_positions": ((12,), np.float32),
    "specific_target_headings": ((4,), np.float32),
    "allowed_pred_num_tokens": ((11,), np.int64),
}


class RecordedPolicy:
    """A policy engine that returns the recorded outputs, and stores its inputs in `results`."""

    description = "recorded"

    def __init__(self, config, trace, results):
        self.encoder_input, self.decoder_input, self.token, self.action = allocate_policy_buffers(
            encoder_input_size=sum(term.size for term in config.encoder_terms),
            decoder_input_size=sum(term.size for term in config.decoder_terms),
            token_slice=config.token_slice,
        )
        self.tick = 0
        self._recorded_tokens = trace["encoder_output"]
        self._recorded_actions = trace["decoder_output"]
        self._results = results
        tick_count = len(self._recorded_actions)
        for network, input_buffer in (("encoder", self.encoder_input), ("decoder", self.decoder_input)):
            results[f"{network}_input"] = np.zeros((tick_count, len(input_buffer)), np.float32)
            results[f"{network}_called"] = np.zeros(tick_count, bool)

    def encode(self):
        self._results["encoder_input"][self.tick] = self.encoder_input
        self._results["encoder_called"][self.tick] = True
        self.token[:] = self._recorded_tokens[self.tick]

    def decode(self):
        self._results["decoder_input"][self.tick] = self.decoder_input
        self._results["decoder_called"][self.tick] = True
        self.action[:] = self._recorded_actions[self.tick]


class RecordedPlanner(Stage):
    """A planner stage that publishes each recorded plan on the tick on which upstream received it.

    It is also the `GraphEngine` of the product's `Planner`, which fills `inputs`.
    """

    is_builtin = True  # so that its exceptions fail the replay

    def __init__(self, options):
        super().__init__(options)
        self.inputs = {}
        self.outputs = {}
        self._trace = {}
        self._calls = defaultdict(list)
        self._pending_plan = None
        self._publisher = self.create_loan_publisher(loans.Plan, loans.PLAN_TOPIC)
        self.create_loan_subscription(loans.PlanRequest, loans.PLAN_REQUEST_TOPIC, self._handle_request)

    def load_trace(self, version, trace):
        input_specs = list(PLANNER_INPUTS.items())[: 6 if version == "V0" else None]
        self.inputs = {name: np.zeros(shape, dtype) for name, (shape, dtype) in input_specs}
        self._trace = trace

    @property
    def _call_index(self):
        return len(self._calls["planner_call_tick"]) - 1

    def run(self):
        for name, values in self.inputs.items():
            self._calls[f"planner_in_{name}"].append(values.copy())
        for name in ("mujoco_qpos", "num_pred_frames"):
            self.outputs[name] = self._trace[f"planner_out_{name}"][self._call_index]

    def _handle_request(self, message):
        self._calls["planner_call_tick"].append(self._bus.tick)
        self._pending_plan = Planner(self).compute_plan(read_plan_request(message))
        self._publish_plan_if_due()

    def _publish_plan_if_due(self):
        if self._pending_plan and self._bus.tick >= self._trace["planner_return_tick"][self._call_index]:
            loan = self._publisher.borrow_loan()
            write_plan(loan, self._pending_plan)
            self._pending_plan = None
            self._publisher.publish(loan)

    def on_command_sent(self):
        self._publish_plan_if_due()

    def get_call_arrays(self):
        return {name: np.array(values) for name, values in self._calls.items()}


def build_lowstate(trace, tick):
    lowstate = LowState()
    for name in ("q", "dq", "quat", "gyro", "accel", "temperature"):
        getattr(lowstate.state, name)[:] = trace[f"state_{name}"][tick]
    lowstate.remote[:] = trace["state_remote"][tick]
    return lowstate


class RecordedOperator:
    """Sends the recorded keys, remote readings and ZMQ messages, on the polls on which upstream read them."""

    def __init__(self, controller, scenario, trace):
        self._router = InputRouter(controller.commands, scenario["input_type"])
        self._trace = trace
        self._events_by_tick = defaultdict(list)
        for event in scenario["events"]:
            self._events_by_tick[event["tick"]].append(event)
        self._pending_keys = ""
        self._pending_messages = []
        self._remote = Remote()

    def send_inputs(self, tick):
        trace = self._trace
        for event in self._events_by_tick[tick]:
            self._pending_keys += event.get("key", "")
            if event["type"] == "zmq":
                start_offset, end_offset = trace["zmq_in_offset"][event["index"] :][:2]
                message = trace["zmq_in_bytes"][start_offset:end_offset].tobytes()
                self._pending_messages.append((event["topic"], message))
        for poll_type in trace["input_polls"][tick]:
            if poll_type == EMPTY_POLL:
                self._router.poll("")
            elif poll_type == FULL_POLL:
                self._router.poll(self._pending_keys, self._remote)
                for topic, message in self._pending_messages:
                    self._router.receive_zmq_message(topic, message.removeprefix(topic.encode()))
                self._pending_keys = ""
                self._pending_messages = []
                # Upstream copies the remote's bytes on one poll, and decodes them on the next.
                self._remote = Remote.from_bytes(trace["state_remote"][tick].tobytes())


class OutputRecorder:
    """Stores what the nodes would send: motor and hand commands, and `g1_debug` as `zmq_out_*` arrays."""

    def __init__(self, controller, trace, results):
        self._controller = controller
        self._trace = trace
        self._results = results
        self.lowstate_tick = 0  # of the latest valid state
        self._debug_builder = DebugMessageBuilder()
        self._debug_messages = {}  # by tick
        tick_count = len(trace["state_sent"])
        for name in ("q", "kp", "kd"):
            results[f"lowcmd_{name}"] = np.zeros((tick_count, NUM_JOINTS), np.float32)
        for name in HAND_COMMAND_FIELDS:
            results[f"handcmd_{name}"] = np.zeros((tick_count, 2, hands.MOTORS_PER_HAND), np.float32)

    def apply_sensor_readings(self, tick):
        trace = self._trace
        if trace["hand_state_sent"][tick]:
            hand_q = trace["hand_state_q"][tick]
            self._controller.builder.hand_controller.measured_angles = list(hand_q.astype(float))
            self._debug_builder.hand_states = np.stack([hand_q, trace["hand_state_dq"][tick]], axis=1)
        if trace["state_sent"][tick]:
            self._debug_builder.torso_imu = (trace["torso_quat"][tick], trace["torso_gyro"][tick])

    def _record_hand_commands(self, tick):
        hand_controller = self._controller.builder.hand_controller
        for side_index, target in enumerate(
            hand_controller.get_targets(self._controller.builder.command_state)
        ):
            if target is not None:
                serialized = hands.encode_command(hand_controller.limit_target(side_index, target))
                for name, values in zip(HAND_COMMAND_FIELDS, hands.decode_command(serialized), strict=True):
                    self._results[f"handcmd_{name}"][tick, side_index] = values

    def record_tick(self, record):
        tick = record["tick"]
        command = self._controller.writer.command
        for name, values in command._asdict().items():
            self._results[f"lowcmd_{name}"][tick] = values
        self._record_hand_commands(tick)
        if record["policy_ran"]:
            tick_record = SimpleNamespace(
                **record,
                lowstate=build_lowstate(self._trace, self.lowstate_tick).serialize(),
                lowcmd=LowCmd().encode_command(command, 0),
            )
            debug_message = self._debug_builder.build_message(tick_record)
            self._debug_messages[tick] = b"g1_debug" + msgpack.packb(debug_message)

    def get_debug_arrays(self):
        return {
            "zmq_out_tick": np.array(list(self._debug_messages), np.int32),
            "zmq_out_offset": np.cumsum([0, *map(len, self._debug_messages.values())]),
            "zmq_out_bytes": np.frombuffer(b"".join(self._debug_messages.values()), np.uint8),
        }


def replay_scenario(
    scenario_directory, settings=None, after_tick=lambda controller: None, create_controller=Controller
):
    """Return the computed arrays, with the names and shapes of the recording's.

    Args:
        scenario_directory: One directory of `golden/`.
        settings: Replace those of upstream.yaml.
        after_tick: Called with the controller after each tick.
        create_controller: Takes the arguments of `Controller`, and returns an object with its interface.
    """
    scenario = json.loads((scenario_directory / "events.json").read_text())
    trace = dict(np.load(scenario_directory / "trace.npz"))
    results = {}
    config = read_observation_config(
        scenario_directory / "observation_config.yaml", with_encoder=scenario["encoder_loaded"]
    )
    model_files = ModelFiles(scenario_directory.name, scenario_directory, None, config.path, None)
    engine = RecordedPolicy(config, trace, results)
    settings = settings or assign_from_file(Settings(), PARITY_DIRECTORY / "upstream.yaml")
    settings.hands.close_ratio = scenario["initial_max_close_ratio"]
    settings.operator.compliance = dict(
        zip(settings.operator.compliance, scenario["initial_compliance"], strict=True)
    )
    clips = load_clips(scenario_directory / "motions")
    planner_version = scenario["planner_version"]
    controller = create_controller(
        ModelSpec(model_files, config),
        engine,
        settings,
        clips,
        planner_spec=PlannerSpec(MODE_COUNTS[planner_version]) if planner_version else None,
        stages=REPORTER_ENTRY | ({"planner": {"plugin": RecordedPlanner}} if planner_version else {}),
    )
    planner = controller.stages.get("planner")
    if planner:
        planner.load_trace(planner_version, trace)
    operator = RecordedOperator(controller, scenario, trace)
    output_recorder = OutputRecorder(controller, trace, results)
    controller.stages["reporter"].on_record = output_recorder.record_tick

    lowstate = None
    for tick in range(scenario["ticks"]):
        engine.tick = tick
        controller.bus.tick = tick
        if trace["state_sent"][tick] and trace["state_crc_ok"][tick]:
            lowstate = build_lowstate(trace, tick)
            output_recorder.lowstate_tick = tick
        if lowstate is None:
            continue
        state = lowstate.get_state_view()
        state.age = (tick - output_recorder.lowstate_tick) * CONTROL_PERIOD + STATE_LATENCY
        if controller.machine.state is State.WAITING:  # upstream ramps as soon as it has a state
            controller.writer.robot_state = state
            controller.prepare()
        operator.send_inputs(tick)
        output_recorder.apply_sensor_readings(tick)
        controller.step(state, tick * CONTROL_PERIOD)
        after_tick(controller)
    planner_arrays = planner.get_call_arrays() if planner else {}
    return results | planner_arrays | output_recorder.get_debug_arrays()


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    scenario_directory = Path(sys.argv[1])
    if not scenario_directory.is_dir():
        scenario_directory = GOLDEN / scenario_directory
    np.savez(sys.argv[2], **replay_scenario(scenario_directory))


if __name__ == "__main__":
    main()
