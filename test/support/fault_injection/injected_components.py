"""User components for the container's tests. A `fault` parameter selects how one misbehaves."""

import math
import time

from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from unitree_hg.msg import LowCmd

from sonic_ros.msg import Action, Plan, PlanRequest, Token
from sonic_ros.nodes.composition import Component
from sonic_ros.pipeline.stage import Stage


class ConstantDecoder(Stage):
    """Responds to each token with an action whose values all equal `value`."""

    def __init__(self, options):
        super().__init__(options)
        self._value = self.declare_parameter("value", 0.0).value
        self._output = self.create_loan_publisher(Action, "sonic/action")
        self.create_loan_subscription(Token, "sonic/token", self._publish_action)

    def _publish_action(self, token):
        loan = self._output.borrow_loan()
        loan.values[:] = self._value
        self._output.publish(loan)


class RejectingPlanner(Stage):
    """Responds to each plan request with an error."""

    def __init__(self, options):
        super().__init__(options)
        self._output = self.create_loan_publisher(Plan, "sonic/plan")
        self.create_loan_subscription(PlanRequest, "sonic/plan_request", self._reject_request)

    def _reject_request(self, request):
        loan = self._output.borrow_loan()
        loan.tick = request.tick
        loan.error = "injected planner error"
        self._output.publish(loan)


class ActionRelay(Component):
    """Forwards the action inline. `fault` is nan, raise, hang or drop."""

    def __init__(self, options):
        super().__init__("relay", options)
        self.declare_parameter("fault", "")
        self._output = self.create_loan_publisher(Action, "sonic/action")
        self.create_loan_subscription(Action, "sonic/raw_action", self._forward_action)

    def _forward_action(self, action):
        fault = self.get_parameter("fault").value
        loan = self._output.borrow_loan(copy_from=action)
        if fault == "nan":
            loan.values[3] = math.nan
        elif fault == "raise":
            raise ValueError("injected fault")
        elif fault == "hang":
            time.sleep(3600)
        if fault != "drop":
            self._output.publish(loan)


class ActionObserver(Component):
    """Publishes on `~/value` the latest number from `~/input`, after each action.

    `fault` is callback, timer or loan_in_timer. The service `~/ping` always succeeds.
    """

    def __init__(self, options):
        super().__init__("observer", options)
        self.declare_parameter("fault", "")
        self._input_value = 0.0
        self._publisher = self.create_publisher(Float64, "~/value", 1)
        self._token_publisher = self.create_loan_publisher(Token, "~/token")
        self.create_loan_subscription(Action, "sonic/action", self._observe_action)
        self.create_subscription(Float64, "~/input", self._store_input, 1)
        self.create_service(Trigger, "~/ping", lambda *_: Trigger.Response(success=True))
        self.create_timer(0.2, self._handle_timer)

    def _store_input(self, message):
        self._input_value = message.data

    def _observe_action(self, action):
        if self.get_parameter("fault").value == "callback":
            raise ValueError("injected fault")
        self._publisher.publish(Float64(data=self._input_value))

    def _handle_timer(self):
        fault = self.get_parameter("fault").value
        if fault == "timer":
            raise ValueError("injected fault")
        if fault == "loan_in_timer":
            self._token_publisher.borrow_loan()


class FaultyConstructor(Component):
    """Publishes `sonic/spare_action`. `fault` is raise, slow, lowcmd or on_connect."""

    def __init__(self, options):
        super().__init__("faulty", options)
        self._fault = self.declare_parameter("fault", "").value
        self.create_loan_publisher(Action, "sonic/spare_action")
        if self._fault == "raise":
            raise ValueError("injected fault")
        if self._fault == "slow":
            time.sleep(2.0)
        elif self._fault == "lowcmd":
            self.create_publisher(LowCmd, "sim/lowcmd", 1)

    def on_connect(self):
        if self._fault == "on_connect":
            raise ValueError("injected fault")
