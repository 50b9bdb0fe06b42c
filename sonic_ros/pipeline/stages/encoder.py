"""The stage that turns an observation into a token."""

from sonic_ros.inference.engine import EncoderModeError, FusedPolicyEngine
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage, StageOptions


class EncoderStage(Stage):
    """Runs the encoder. If the observation does not request it, the observation's own token is forwarded."""

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        self.engine = self.resources.policy_engine
        self._is_fused = isinstance(self.engine, FusedPolicyEngine)
        self._token_slice = self.resources.model_spec.config.token_slice
        self._publisher = self.create_loan_publisher(loans.Token, loans.TOKEN_TOPIC)
        self.create_loan_subscription(loans.Observation, loans.OBSERVATION_TOPIC, self._encode_observation)

    def _encode_observation(self, observation: loans.Observation) -> None:
        loan = self._publisher.borrow_loan()
        loan.tick = observation.tick
        if observation.run_encoder:
            engine = self.engine
            engine.encoder_input[:] = observation.encoder_input
            if self._is_fused:
                engine.decoder_input[:] = observation.decoder_input
            try:
                engine.encode()
            except EncoderModeError as error:  # a component has modified the observation
                self.set_warning(f"{error} Leave element 0 of encoder_input unchanged.")
                return
            loan.values[:] = engine.token
            if observation.blend_weight:
                initial_token = observation.decoder_input[self._token_slice]
                loan.values += observation.blend_weight * (initial_token - loan.values)
        else:
            loan.values[:] = observation.decoder_input[self._token_slice]
        self._publisher.publish(loan)
