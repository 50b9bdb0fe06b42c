"""With the settings of upstream.yaml, each replay must match the recording of upstream."""

import msgpack
import numpy as np
import pytest

from parity.replay import GOLDEN, HAND_COMMAND_FIELDS, replay_scenario

SCENARIOS = [
    "playback_default",
    "playback_low_latency",
    "playback_sonic_v1_1",
    "all_observations",
    "planner_keyboard",
    "planner_styles_latency",
    "planner_idle_adaptation",
    "planner_v0",
    "planner_v1",
    "gamepad",
    "gamepad_manager",
    "manager_switch",
    "all_observations_stream",
    "zmq_manager_planner",
    "zmq_manager_switch",
    "zmq_pose_v1",
    "zmq_pose_v2",
    "zmq_pose_v3_default",
    "zmq_pose_v3_low_latency",
    "zmq_pose_v3_sonic_v1_1",
    "zmq_pose_v4",
    "zmq_pose_v4_no_encoder",
]


def unpack_debug_messages(arrays):
    """Return the `g1_debug` maps by tick."""
    data = arrays["zmq_out_bytes"].tobytes()
    offsets = arrays["zmq_out_offset"]
    return {
        tick: msgpack.unpackb(data[start_offset + len("g1_debug") : end_offset])
        for tick, start_offset, end_offset in zip(arrays["zmq_out_tick"], offsets, offsets[1:], strict=False)
        if tick >= 0
    }


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario_directory(request):
    return GOLDEN / request.param


@pytest.fixture(scope="module")
def local_arrays(scenario_directory):
    return replay_scenario(scenario_directory)


@pytest.fixture(scope="module")
def upstream_arrays(scenario_directory):
    return dict(np.load(scenario_directory / "trace.npz"))


@pytest.fixture
def command_mask(upstream_arrays):
    """The ticks on which the commands are compared."""
    mask = upstream_arrays["lowcmd_sent"].copy()
    mask[-1] = False  # on its stop tick upstream repeats the last target, whereas sonic_ros damps
    return mask


def test_network_inputs_match_upstream(local_arrays, upstream_arrays):
    for name in ("encoder_called", "decoder_called"):
        np.testing.assert_array_equal(local_arrays[name], upstream_arrays[name])
    for name in ("encoder_input", "decoder_input"):
        np.testing.assert_allclose(local_arrays[name], upstream_arrays[name], rtol=0, atol=1e-5)


def test_motor_commands_match_upstream(local_arrays, upstream_arrays, command_mask):
    np.testing.assert_allclose(
        local_arrays["lowcmd_q"][command_mask], upstream_arrays["lowcmd_q"][command_mask], rtol=0, atol=1e-6
    )
    for name in ("lowcmd_kp", "lowcmd_kd"):
        np.testing.assert_allclose(
            local_arrays[name][command_mask], upstream_arrays[name][command_mask], rtol=1e-6
        )
        np.testing.assert_array_equal(local_arrays[name][-1], upstream_arrays[f"final_{name}"])


def test_hand_commands_match_upstream(local_arrays, upstream_arrays, command_mask):
    for field_name in HAND_COMMAND_FIELDS:
        name = f"handcmd_{field_name}"
        np.testing.assert_allclose(
            local_arrays[name][command_mask], upstream_arrays[name][command_mask], rtol=0, atol=1e-6
        )


def test_debug_messages_match_upstream(local_arrays, upstream_arrays):
    local_messages = unpack_debug_messages(local_arrays)
    assert list(local_messages) == list(np.flatnonzero(upstream_arrays["decoder_called"]))
    for tick, expected_message in unpack_debug_messages(upstream_arrays).items():
        assert list(local_messages[tick]) == list(expected_message)
        for key, expected_value in expected_message.items():
            assert local_messages[tick][key] == pytest.approx(expected_value, abs=1e-6), (tick, key)


def test_planner_calls_match_upstream(local_arrays, upstream_arrays):
    for name, expected_values in upstream_arrays.items():
        if name.startswith("planner_in_") or name == "planner_call_tick":
            assert local_arrays[name].shape == expected_values.shape, name
            np.testing.assert_allclose(local_arrays[name], expected_values, rtol=0, atol=1e-5, err_msg=name)
