"""The stage that assembles the record of each tick. `msg/Tick.msg` describes its fields."""

from typing import Any

import numpy as np

from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage, StageOptions
from sonic_ros.safety.state_machine import State

_EMPTY_ARRAY = np.zeros(0)


class ReporterStage(Stage):
    """Collects the other stages' messages.

    Attributes:
        writer_state: The latest message of `lowcmd_writer`, or None before the stages are connected.
    """

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        self.writer_state: loans.WriterState | None = None
        self._token_slice = self.resources.model_spec.config.token_slice
        self._observation: loans.Observation | None = None
        self._reference_fields: dict[str, Any] = {}
        self.create_loan_subscription(loans.WriterState, loans.WRITER_STATE_TOPIC, self._store_writer_state)
        self.create_loan_subscription(loans.Observation, loans.OBSERVATION_TOPIC, self._store_observation)
        self.create_loan_subscription(loans.Record, loans.REFERENCE_RECORD_TOPIC, self._store_reference)

    def _store_writer_state(self, writer_state: loans.WriterState) -> None:
        self.writer_state = writer_state

    def _store_observation(self, observation: loans.Observation) -> None:
        self._observation = observation

    def _store_reference(self, record: loans.Record) -> None:
        self._reference_fields = record.fields

    def _build_policy_fields(self, writer_state: loans.WriterState) -> dict[str, Any]:
        observation = self._observation
        if observation is None or not writer_state.ran_policy:
            arrays = dict.fromkeys(("encoder_input", "decoder_input", "token", "action"), _EMPTY_ARRAY)
            return {"policy_ran": False, "encoder_ran": False, **arrays}
        decoder_input = observation.decoder_input.copy()
        decoder_input[self._token_slice] = writer_state.token
        return {
            "policy_ran": True,
            # A blended token is not the encoder's output, so a replay must take it from `decoder_input`.
            "encoder_ran": observation.run_encoder and not observation.blend_weight,
            "encoder_input": observation.encoder_input if observation.run_encoder else _EMPTY_ARRAY,
            "decoder_input": decoder_input,
            "token": writer_state.token,
            "action": writer_state.action,
        }

    def build_tick_record(self) -> dict[str, Any]:
        """Return the fields of `sonic/tick` that need no ROS. Call it from `on_command_sent`.

        The arrays may be views that the rest of the tick overwrites.
        """
        writer_state = self.writer_state
        assert writer_state is not None
        violations = writer_state.violations
        return {
            "tick": writer_state.tick,
            "state": State(writer_state.state).public_name,
            "fault": writer_state.fault,
            "overruns": writer_state.overrun_count,
            "guards": [violation.guard for violation in violations],
            "levels": np.array([violation.level for violation in violations], np.uint8),
            "causes": [violation.cause for violation in violations],
            **self._build_policy_fields(writer_state),
            **self._reference_fields,
        }
