"""Runs a recording through the tick again, and compares the commands.

The history is rebuilt from the recorded robot states. The reference is taken from the recorded observations,
so the run's clips, plans and streams are not needed, and a recording may begin in the middle of one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.motion.motion import create_standing_motion
from sonic_ros.motion.reference import Reference
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.assembly import assemble_stages
from sonic_ros.pipeline.bus import Bus
from sonic_ros.pipeline.composition import BUILDER_NAME, WRITER_NAME, validate_stage_entries
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.stage import Stage, StageOptions
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.pipeline.tick import run_tick
from sonic_ros.recording.log import LogReader
from sonic_ros.robot.joints import NUM_JOINTS
from sonic_ros.robot.serialization import LowCmd, LowState
from sonic_ros.robot.state import MotorCommand, RobotState
from sonic_ros.text import escape_text

_BUILDER_STAGE_TOPICS = {loans.CONTROL_STATE_TOPIC, loans.OBSERVATION_TOPIC}


class ReplayResult(NamedTuple):
    """The comparison of the replayed commands with the recorded ones.

    Attributes:
        tick_count: The number of ticks that were read.
        compared_count: The number of ticks whose command came from the policy.
        max_error: The largest difference of a joint target, in rad.
        faults: One line for each recorded fault, escaped for a terminal.
    """

    tick_count: int
    compared_count: int
    max_error: float
    faults: list[str]


class RecordedObservationStage(Stage):
    """Replaces `observation_builder`: publishes recorded observations, with the history terms recomputed."""

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        model_spec = self.resources.model_spec
        self._publisher = self.create_loan_publisher(loans.Observation, loans.OBSERVATION_TOPIC)
        self._reference_publisher = self.create_loan_publisher(
            loans.ReferenceState, loans.REFERENCE_STATE_TOPIC
        )
        self.create_loan_publisher(loans.StateRequest, loans.STATE_REQUEST_TOPIC)
        self.create_loan_subscription(
            loans.ControlState, loans.CONTROL_STATE_TOPIC, self._publish_observation
        )
        self._observation: loans.Observation = self._publisher.borrow_loan()
        self._observation_writer = model_spec.create_observation_writer(
            Reference(create_standing_motion(), 0.0),
            self._observation.encoder_input,
            self._observation.decoder_input,
        )
        history_terms = [term for term in model_spec.config.decoder_terms if term.history_column]
        self._history_length = max((term.span for term in history_terms), default=1)
        self._last_action = np.zeros(NUM_JOINTS, np.float32)
        self._valid_row_count = 0  # history rows that equal those of the recorded run

    def invalidate_history(self) -> None:
        """Use the recorded history terms until the history has been refilled, after missing ticks."""
        self._valid_row_count = -1  # the next row needs the previous action, which is not in the file

    def reset_history(self) -> None:
        """Clear the history, as the policy's start does."""
        self._observation_writer.reset()
        self._last_action[:] = 0
        self._valid_row_count = self._history_length

    def load_tick(self, tick: Any, state: RobotState) -> None:
        """Prepare the observation of a recorded tick on which the policy ran.

        Raises:
            InputError: The recorded network inputs do not have the model's sizes.
        """
        observation = self._observation
        encoder_size = len(tick.encoder_input)  # 0 if the encoder did not run
        decoder_size = len(tick.decoder_input)
        expected_encoder_size = observation.encoder_input.size
        if decoder_size != observation.decoder_input.size or encoder_size not in (0, expected_encoder_size):
            raise InputError(
                f"the recorded encoder and decoder inputs have sizes {encoder_size} and {decoder_size}; the "
                f"model expects {expected_encoder_size} and {observation.decoder_input.size}. "
                "Replay it with the model that it was recorded with."
            )
        self._valid_row_count += 1
        self._observation_writer.history.append_state(state, state.quat.tolist(), self._last_action)
        self._last_action[:] = tick.action
        observation.decoder_input[:] = tick.decoder_input
        if self._valid_row_count >= self._history_length:
            self._observation_writer.decoder_writer.copy_history()
        observation.run_encoder = tick.encoder_ran
        if tick.encoder_ran:
            observation.encoder_input[:] = tick.encoder_input

    def _publish_observation(self, control_state: loans.ControlState) -> None:
        self._publisher.publish(self._publisher.borrow_loan())
        reference_state = self._reference_publisher.borrow_loan()
        reference_state.root_quat[:] = control_state.quat  # the recorded faults are reported, not recomputed
        self._reference_publisher.publish(reference_state)


def replay_recording(log: LogReader, resources: StageResources, stages: Mapping[str, Any]) -> ReplayResult:
    """Recompute each policy command of `log`.

    Args:
        log: The recording.
        resources: The model, its backend and the guards' settings.
        stages: Stages to add, replace or remap, as in `Controller.load`.

    Raises:
        InputError: A stage fails to load, or the recorded network inputs do not have the model's sizes.
    """
    bus = Bus(resources.model_spec)
    validate_stage_entries(stages)
    input_remappings = stages.get(BUILDER_NAME, {}).get("remappings", {}).keys() & _BUILDER_STAGE_TOPICS
    if input_remappings:
        raise InputError(
            f"The components file remaps {', '.join(sorted(input_remappings))} of {BUILDER_NAME}, but a replay "
            "begins at the recorded observation. Remove the components that precede it."
        )
    replayed_entries = {name: entry for name, entry in stages.items() if name != "planner"}
    replayed_entries[BUILDER_NAME] = {"plugin": RecordedObservationStage}
    loaded_stages = assemble_stages(bus, resources, replayed_entries)
    writer = loaded_stages[WRITER_NAME]
    builder = loaded_stages[BUILDER_NAME]
    assert isinstance(writer, LowCmdWriterStage)
    assert isinstance(builder, RecordedObservationStage)
    commands: list[MotorCommand | None] = []
    writer.on_command = commands.append
    lowstate = LowState()
    recorded_command = LowCmd()
    previous_tick: Any = None
    tick_count = 0
    compared_count = 0
    max_error = 0.0
    faults = []
    for tick in log.read_ticks():
        tick_count += 1
        if tick.fault and not (previous_tick and previous_tick.fault):
            faults.append(escape_text(f"tick {tick.tick}: {tick.fault}. {'; '.join(tick.causes)}".strip()))
        if previous_tick is None or previous_tick.tick + 1 != tick.tick:
            builder.invalidate_history()
        previous_tick = tick
        if not (tick.policy_ran and lowstate.deserialize(bytes(tick.lowstate))):
            if tick.state != "active":  # an active tick without the policy leaves the history unchanged
                builder.reset_history()
            continue
        state = lowstate.get_state_view()
        try:
            builder.load_tick(tick, state)
        except InputError as error:
            raise InputError(f"{log.display_name}: {error}") from None
        commands.clear()
        writer.activate()
        run_tick(bus, writer, state, tick.now)

        has_targets = recorded_command.deserialize(bytes(tick.lowcmd)) and recorded_command.kp.any()
        if has_targets and "networks" not in tick.guards:
            command = commands[0]
            error_q = np.abs(command.q - recorded_command.q).max() if command and command.kp.any() else np.inf
            max_error = max(max_error, float(error_q))
            compared_count += 1
    return ReplayResult(tick_count, compared_count, max_error, faults)
