"""The repeater, on an injected clock."""

import numpy as np
import pytest

from sonic_ros.robot.state import DAMPING, MotorCommand
from sonic_ros.safety.repeater import Repeater
from support.robots import is_damping

TARGET_COMMAND = MotorCommand(*np.ones((3, 29), np.float32))


class RepeaterHarness:
    """A repeater with a simulated clock, and a record of the messages that it publishes."""

    def __init__(self):
        self.now = 0.0
        self.send_times = []
        self.sent_messages = []
        self.next_publish_delay = 0.0  # s for which the next call of `publish` blocks
        self.repeater = Repeater(self._record_message, lambda: self.now, stall_timeout=0.08)

    def _record_message(self, message):
        self.now += self.next_publish_delay
        self.next_publish_delay = 0.0
        self.send_times.append(self.now)
        self.sent_messages.append(message)

    def run_tick(self, command=TARGET_COMMAND):
        self.repeater.record_heartbeat()
        self.repeater.send_command(command, 5)

    def repeat_until(self, end_time):
        while self.now < end_time:
            self.now = min(self.now + self.repeater.repeat_command() + 1e-9, end_time)


@pytest.fixture
def harness():
    return RepeaterHarness()


def test_commands_are_sent_immediately_and_mean_rate_is_500_hz(harness):
    delays = np.random.default_rng(0).uniform(0, 0.003, 500)
    for tick, delay in enumerate(delays):
        harness.repeat_until(tick * 0.02 + delay)
        harness.run_tick()
        assert harness.send_times[-1] == harness.now
    assert len(harness.send_times) / harness.now == pytest.approx(500, rel=0.003)
    assert np.diff(harness.send_times).max() < 0.00226


def test_stalled_control_loop_causes_damping_until_it_sends_damping(harness):
    harness.run_tick()
    harness.repeat_until(0.2)
    first_damping_index = [is_damping(message) for message in harness.sent_messages].index(True)
    assert harness.send_times[first_damping_index] == pytest.approx(0.08, abs=0.003)
    harness.run_tick()
    assert is_damping(harness.sent_messages[-1])
    harness.run_tick(DAMPING)
    harness.run_tick()
    assert not is_damping(harness.sent_messages[-1])


def test_freeze_between_ticks_sends_no_stale_target(harness):
    harness.run_tick()
    harness.now = 1.0
    harness.run_tick()
    assert [is_damping(message) for message in harness.sent_messages] == [False, True]


def test_freeze_inside_publish_is_followed_immediately_by_damping(harness):
    harness.next_publish_delay = 1.0
    harness.run_tick()
    assert harness.send_times == [1.0, 1.0]
    assert [is_damping(message) for message in harness.sent_messages] == [False, True]


def test_nothing_is_sent_without_motor_ownership(harness):
    harness.run_tick(None)
    harness.repeater.abort()
    harness.repeat_until(1.0)
    assert not harness.sent_messages


def test_reset_before_next_tick_leaves_damping_as_last_message(harness):
    harness.run_tick()
    for tick in range(1, 50):
        harness.repeat_until(tick * 0.02)
        harness.run_tick(None)
    assert is_damping(harness.sent_messages[-1])
    assert harness.send_times[-1] == pytest.approx(0.52, abs=0.03)
