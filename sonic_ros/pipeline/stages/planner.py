"""The stage that runs the planner network, and the conversions between its loans and `planning`'s types."""

from collections import deque

from sonic_ros.errors import InputError
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage, StageOptions
from sonic_ros.planning.modes import Locomotion
from sonic_ros.planning.planner import Plan, Planner, PlannerServer, PlannerThread, PlanRequest
from sonic_ros.robot.joints import QPOS_SIZE


def write_plan_request(loan: loans.PlanRequest, request: PlanRequest) -> None:
    """Fill `loan` from `request`."""
    command = request.command
    loan.tick = request.tick
    loan.context[:] = request.context.ravel()
    loan.mode = command.mode
    loan.movement[:] = command.movement
    loan.facing[:] = command.facing
    loan.speed = float(command.speed)
    loan.height = float(command.height)


def read_plan_request(message: loans.PlanRequest) -> PlanRequest:
    """Return a copy of `message` that the next one does not overwrite."""
    movement = tuple(message.movement.tolist())
    facing = tuple(message.facing.tolist())
    command = Locomotion(message.mode, movement, facing, message.speed, message.height)
    return PlanRequest(message.tick, message.context.reshape(-1, QPOS_SIZE).copy(), command)


def write_plan(loan: loans.Plan, plan: Plan) -> None:
    """Fill `loan` from `plan`."""
    loan.tick = plan.tick
    loan.rows = plan.rows.ravel()
    loan.error = plan.error


def read_plan(message: loans.Plan) -> Plan:
    """Return a copy of `message`, or a failed plan if its rows are incomplete."""
    value_count = message.rows.size
    if value_count % QPOS_SIZE:
        error = f"the plan has {value_count} values; expected a multiple of {QPOS_SIZE}"
        return Plan(message.tick, message.rows[:0].copy(), error)
    return Plan(message.tick, message.rows.reshape(-1, QPOS_SIZE).copy(), message.error)


class PlannerStage(Stage):
    """Plans in a thread of its own. In lockstep it plans in the callback, since the simulation waits."""

    is_builtin = True

    def __init__(self, options: StageOptions) -> None:
        super().__init__(options)
        resources = self.resources
        path = resources.model_spec.files.planner
        spec = resources.planner_spec
        if path is None or spec is None:
            raise InputError(f"The model {resources.model_spec.files.name} has no planner file.")
        planner = Planner.from_file(
            path,
            spec,
            resources.planner_backend or resources.backend,
            resources.fp16,
            is_exclusive=resources.lockstep,
        )
        self.engine = planner.engine
        self._server = PlannerServer(planner, spec)
        self._finished_plans: deque[Plan] = deque()  # the thread must not use the bus
        self._thread = None if resources.lockstep else PlannerThread(self._server, self._queue_plan)
        self._publisher = self.create_loan_publisher(loans.Plan, loans.PLAN_TOPIC)
        self.create_loan_subscription(loans.PlanRequest, loans.PLAN_REQUEST_TOPIC, self._handle_request)

    def _handle_request(self, message: loans.PlanRequest) -> None:
        request = read_plan_request(message)
        if self._thread:
            self._thread.submit_request(request)
        else:
            self._publish_plan(self._server.compute_plan(request))

    def _queue_plan(self, plan: Plan) -> None:
        self._finished_plans.append(plan)
        self.request_idle()

    def _publish_plan(self, plan: Plan) -> None:
        loan = self._publisher.borrow_loan()
        write_plan(loan, plan)
        self._publisher.publish(loan)

    def on_idle(self) -> None:
        """Publish the plans that the thread has finished."""
        while self._finished_plans:
            self._publish_plan(self._finished_plans.popleft())

    def on_command_sent(self) -> None:
        """Publish them in time for this tick's merge."""
        self.on_idle()

    def close(self) -> None:
        """Stop the thread, which frees the network's memory."""
        if self._thread:
            self._thread.close()
