"""LowState and LowCmd as raw CDR, viewed through numpy.

The CRC covers Unitree's C struct. The serialised message has the same length and, from the first motor's
`q` on, the same offsets; only the bytes before that differ. So a packet is stored as the C struct, and
those bytes are shifted during serialisation and deserialisation.
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonic_ros.robot.joints import NUM_JOINTS
from sonic_ros.robot.state import MotorCommand, RobotState

_CDR_HEADER = b"\x00\x01\x00\x00"  # plain CDR, little-endian
SIMULATOR_VERSION = int.from_bytes(b"SIM1", "little")  # `version[0]` of this package's simulator
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_GAP_THRESHOLD = 0.03  # s between new states
EXTERNAL_SIMULATOR_HINT = (
    "for a simulator that sends no CRC or mode_machine 0, use `sonic sim --external-simulator` "
    "(external_simulator:=true)"
)


def _create_struct_dtype(*fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields), align=True)


_MOTOR_CMD_DTYPE = _create_struct_dtype(
    ("mode", "u1"), *((name, "<f4") for name in ("q", "dq", "tau", "kp", "kd")), ("reserve", "<u4")
)
_MOTOR_STATE_DTYPE = _create_struct_dtype(
    ("mode", "u1"),
    *((name, "<f4") for name in ("q", "dq", "ddq", "tau_est")),
    ("temperature", "<i2", 2),
    ("vol", "<f4"),
    ("sensor", "<u4", 2),
    ("motorstate", "<u4"),
    ("reserve", "<u4", 4),
)
_IMU_DTYPE = _create_struct_dtype(
    ("quaternion", "<f4", 4),
    *((name, "<f4", 3) for name in ("gyroscope", "accelerometer", "rpy")),
    ("temperature", "<i2"),
)
_MODE_FIELDS = (("mode_pr", "u1"), ("mode_machine", "u1"))
_TRAILER_FIELDS = (("reserve", "<u4", 4), ("crc", "<u4"))
_LOW_CMD_DTYPE = _create_struct_dtype(*_MODE_FIELDS, ("motors", _MOTOR_CMD_DTYPE, 35), *_TRAILER_FIELDS)
_LOW_STATE_DTYPE = _create_struct_dtype(
    ("version", "<u4", 2),
    *_MODE_FIELDS,
    ("tick", "<u4"),
    ("imu", _IMU_DTYPE),
    ("motors", _MOTOR_STATE_DTYPE, 35),
    ("remote", "u1", 40),
    *_TRAILER_FIELDS,
)


def compute_crc(words: NDArray[np.uint32]) -> int:
    """Return Unitree's CRC: CRC-32/MPEG-2 of big-endian words, which is zlib's with the bit order reversed."""
    reversed_crc = zlib.crc32(words.byteswap().tobytes().translate(_BIT_REVERSAL_TABLE)) ^ 0xFFFFFFFF
    return int.from_bytes(reversed_crc.to_bytes(4, "little").translate(_BIT_REVERSAL_TABLE), "big")


def read_crc_field(serialized: bytes) -> int:
    """Return the `crc` field of a serialised LowState or LowCmd, without verifying it."""
    return int.from_bytes(serialized[-4:], "little")


def _set_field_bits(view: NDArray[Any]) -> None:
    """Set every bit of every field, and none of the padding."""
    if view.dtype.names is None:
        view[...] = np.frombuffer(b"\xff" * view.itemsize, view.dtype)[0]
    for name in view.dtype.names or ():
        _set_field_bits(view[name])


class Packet:
    """A reusable message buffer.

    Args:
        dtype: Layout of the C struct.
        prefix_size: Number of bytes before the first motor, excluding their trailing padding.

    Attributes:
        fields: Structured view of the buffer.
        motors: View of the 29 motors that exist, in hardware order.
    """

    def __init__(self, dtype: np.dtype[np.void], prefix_size: int) -> None:
        self._prefix_size = prefix_size
        self._buffer = bytearray(dtype.itemsize)
        self._words = np.frombuffer(self._buffer, np.uint32)
        self.fields = np.frombuffer(self._buffer, dtype).reshape(())
        self.motors = self.fields["motors"][:NUM_JOINTS]
        _set_field_bits(self.fields)
        self._field_mask = self._words.copy()
        self._words[:] = 0

    def serialize(self) -> bytes:
        """Update the CRC and return the message as CDR."""
        self._words[-1] = compute_crc(self._words[:-1])
        buffer = self._buffer
        prefix_size = self._prefix_size
        first_motor_mode = buffer[prefix_size + 2 : prefix_size + 3]
        return b"".join(
            (_CDR_HEADER, buffer[:prefix_size], first_motor_mode, b"\0", buffer[prefix_size + 6 :])
        )

    def has_valid_format(self, serialized: bytes) -> bool:
        """Return whether `serialized` has this message's length, and a little-endian CDR header."""
        return len(serialized) >= len(self._buffer) and serialized[:2] == _CDR_HEADER[:2]

    def deserialize(self, serialized: bytes) -> bool:
        """Copy a CDR message into the buffer.

        Returns:
            False if its length, header or CRC is invalid. The fields are then undefined.
        """
        buffer = self._buffer
        prefix_size = self._prefix_size
        if not self.has_valid_format(serialized):
            return False
        buffer[:prefix_size] = serialized[4 : prefix_size + 4]
        buffer[prefix_size + 2] = serialized[prefix_size + 4]
        buffer[prefix_size + 6 :] = serialized[prefix_size + 6 : len(buffer)]
        self._words &= self._field_mask  # senders do not initialise the padding
        return compute_crc(self._words[:-1]) == self.crc

    @property
    def crc(self) -> int:
        """The value of the `crc` field."""
        return int(self._words[-1])


