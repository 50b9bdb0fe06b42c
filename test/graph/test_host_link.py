"""The container of `sonic host`, in the test's process."""

import secrets
import time

import numpy as np
import pytest
import rclpy

from sonic_ros.launching.options import Options
from sonic_ros.msg import Action, Observation, Plan, PlanRequest
from sonic_ros.nodes.composition.remote_link import HostLink
from sonic_ros.nodes.composition.startup import create_container
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.pipeline import loans
from sonic_ros.planning.frames import build_initial_context
from sonic_ros.robot.joints import DEFAULT_POSE
from support.graph import TIMEOUT


@pytest.fixture(scope="module")
def container():
    namespace = f"/test_{secrets.token_hex(4)}"
    rclpy.init(args=[])
    runtime = Runtime(Options(command="host", model="starter", remote="planner,policy", namespace=namespace))
    container, specs = create_container(runtime, "host")
    fingerprint = container.resources.model_fingerprint
    container.link = HostLink(container.node, container.bus, container.mirror, model_fingerprint=fingerprint)
    for spec in specs:
        container.load_component(spec)
    container.connect()
    yield container
    container.close()
    rclpy.shutdown()


def create_endpoints(container, request_type, request_topic, response_type, response_topic):
    """Return a publisher and a subscription, once both have matched the host's."""
    publisher = container.node.create_publisher(request_type, request_topic, 1)
    subscription = PolledSubscription(container.node, response_type, response_topic, QUEUED_QOS)
    deadline = time.monotonic() + TIMEOUT
    while not publisher.get_subscription_count():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return publisher, subscription


def test_observation_of_other_model_or_size_is_dropped_with_warning(container):
    publisher, actions = create_endpoints(container, Observation, "sonic/observation", Action, "sonic/action")
    fingerprint = container.resources.model_fingerprint
    zero_observation = loans.Observation.allocate(container.resources.model_spec)
    decoder_input = zero_observation.decoder_input
    for tick, model, size, expected_warning in (
        (1, fingerprint ^ 1, len(decoder_input), "other model files"),
        (2, fingerprint, 3, f"decoder_input has 3 values; expected {len(decoder_input)}"),
        (3, fingerprint, len(decoder_input), None),
    ):
        publisher.publish(
            Observation(
                tick=tick,
                model=model,
                encoder_input=zero_observation.encoder_input.tolist(),
                decoder_input=decoder_input[:size].tolist(),
            )
        )
        container.link.receive_messages(TIMEOUT)
        warnings = list(container.bus.warnings.values())
        assert expected_warning in warnings[0] if expected_warning else not warnings
    assert actions.wait_for_message(TIMEOUT)
    assert [action.tick for action in actions.take_messages()] == [3]


def test_finished_plan_ends_wait_for_messages(container):
    publisher, plans = create_endpoints(container, PlanRequest, "sonic/plan_request", Plan, "sonic/plan")
    context = build_initial_context(DEFAULT_POSE).ravel().tolist()
    publisher.publish(
        PlanRequest(tick=7, context=context, facing=np.array([1.0, 0, 0]), speed=-1.0, height=-1.0)
    )
    deadline = time.monotonic() + TIMEOUT
    while not plans.wait_for_message(0.1):
        container.link.receive_messages(TIMEOUT)
        assert time.monotonic() < deadline, "the planner's thread did not end the wait"
        container.bus.call_hooks("on_idle")
    plan = plans.take_message()
    assert (plan.tick, plan.error) == (7, "")
    assert plan.rows
