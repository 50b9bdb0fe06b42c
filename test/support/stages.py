"""User stages for the tests."""

import numpy as np

from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage

RAW_ACTION_TOPIC = "sonic/raw_action"


class ActionFilter(Stage):
    """Adds `offset` to the action, and then calls `modify_loan`."""

    def __init__(self, options):
        super().__init__(options)
        self.declare_parameter("offset", 0.0)
        self.modify_loan = lambda loan: None
        self.publisher = self.create_loan_publisher(loans.Action, loans.ACTION_TOPIC)
        self.create_loan_subscription(loans.Action, RAW_ACTION_TOPIC, self._filter_action)

    def _filter_action(self, action):
        loan = self.publisher.borrow_loan(copy_from=action)
        loan.values += self.get_parameter("offset").value
        self.modify_loan(loan)
        self.publisher.publish(loan)


class ActionListener(Stage):
    """Passes each action to `on_action`, and publishes nothing."""

    def __init__(self, options):
        super().__init__(options)
        self.on_action = lambda action: None
        self.create_loan_subscription(loans.Action, loans.ACTION_TOPIC, lambda action: self.on_action(action))


class ConstantDecoder(Stage):
    """Responds to each token with an action of 0.5, and records the tick of the observation that it had then."""

    def __init__(self, options):
        super().__init__(options)
        self.observed_ticks = []
        self._observation = None
        self._publisher = self.create_loan_publisher(loans.Action, loans.ACTION_TOPIC)
        self.create_loan_subscription(loans.Observation, loans.OBSERVATION_TOPIC, self._store_observation)
        self.create_loan_subscription(loans.Token, loans.TOKEN_TOPIC, self._decode_token)

    def _store_observation(self, observation):
        self._observation = observation.tick

    def _decode_token(self, token):
        self.observed_ticks.append(self._observation)
        loan = self._publisher.borrow_loan()
        loan.values = np.full(29, 0.5)
        self._publisher.publish(loan)


def create_filter_entries(**parameters):
    """Return the `stages` argument that inserts an `ActionFilter` after the decoder."""
    return {
        "decoder": {"remappings": {loans.ACTION_TOPIC: RAW_ACTION_TOPIC}},
        "action_filter": {"plugin": f"{__name__}:ActionFilter", "parameters": parameters},
    }
