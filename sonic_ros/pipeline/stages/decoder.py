"""The stage that turns an observation and its token into an action."""

from sonic_ros.inference.engine import HistoryPrecomputer
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage, StageOptions


class DecoderStage(Stage):
    """Runs the decoder as soon as it has the observation and the token of the same tick."""

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        self.engine = self.resources.policy_engine
        self._precomputer = self.engine if isinstance(self.engine, HistoryPrecomputer) else None
        self._has_new_history = False
        # From other processes, the two can arrive in either order.
        self._observation: loans.Observation | None = None
        self._token: loans.Token | None = None
        self._publisher = self.create_loan_publisher(loans.Action, loans.ACTION_TOPIC)
        self.create_loan_subscription(loans.Observation, loans.OBSERVATION_TOPIC, self._store_observation)
        self.create_loan_subscription(loans.Token, loans.TOKEN_TOPIC, self._store_token)

    def _store_observation(self, observation: loans.Observation) -> None:
        self._observation = observation
        if self._token is not None:
            self._decode_token(observation, self._token)

    def _store_token(self, token: loans.Token) -> None:
        self._token = token
        if self._observation is not None:
            self._decode_token(self._observation, token)

    def _decode_token(self, observation: loans.Observation, token: loans.Token) -> None:
        if observation.tick != token.tick:
            return
        self._observation = None
        self._token = None
        engine = self.engine
        engine.decoder_input[:] = observation.decoder_input
        engine.token[:] = token.values
        engine.decode()
        self._has_new_history = True
        loan = self._publisher.borrow_loan()
        loan.tick = token.tick
        loan.values[:] = engine.action
        loan.token[:] = token.values
        self._publisher.publish(loan)

    def on_idle(self) -> None:
        """Do the part of the next tick's decoding that does not depend on its state."""
        if self._has_new_history and self._precomputer:
            self._has_new_history = False
            self._precomputer.precompute_history()
