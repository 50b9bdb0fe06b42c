"""The parity replay runs the product's tick, so a change of its sequence shows as a mismatch."""

import numpy as np
import pytest

from parity.replay import GOLDEN, replay_scenario
from sonic_ros.pipeline import controller
from sonic_ros.pipeline.tick import run_tick

SCENARIO_DIRECTORY = GOLDEN / "playback_low_latency"


def run_tick_with_extra_advance(bus, writer, robot_state, now):
    run_tick(bus, writer, robot_state, now)
    bus.call_hooks("on_tick_end")


def run_tick_with_early_command(bus, writer, robot_state, now):
    send_command = writer.send_command
    if writer.robot_state:
        send_command()
        writer.send_command = lambda: None
    run_tick(bus, writer, robot_state, now)
    writer.send_command = send_command


@pytest.mark.parametrize(
    ("broken_run_tick", "array_name"),
    [(run_tick_with_extra_advance, "encoder_input"), (run_tick_with_early_command, "lowcmd_q")],
)
def test_changed_sequence_breaks_parity(monkeypatch, broken_run_tick, array_name):
    monkeypatch.setattr(controller, "run_tick", broken_run_tick)
    upstream_arrays = np.load(SCENARIO_DIRECTORY / "trace.npz")
    policy_ticks = np.flatnonzero(upstream_arrays["decoder_called"])[:-1]
    errors = replay_scenario(SCENARIO_DIRECTORY)[array_name] - upstream_arrays[array_name]
    assert np.abs(errors[policy_ticks]).max() > 1e-3
