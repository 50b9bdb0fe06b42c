"""The viewer's turning in a planner mode, with a mock clock and mock topics."""

import itertools
import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sonic_ros.msg import PlanRequest
from sonic_ros.nodes.viewer import driver as driver_module
from sonic_ros.planning.velocity import VelocitySettings
from sonic_ros.viewer.browser.input_channel import DriveAxes

FRAME_PERIOD = 0.05  # s
TURN_DURATION = 2.5  # s
INITIAL_ANGLE = 2.8  # rad, so that a left turn passes pi


@pytest.mark.parametrize("turn_sign", [1, -1])
@pytest.mark.parametrize(("is_planner_following", "expected_angle"), [(True, 2.0), (False, 0.6)])
def test_facing_leads_a_held_planner_by_a_limited_angle(
    monkeypatch, is_planner_following, expected_angle, turn_sign
):
    request = PlanRequest(facing=[math.cos(INITIAL_ANGLE), math.sin(INITIAL_ANGLE), 0.0])
    subscription = Mock(take_messages=lambda: [request])
    monkeypatch.setattr(driver_module, "OnDemandSubscription", lambda *_: subscription)
    clock = SimpleNamespace(monotonic=itertools.count(1.0, FRAME_PERIOD).__next__)
    monkeypatch.setattr(driver_module, "time", clock)
    commands = Mock()
    driver = driver_module.Driver(Mock(), commands, VelocitySettings(max_turn=0.8))
    driver.speed_fraction = 1.0
    driver.select_mode("walk")
    for _ in range(1 + round(TURN_DURATION / FRAME_PERIOD)):
        driver.update(DriveAxes(turn=turn_sign))
        facing = commands.create_publisher.return_value.publish.call_args.args[0].facing
        if is_planner_following and (facing.x or facing.y):
            request.facing = [facing.x, facing.y, 0.0]
    angle = math.remainder(math.atan2(facing.y, facing.x) - INITIAL_ANGLE, math.tau)
    assert angle == pytest.approx(turn_sign * expected_angle, abs=0.05)
