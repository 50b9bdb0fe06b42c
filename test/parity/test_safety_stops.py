"""With upstream's thresholds, damping begins on the tick on which upstream stopped."""

import json

import numpy as np
import pytest

from parity.replay import GOLDEN, replay_scenario


@pytest.mark.parametrize(
    ("scenario_name", "guard"), [("safety_joint_speed", "joint_speed"), ("safety_state_lost", "state")]
)
def test_damping_begins_on_upstream_stop_tick(scenario_name, guard):
    directory = GOLDEN / scenario_name
    stop_tick = json.loads((directory / "events.json").read_text())["stop_tick"]
    faults = {}
    arrays = replay_scenario(
        directory,
        after_tick=lambda controller: faults.update({controller.tick - 1: controller.machine.fault}),
    )
    assert faults[stop_tick - 1] is None
    assert faults[stop_tick].guard == guard
    np.testing.assert_array_equal(
        arrays["lowcmd_kd"][stop_tick], np.load(directory / "trace.npz")["final_lowcmd_kd"]
    )
