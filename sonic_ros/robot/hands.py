"""Unitree's Dex3 hands: joints, limits, and their messages as raw CDR. Arrays are (2, 7), left hand first."""

import struct

import numpy as np

from sonic_ros.arrays import Floats

SIDES = ("left", "right")
_FINGER_JOINTS = ("thumb_0", "thumb_1", "thumb_2", "middle_0", "middle_1", "index_0", "index_1")
MOTORS_PER_HAND = len(_FINGER_JOINTS)
NAMES = tuple(f"{side}_hand_{joint}_joint" for side in SIDES for joint in _FINGER_JOINTS)
KP = 1.5  # N m/rad
KD = 0.1  # N m s/rad
# rad. The right thumb's 0.742 is upstream's; the URDF has 0.724.
UPPER_LIMITS = np.array([(1.05, 1.05, 1.75, 0, 0, 0, 0), (1.05, 0.742, 0, 1.57, 1.75, 1.57, 1.75)])
LOWER_LIMITS = np.array([(-1.05, -0.724, 0, -1.57, -1.75, -1.57, -1.75), (-1.05, -1.05, -1.75, 0, 0, 0, 0)])
FIST_POSE = np.outer((1, -1), (0, 0, 1.75, -1.57, -1.75, -1.57, -1.75))

# Plain little-endian CDR, then the length of the motor sequence.
_HEADER = b"\x00\x01\x00\x00" + struct.pack("<I", MOTORS_PER_HAND)
_COMMAND_LAYOUT = struct.Struct("<" + "B3xfffff4x" * MOTORS_PER_HAND + "16x")  # mode, q, dq, tau, kp, kd
_STATE_LAYOUT = struct.Struct("<" + "4xff44x" * MOTORS_PER_HAND)  # q, dq
_ENABLE_BIT = 0x10  # of the mode byte; the lower bits hold the motor index


def encode_command(q: Floats) -> bytes:
    """Serialise one hand's `unitree_hg/HandCmd` for the target angles `q`, (7,) in rad."""
    motors = ((_ENABLE_BIT | index, angle, 0.0, 0.0, KP, KD) for index, angle in enumerate(q.tolist()))
    return _HEADER + _COMMAND_LAYOUT.pack(*(value for motor in motors for value in motor))


def _decode_motors(layout: struct.Struct, serialized: bytes) -> Floats | None:
    if len(serialized) < len(_HEADER) + layout.size:
        return None
    if serialized[:2] != _HEADER[:2] or serialized[4:8] != _HEADER[4:]:
        return None
    values = np.array(layout.unpack_from(serialized, len(_HEADER))).reshape(MOTORS_PER_HAND, -1).T
    return values if np.isfinite(values).all() else None


def decode_command(serialized: bytes) -> Floats | None:
    """Deserialise a `unitree_hg/HandCmd`.

    Returns:
        (6, 7) rows of mode, q, dq, tau, kp and kd; None if the layout is not a Dex3's or a value is not finite.
    """
    return _decode_motors(_COMMAND_LAYOUT, serialized)


def decode_state(serialized: bytes) -> Floats | None:
    """Deserialise a `unitree_hg/HandState`.

    Returns:
        (2, 7) rows of q and dq; None if the layout is not a Dex3's or a value is not finite.
    """
    return _decode_motors(_STATE_LAYOUT, serialized)
