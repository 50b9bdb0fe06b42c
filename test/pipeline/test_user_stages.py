"""A user's stages in `Controller`: their effect on the command, and the reaction to their faults."""

import copy

import numpy as np
import pytest

from sonic_ros.errors import CommandRejectedError
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.stage import Stage
from sonic_ros.pipeline.stages.reporter import ReporterStage
from sonic_ros.pipeline.writer_client import WriterClient
from sonic_ros.policy.family import create_rest_state
from sonic_ros.robot.state import DAMPING
from sonic_ros.safety.state_machine import Severity, State
from support.rig import REPORTER_ENTRY, create_stub_controller
from support.stages import ActionFilter, ActionListener, ConstantDecoder, create_filter_entries

LISTENER_ENTRY = {"listener": {"plugin": ActionListener}}


def raise_error(*_):
    raise RuntimeError("injected fault")


def run_ticks(controller, tick_count=1):
    return [controller.step(create_rest_state()) for _ in range(tick_count)][-1]


def compute_targets(controller, action_value):
    return controller.model_spec.action_map.compute_targets(np.full(29, action_value, np.float32))


def create_filtered_controller(modify_loan):
    controller = create_stub_controller(stages=create_filter_entries())
    controller.stages["action_filter"].modify_loan = modify_loan
    return controller


def test_inserted_stage_changes_the_command_and_the_record():
    controller = create_stub_controller(stages=create_filter_entries(offset=1) | REPORTER_ENTRY)
    np.testing.assert_array_equal(run_ticks(controller).q, compute_targets(controller, 1.0))
    np.testing.assert_array_equal(controller.stages["reporter"].record["action"], 1.0)


def test_replacement_decoder_has_the_observation_before_the_token():
    controller = create_stub_controller(stages={"decoder": {"plugin": ConstantDecoder}})
    controller.engine.decode = raise_error
    np.testing.assert_array_equal(run_ticks(controller, 3).q, compute_targets(controller, 0.5))
    assert controller.stages["decoder"].observed_ticks == [0, 1, 2]


def test_token_is_recorded_although_the_decoder_does_not_forward_it():
    controller = create_stub_controller(stages={"decoder": {"plugin": ConstantDecoder}} | REPORTER_ENTRY)
    controller.engine.encode = lambda: controller.engine.token.fill(0.25)
    run_ticks(controller)
    np.testing.assert_array_equal(controller.stages["reporter"].record["token"], 0.25)


def test_stage_before_the_builder_changes_the_observation():
    class JointOffset(Stage):
        def __init__(self, options):
            super().__init__(options)
            self._publisher = self.create_loan_publisher(loans.ControlState, "filtered_state")
            self.create_loan_subscription(loans.ControlState, loans.CONTROL_STATE_TOPIC, self._add_offset)

        def _add_offset(self, control_state):
            loan = self._publisher.borrow_loan(copy_from=control_state)
            loan.q += 0.125
            self._publisher.publish(loan)

    stages = {
        "observation_builder": {"remappings": {loans.CONTROL_STATE_TOPIC: "filtered_state"}},
        "joint_offset": {"plugin": JointOffset},
    }
    filtered_controller = create_stub_controller(stages=stages)
    controller = create_stub_controller()
    run_ticks(filtered_controller)
    run_ticks(controller)
    difference = filtered_controller.engine.decoder_input - controller.engine.decoder_input
    np.testing.assert_allclose(difference[difference != 0], [0.125] * 29, atol=1e-6)


def test_listener_runs_after_the_command():
    controller = create_stub_controller(stages=LISTENER_ENTRY)
    events = []
    controller.stages["listener"].on_action = lambda action: events.append("listener")
    controller.writer.on_command = lambda command: events.append("command")
    run_ticks(controller)
    assert events == ["command", "listener"]


@pytest.mark.parametrize(
    ("modify_loan", "guard", "cause"),
    [
        (lambda loan: loan.values.fill(np.nan), "invalid_action", "not finite"),
        (raise_error, "component", "action_filter raised RuntimeError: injected fault"),
        (lambda loan: setattr(loan, "values", np.zeros(28)), "component", "shape (28,); expected (29,)"),
        (lambda loan: setattr(loan, "value", np.zeros(29)), "component", "has no attribute 'value'"),
    ],
    ids=["nan", "exception", "wrong_size", "misspelled_field"],
)
def test_invalid_output_damps_on_the_same_tick(modify_loan, guard, cause):
    controller = create_filtered_controller(modify_loan)
    assert run_ticks(controller) is DAMPING
    assert controller.machine.fault.guard == guard
    assert cause in controller.machine.fault.cause


