"""Stepping, and the limits of the clock's holders, without ROS."""

import pytest

from sonic_ros.errors import CommandRejectedError
from sonic_ros.sim.clock_holders import HOLDER_TIMEOUT, MAX_HOLDER_COUNT, ClockHolders
from sonic_ros.sim.time_control import RunState, TimeControl


def test_step_that_began_before_request_is_not_counted():
    time_control = TimeControl()
    results = []
    time_control.begin_step()
    time_control.set_state(RunState.PAUSED)
    time_control.request_steps(1, results.append)
    time_control.complete_step()
    assert (results, time_control.may_advance) == ([], True)
    time_control.begin_step()
    time_control.complete_step()
    assert (results, time_control.may_advance) == ([""], False)


def test_request_for_zero_steps_completes_immediately():
    time_control = TimeControl()
    results = []
    time_control.set_state(RunState.PAUSED)
    time_control.request_steps(0, results.append)
    assert (results, time_control.may_advance) == ([""], False)


def test_clock_is_blocked_by_each_limit_before_next_time():
    holders = ClockHolders(lambda name: False, pytest.fail)
    holders.set_limit("slam", 100)
    holders.set_limit("vla", 200)
    assert holders.find_blocking_holders(100, now=0) == []
    assert holders.find_blocking_holders(101, now=0) == ["slam"]
    assert holders.find_blocking_holders(201, now=0) == ["slam", "vla"]
    holders.remove_holder("slam")
    assert holders.find_blocking_holders(201, now=0) == ["vla"]


def test_holder_timeout_starts_when_it_blocks_and_restarts_with_each_limit():
    expired_names = []
    holders = ClockHolders(lambda name: False, expired_names.append)
    holders.set_limit("vla", 100)
    assert holders.find_blocking_holders(50, now=0) == []
    assert holders.find_blocking_holders(150, now=1000) == ["vla"]
    holders.set_limit("vla", 100)
    assert holders.find_blocking_holders(150, now=2000) == ["vla"]
    assert holders.find_blocking_holders(150, now=2000 + HOLDER_TIMEOUT - 1) == ["vla"]
    assert holders.find_blocking_holders(150, now=2000 + HOLDER_TIMEOUT + 1) == []
    assert expired_names == ["vla"]


def test_holder_outlasts_timeout_until_its_node_exits():
    node_names = {"vla"}
    holders = ClockHolders(node_names.__contains__, lambda name: None)
    holders.set_limit("vla", 0)
    assert [holders.find_blocking_holders(1, now) for now in (0, 100, 200)] == [["vla"]] * 3
    node_names.clear()
    assert holders.find_blocking_holders(1, now=202) == []


def test_holder_count_is_limited():
    holders = ClockHolders(lambda name: False, pytest.fail)
    for index in range(MAX_HOLDER_COUNT):
        holders.set_limit(str(index), 0)
    holders.set_limit("0", 1)
    with pytest.raises(CommandRejectedError, match="one holder name"):
        holders.set_limit("extra", 0)
