"""LowState and LowCmd serialisation, against rclpy and upstream's recorded CRCs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from unitree_hg import msg

from sonic_ros.robot.remote import Remote
from sonic_ros.robot.serialization import LowCmd, LowState, StateReceiver, compute_crc
from sonic_ros.robot.state import MotorCommand
from support.paths import GOLDEN

TRACE = dict(np.load(GOLDEN / "gamepad" / "trace.npz"))


@pytest.mark.parametrize(
    ("words", "expected"), [([0x12345678], 0xDF8A8A2B), ([1, 2, 3], 0x64C51784), ([0] * 250, 0xFE172F9F)]
)
def test_crc_matches_test_vectors(words, expected):
    assert compute_crc(np.array(words, np.uint32)) == expected


@pytest.mark.parametrize("tick", [10, 200, -2])
def test_lowcmd_deserialises_in_rclpy_with_upstream_crc(tick):
    command = MotorCommand(*(TRACE[f"lowcmd_{name}"][tick] for name in ("q", "kp", "kd")))
    serialized = LowCmd().encode_command(command, TRACE["lowcmd_mode_machine"][tick])
    message = deserialize_message(serialized, msg.LowCmd)
    assert message.crc == TRACE["lowcmd_crc"][tick]
    assert message.mode_machine == TRACE["lowcmd_mode_machine"][tick]
    assert [motor.mode for motor in message.motor_cmd] == [1] * 29 + [0] * 6
    motor_values = [(motor.q, motor.kp, motor.kd) for motor in message.motor_cmd[:29]]
    np.testing.assert_array_equal(motor_values, np.transpose(command))


def serialize_recorded_state(tick):
    message = msg.LowState(
        tick=20 * tick, mode_machine=int(TRACE["state_mode_machine"][tick]), crc=int(TRACE["state_crc"][tick])
    )
    message.imu_state.quaternion[:] = TRACE["state_quat"][tick]
    message.imu_state.gyroscope[:] = TRACE["state_gyro"][tick]
    message.imu_state.accelerometer[:] = TRACE["state_accel"][tick]
    message.wireless_remote[:] = TRACE["state_remote"][tick]
    for index, motor in enumerate(message.motor_state[:29]):
        motor.q = float(TRACE["state_q"][tick, index])
        motor.dq = float(TRACE["state_dq"][tick, index])
        motor.tau_est = float(TRACE["state_tau_est"][tick, index])
        motor.temperature[:] = TRACE["state_temperature"][tick, index]
    return serialize_message(message)


def test_lowstate_from_rclpy_passes_upstream_crc_with_nonzero_padding():
    serialized = bytearray(serialize_recorded_state(200))
    for padding_offset in (14, 15, 75, 129, 130, 131):
        serialized[padding_offset] = 0xA5
    lowstate = LowState()
    assert lowstate.deserialize(bytes(serialized))
    state = lowstate.get_state_view()
    for name in ("q", "dq", "quat", "gyro", "accel", "temperature"):
        np.testing.assert_array_equal(getattr(state, name), TRACE[f"state_{name}"][200])
    assert state.remote == TRACE["state_remote"][200].tobytes()


def test_receiver_has_no_state_before_first_message():
    assert StateReceiver().get_latest_state(0.0) is None


def test_corrupt_message_is_counted_and_keeps_last_valid_state():
    receiver = StateReceiver()
    serialized = serialize_recorded_state(200)
    assert receiver.receive_message(serialized, 1.0)
    assert not receiver.receive_message(serialized[:80] + bytes([serialized[80] ^ 1]) + serialized[81:], 1.1)
    state = receiver.get_latest_state(1.25)
    assert (state.age, receiver.bad_crc_count) == (0.25, 1)
    np.testing.assert_array_equal(state.q, TRACE["state_q"][200])
    assert receiver.receive_message(serialized, 1.3)
    assert receiver.bad_crc_count == 1


def test_duplicate_message_does_not_reset_state_age():
    receiver = StateReceiver()
    serialized = serialize_recorded_state(200)
    assert receiver.receive_message(serialized, 1.0)
    assert receiver.receive_message(serialized, 1.2)
    assert receiver.get_latest_state(1.25).age == 0.25


def serialize_state_without_crc(tick):
    lowstate = LowState()
    assert lowstate.deserialize(serialize_recorded_state(200))
    lowstate.tick[...] = tick
    return lowstate.serialize()[:-4] + bytes(4)


def test_missing_crc_is_rejected_by_default_with_the_option_name():
    receiver = StateReceiver()
    assert not receiver.receive_message(serialize_state_without_crc(5), 1.0)
    assert "--external-simulator" in receiver.describe_missing_state()
    assert not receiver.receive_message(serialize_state_without_crc(5)[:-1] + b"\1", 1.0)
    assert "cable" in receiver.describe_missing_state()


def test_accepting_missing_crc_still_rejects_wrong_crc_and_truncated_messages():
    receiver = StateReceiver()
    receiver.accepts_missing_crc = True
    serialized = serialize_state_without_crc(5)
    assert not receiver.receive_message(serialized[:-1] + b"\1", 1.0)
    assert not receiver.receive_message(serialized[:4] + bytes(100), 1.0)
    assert receiver.receive_message(serialized, 1.0)
    assert receiver.last_serialized[:-4] == serialized[:-4]
    assert LowState().deserialize(receiver.last_serialized)


@pytest.mark.parametrize(
    ("reported_ticks", "expected_ticks", "expected_age"),
    [([0, 0, 0], [1000, 2000, 3000], 0), ([5, 0, 5], [5, 0, 5], 0), ([5, 10, 10], [5, 10, 10], 1)],
    ids=["never_set", "reset", "paused"],
)
def test_only_a_tick_that_stays_zero_is_replaced_by_the_receive_time(
    reported_ticks, expected_ticks, expected_age
):
    receiver = StateReceiver()
    receiver.accepts_missing_crc = True
    for now, (reported_tick, expected_tick) in enumerate(zip(reported_ticks, expected_ticks, strict=True), 1):
        assert receiver.receive_message(serialize_state_without_crc(reported_tick), now)
        assert receiver.last_valid.tick == expected_tick
    assert receiver.get_latest_state(3).age == expected_age


@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0, 3, 1003, 1004, 2091, 2092, 2096, 5000]),
    has_header=st.booleans(),
)
def test_random_bytes_are_rejected_without_exception(seed, size, has_header):
    header = b"\0\1\0\0" if has_header else b""
    random_bytes = (header + np.random.default_rng(seed).bytes(size))[:size]
    assert not LowCmd().deserialize(random_bytes)
    assert not StateReceiver().receive_message(random_bytes, 0.0)
    assert 0 <= Remote.from_bytes(random_bytes.ljust(40)[:40]).buttons < 2**16
