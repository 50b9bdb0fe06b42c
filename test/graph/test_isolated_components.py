"""A `Component` without a container, as in `Controller.load(stages=...)` and `sonic eval`."""

import time

import numpy as np
import pytest
import rclpy
from std_msgs.msg import String

from sonic_ros import Controller
from sonic_ros.errors import InputError
from sonic_ros.nodes.composition import Component
from sonic_ros.nodes.support.qos import DISCOVERY_TIME
from sonic_ros.pipeline.components_file import load_components_file
from sonic_ros.policy.actions import ActionMap
from support.paths import ROOT
from support.rig import create_stub_controller
from support.robots import create_standing_state


def create_example_entries(**limiter_entry):
    entries = load_components_file(ROOT / "examples/action_limiter.yaml")
    entries["action_limiter"] |= limiter_entry
    return entries


def test_example_clips_command():
    entries = create_example_entries(parameters={"limit": 0.01})
    controller = Controller.load("starter", planner="none", stages=entries)
    command = controller.step(create_standing_state())
    raw_action = controller.engine.action
    assert np.abs(raw_action).max() > 0.1
    np.testing.assert_allclose(
        command.q, ActionMap().compute_targets(raw_action.clip(-0.01, 0.01)), atol=1e-6
    )
    controller.close()


def test_integer_is_accepted_for_float_parameter():
    controller = create_stub_controller(stages=create_example_entries(parameters={"limit": 2}))
    assert repr(controller.stages["action_limiter"].get_parameter("limit").value) == "2.0"
    controller.close()


@pytest.mark.parametrize(
    ("limiter_entry", "expected_message"),
    [
        ({"parameters": {"limt": 1.0}}, "no parameter limt. The nearest known names are limit"),
        ({"parameters": {"limit": "high"}}, "limit is 'high', but must be of type float"),
        ({"parameters": {"limit": [1.0, "a"]}}, "expected a boolean, a number, a string, or a list"),
        ({"remappings": {"sonic/acton": "sonic/action"}}, "sonic/acton matches none"),
    ],
)
def test_invalid_entry_is_rejected(limiter_entry, expected_message):
    with pytest.raises(InputError, match=f"Cannot load action_limiter.*{expected_message}"):
        create_stub_controller(stages=create_example_entries(**limiter_entry))


class Talker(Component):
    def __init__(self, options):
        super().__init__("talker", options)
        self.publisher = self.create_publisher(String, "/isolation_probe", 1)


def test_component_is_not_discovered_even_in_its_own_domain():
    controller = create_stub_controller(stages={"talker": {"plugin": Talker}})
    talker = controller.stages["talker"]
    context = rclpy.Context()
    rclpy.init(args=[], context=context, domain_id=talker.context.get_domain_id())
    try:
        listener = rclpy.create_node("listener", context=context)
        listener.create_subscription(String, "/isolation_probe", lambda _: None, 1)
        time.sleep(DISCOVERY_TIME)
        assert talker.publisher.get_subscription_count() == 0
        assert listener.count_publishers("/isolation_probe") == 0
    finally:
        rclpy.shutdown(context=context)
        controller.close()