def test_action_beyond_the_limit_is_clipped():
    controller = create_filtered_controller(lambda loan: loan.values.fill(1e6))
    expected_q = compute_targets(controller, controller.settings.guards.action_limit)
    np.testing.assert_array_equal(run_ticks(controller).q, expected_q)


@pytest.mark.parametrize("tick_offset", [-1, 1])
def test_action_of_another_tick_holds_the_command_and_then_damps(tick_offset):
    controller = create_filtered_controller(lambda loan: None)
    last_command = run_ticks(controller, 2)

    def shift_tick(loan):
        loan.tick += tick_offset
        loan.values[:] = 1

    controller.stages["action_filter"].modify_loan = shift_tick
    assert run_ticks(controller) is last_command
    assert run_ticks(controller, 50) is DAMPING
    assert controller.machine.fault.guard == "networks"


@pytest.mark.parametrize(
    "modify_action",
    [raise_error, lambda action: action.values.fill(1), lambda action: setattr(action, "tick", 7)],
    ids=["exception", "write_to_array", "write_to_field"],
)
def test_exception_after_the_command_disables_only_that_stage(modify_action):
    controller = create_stub_controller(stages=LISTENER_ENTRY)
    received_ticks = []

    def handle_action(action):
        received_ticks.append(action.tick)
        modify_action(action)

    controller.stages["listener"].on_action = handle_action
    np.testing.assert_array_equal(run_ticks(controller, 20).q, compute_targets(controller, 0.0))
    assert received_ticks == [0]
    (warning,) = controller.get_warnings()
    assert warning.startswith("component: listener raised ")
    assert warning.endswith("it is disabled")


def test_hook_exception_leaves_the_stage_on_the_action_path():
    class FilterWithFailingHook(ActionFilter):
        on_tick_end = raise_error

    stages = create_filter_entries(offset=1.0)
    stages["action_filter"]["plugin"] = FilterWithFailingHook
    controller = create_stub_controller(stages=stages)
    np.testing.assert_array_equal(run_ticks(controller, 20).q, compute_targets(controller, 1.0))
    assert "its callbacks after the command are disabled" in controller.get_warnings()[0]


def test_builtin_exception_propagates_through_a_user_stage():
    class TokenRelay(Stage):
        def __init__(self, options):
            super().__init__(options)
            publisher = self.create_loan_publisher(loans.Token, loans.TOKEN_TOPIC)
            self.create_loan_subscription(
                loans.Token, "raw_token", lambda token: publisher.publish(publisher.borrow_loan(token))
            )

    stages = {"encoder": {"remappings": {loans.TOKEN_TOPIC: "raw_token"}}, "relay": {"plugin": TokenRelay}}
    controller = create_stub_controller(stages=stages)
    controller.engine.decode = raise_error
    with pytest.raises(RuntimeError, match="injected fault"):
        run_ticks(controller)


class Supervisor(Stage):
    def __init__(self, options):
        super().__init__(options)
        self.writer = WriterClient(self)


@pytest.fixture
def supervised_controller():
    controller = create_stub_controller(stages={"supervisor": {"plugin": Supervisor}})
    run_ticks(controller)
    return controller


def test_user_guard_halts_the_reference_until_it_is_cleared(supervised_controller):
    controller = supervised_controller
    writer = controller.stages["supervisor"].writer
    writer.send_request(loans.Request.REPORT, guard="geofence", level=Severity.HALT, cause="outside the area")
    run_ticks(controller)
    with pytest.raises(CommandRejectedError, match="outside the area"):
        controller.play("wave")
    writer.send_request(loans.Request.REPORT, guard="geofence")
    run_ticks(controller)
    controller.play("wave")
    assert controller.reference.is_playing


