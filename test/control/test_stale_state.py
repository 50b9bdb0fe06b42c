"""While no new state arrives, the last command is held, and the policy does not observe the stale state again."""

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.robot.state import DAMPING
from support.robots import create_standing_state


@pytest.fixture
def controller():
    controller = Controller.load("starter", planner="none")
    controller.play("wave")
    return controller


def test_stale_state_holds_command_and_reference_until_new_state(controller):
    expected_q = controller.step(create_standing_state()).q.copy()
    cursor = controller.reference.cursor
    for tick in range(1, 15):
        np.testing.assert_array_equal(controller.step(create_standing_state(age=tick * 0.02)).q, expected_q)
    assert controller.reference.cursor == cursor
    assert not np.array_equal(controller.step(create_standing_state()).q, expected_q)
    assert controller.machine.fault is None


def test_held_command_ends_in_damping_at_state_timeout(controller):
    commands = [controller.step(create_standing_state(age=tick * 0.02)) for tick in range(17)]
    assert [command is DAMPING for command in commands] == [False] * 16 + [True]
    assert controller.machine.fault.guard == "state"


def test_constant_latency_does_not_hold_command(controller):
    targets = {controller.step(create_standing_state(age=0.03)).q.tobytes() for _ in range(10)}
    assert len(targets) == 10
