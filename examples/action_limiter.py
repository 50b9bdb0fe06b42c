"""A component that clips each action on its way from the decoder to the motors.

sonic sim --components examples/action_limiter.yaml --motion walk
"""

import numpy as np

from sonic_ros.msg import Action
from sonic_ros.nodes.composition import Component


class ActionLimiter(Component):
    """Publishes `sonic/raw_action` on `sonic/action`, clipped to ±`limit` in the policy's unscaled units."""

    def __init__(self, options):
        super().__init__("action_limiter", options)
        self._limit = self.declare_parameter("limit", 3.0).value
        self._output = self.create_loan_publisher(Action, "sonic/action")
        self.create_loan_subscription(Action, "sonic/raw_action", self._clip_action)

    def _clip_action(self, action):
        loan = self._output.borrow_loan(copy_from=action)
        np.clip(loan.values, -self._limit, self._limit, out=loan.values)
        self._output.publish(loan)