def test_halt_request_from_a_user_stage_stops_a_clip(supervised_controller):
    supervised_controller.play("wave")
    supervised_controller.stages["supervisor"].writer.send_request(loans.Request.HALT)
    assert supervised_controller.reference.motion.name != "wave"
    assert supervised_controller.machine.state is State.ACTIVE


def test_rejected_request_raises_in_the_requesting_stage(supervised_controller):
    with pytest.raises(CommandRejectedError, match="only damping can be reset"):
        supervised_controller.stages["supervisor"].writer.send_request(loans.Request.RESET)


def test_report_under_the_name_of_a_builtin_guard_is_rejected(supervised_controller):
    writer = supervised_controller.stages["supervisor"].writer
    with pytest.raises(CommandRejectedError, match="no built-in guard has"):
        writer.send_request(loans.Request.REPORT, guard="battery", level=Severity.DAMP)


def test_requests_in_response_to_each_writer_state_lose_no_halt():
    class ReportingFilter(ActionFilter):
        def __init__(self, options):
            super().__init__(options)
            self._writer = WriterClient(self)
            self.create_loan_subscription(loans.WriterState, loans.WRITER_STATE_TOPIC, self._report_warning)

        def _report_warning(self, writer_state):
            self._writer.send_request(loans.Request.REPORT, guard="own", level=Severity.WARN, cause="warning")

    stages = create_filter_entries()
    stages["action_filter"]["plugin"] = ReportingFilter
    controller = create_stub_controller(stages=stages)
    controller.play("wave")
    run_ticks(controller, 3)
    controller.halt()
    assert controller.reference.motion.name != "wave"
    assert controller.get_warnings() == ["own: warning"]


def test_halt_before_the_command_reaches_a_builder_that_is_off_the_action_path():
    class HaltingPolicy(Stage):
        def __init__(self, options):
            super().__init__(options)
            self._writer = WriterClient(self)
            self._publisher = self.create_loan_publisher(loans.Action, loans.ACTION_TOPIC)
            self.create_loan_subscription(loans.ControlState, loans.CONTROL_STATE_TOPIC, self._publish_action)

        def _publish_action(self, control_state):
            self._writer.send_request(loans.Request.HALT)
            self._publisher.publish(self._publisher.borrow_loan())

    controller = create_stub_controller(stages={"decoder": {"plugin": HaltingPolicy}})
    controller.play("wave")
    assert run_ticks(controller) is not DAMPING
    assert controller.reference.motion.name != "wave"


def test_rejected_request_does_not_disable_the_stage():
    class ResettingSupervisor(Supervisor):
        request_count = 0

        def on_tick_end(self):
            self.request_count += 1
            self.writer.send_request(loans.Request.RESET)

    controller = create_stub_controller(stages={"supervisor": {"plugin": ResettingSupervisor}})
    run_ticks(controller, 3)
    assert controller.stages["supervisor"].request_count == 3
    assert "only damping can be reset" in controller.get_warnings()[0]


def test_start_request_is_rejected_after_the_tokens_have_stopped():
    controller = create_stub_controller(
        encoder=False, active=False, stages={"supervisor": {"plugin": Supervisor}}
    )
    run_ticks(controller)
    controller.prepare()
    run_ticks(controller, 150)
    controller.feed_token(np.zeros(64))
    run_ticks(controller, 50)
    with pytest.raises(CommandRejectedError, match="no tokens are arriving"):
        controller.stages["supervisor"].writer.send_request(loans.Request.START)


def test_subclass_of_a_builtin_stage_is_disabled_like_any_user_stage():
    class FailingReporter(ReporterStage):
        on_command_sent = raise_error

    controller = create_stub_controller(stages={"reporter": {"plugin": FailingReporter}})
    assert run_ticks(controller) is not DAMPING
    assert "reporter raised RuntimeError" in controller.get_warnings()[0]


@pytest.mark.parametrize("copy_function", [copy.copy, copy.deepcopy])
def test_copy_of_a_message_keeps_its_values(copy_function):
    controller = create_stub_controller(stages=LISTENER_ENTRY)
    copies = []
    controller.stages["listener"].on_action = lambda action: copies.append(copy_function(action))
    for action_value in (1, 2):
        controller.engine.action[:] = action_value
        run_ticks(controller)
    assert [(action.tick, action.values[0]) for action in copies] == [(0, 1), (1, 2)]