class LowCmd(Packet):
    """A `unitree_hg/LowCmd` with its 29 motors enabled. `q`, `kp`, `kd` and `mode_machine` are views of it."""

    def __init__(self) -> None:
        super().__init__(_LOW_CMD_DTYPE, prefix_size=2)
        self.motors["mode"] = 1
        self.q = self.motors["q"]
        self.kp = self.motors["kp"]
        self.kd = self.motors["kd"]
        self.mode_machine = self.fields["mode_machine"]

    def encode_command(self, command: MotorCommand, mode_machine: int) -> bytes:
        """Store `command` for the robot variant `mode_machine`, and return the message as CDR."""
        self.q[:], self.kp[:], self.kd[:] = command
        self.mode_machine[...] = mode_machine
        return self.serialize()


class LowState(Packet):
    """A `unitree_hg/LowState`. `tick` (ms), `mode_machine`, `remote`, `rpy` and `state` are views of it."""

    def __init__(self) -> None:
        super().__init__(_LOW_STATE_DTYPE, prefix_size=70)
        imu = self.fields["imu"]
        self.tick = self.fields["tick"]
        self.mode_machine = self.fields["mode_machine"]
        self.remote = self.fields["remote"]
        self.rpy = imu["rpy"]
        self.state = RobotState(
            q=self.motors["q"],
            dq=self.motors["dq"],
            quat=imu["quaternion"],
            gyro=imu["gyroscope"],
            accel=imu["accelerometer"],
            tau=self.motors["tau_est"],
            temperature=self.motors["temperature"],
            motor_faults=self.motors["motorstate"],
        )

    @property
    def is_simulated(self) -> bool:
        """Whether this package's simulator sent the message."""
        return bool(self.fields["version"][0] == SIMULATOR_VERSION)

    def get_state_view(self) -> RobotState:
        """Return the state, as views that the next `deserialize` overwrites."""
        self.state.remote = self.remote.tobytes()
        self.state.mode_machine = int(self.mode_machine)
        return self.state


class StateReceiver:
    """Stores the last valid LowState, and counts the invalid ones.

    Attributes:
        accepts_missing_crc: Whether a message whose `crc` is 0 is valid, as other simulators send it.
        is_crc_missing: Whether the latest message, valid or not, was such a message.
        last_valid: The last valid message.
        last_serialized: That message as it was received, or with its missing fields filled in.
        valid_count: Number of valid messages.
        bad_crc_count: Number of invalid messages.
        consecutive_bad_crc_count: Number of invalid messages since the last valid one.
        gap_count: Number of intervals of over 30 ms between new states.
        longest_gap: Longest interval between new states, s.
    """

    def __init__(self) -> None:
        self.accepts_missing_crc = False
        self.is_crc_missing = False
        self.last_valid = LowState()
        self.last_serialized = b""
        self.valid_count = 0
        self.bad_crc_count = 0
        self.consecutive_bad_crc_count = 0
        self.gap_count = 0
        self.longest_gap = 0.0
        self._incoming = LowState()
        self._last_new_state_time = 0.0
        self._last_reported_tick = 0

    def _fill_missing_fields(self, now: float) -> bytes:
        """Return the incoming message with a CRC and a `tick`, which the monitor and the recordings need."""
        reported_tick = int(self._incoming.tick)
        if reported_tick == self._last_reported_tick == 0:  # a single 0 is a simulator's reset
            self._incoming.tick[...] = round(now * 1000) % 2**32
        self._last_reported_tick = reported_tick
        return self._incoming.serialize()

    def receive_message(self, serialized: bytes, now: float) -> bool:
        """Process a serialised LowState that arrived at `now` (s), and return whether it is valid."""
        is_valid = self._incoming.deserialize(serialized)
        self.is_crc_missing = (
            not is_valid and self._incoming.has_valid_format(serialized) and self._incoming.crc == 0
        )
        if self.is_crc_missing and self.accepts_missing_crc:
            serialized = self._fill_missing_fields(now)
        elif not is_valid:
            self.bad_crc_count += 1
            self.consecutive_bad_crc_count += 1
            return False
        self.consecutive_bad_crc_count = 0
        # A message with an unchanged `tick` is a duplicate, and does not reset the state's age.
        if not self.valid_count or int(self._incoming.tick) != int(self.last_valid.tick):
            gap = now - self._last_new_state_time if self.valid_count else 0.0
            self.gap_count += gap > _GAP_THRESHOLD
            self.longest_gap = max(self.longest_gap, gap)
            self._last_new_state_time = now
        self.last_valid, self._incoming = self._incoming, self.last_valid
        self.last_serialized = serialized
        self.valid_count += 1
        return True

    def describe_missing_state(self) -> str:
        """Return why there is no current state, for a status or a rejection."""
        if self.consecutive_bad_crc_count:
            hint = (
                EXTERNAL_SIMULATOR_HINT
                if self.is_crc_missing
                else "check the cable and the unitree_hg version"
            )
            return f"the last {self.consecutive_bad_crc_count} robot states had a bad CRC and were dropped; {hint}"
        if self.accepts_missing_crc:
            return (
                "no robot state has arrived; start the simulator for the G1, on the interface lo, in the DDS domain "
                "that ROS_DOMAIN_ID names (0 if it is unset; unitree_mujoco's default is 1)"
            )
        return "no robot state has arrived; `sonic check --interface IF` diagnoses the link"

    def get_latest_state(self, now: float) -> RobotState | None:
        """Return views of the last valid state, with its age at `now` (s); None before the first."""
        if not self.valid_count:
            return None
        state = self.last_valid.get_state_view()
        state.age = now - self._last_new_state_time
        return state
