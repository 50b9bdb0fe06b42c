"""Unitree's codes for the G1's variants and motor faults."""

FREE_WAIST_VARIANTS = (2, 5, 11, 13, 15)  # values of `mode_machine`
_UNSUPPORTED_VARIANTS = {
    **dict.fromkeys((3, 6, 12, 14, 16), "has a locked waist"),
    **dict.fromkeys((1, 4, 10), "has 23 joints"),
    9: "has arms only",
}

MOTOR_FAULTS = {  # by bit of `motorstate`
    0: "current too high",
    1: "voltage briefly too high",
    2: "voltage too high",
    3: "voltage briefly too low",
    4: "chip too hot",
    5: "MOSFET temperature out of range",
    6: "MOSFET temperature implausible",
    7: "casing temperature out of range",
    8: "casing temperature implausible",
    9: "winding too hot",
    10: "rotor encoder 1 failed",
    11: "rotor encoder 2 failed",
    12: "output encoder failed",
    13: "bad calibration or boot data",
    14: "unexpected reset",
    15: "locked by authentication",
    16: "chip check failed",
    17: "in calibration mode",
    18: "bad checksum",
    19: "driver too old",
    30: "the motor lost the host",
    31: "the host lost the motor",
}
# With one of these faults, the joint's angle is unknown or its commands do not arrive.
CONTROL_LOSS_MASK = sum(1 << bit for bit in (10, 11, 12, 30, 31))


def decode_faults(fault_bits: int) -> str:
    """Return the comma-separated descriptions of the bits that are set in a `motorstate` value."""
    return ", ".join(
        MOTOR_FAULTS.get(bit, f"unknown bit {bit}") for bit in range(32) if fault_bits >> bit & 1
    )


def describe_unsupported_variant(mode_machine: int, accepted_variant: int) -> str:
    """Return why SONIC cannot control this robot, or "" if it can.

    Args:
        mode_machine: The variant that the robot reports.
        accepted_variant: One unknown value of `mode_machine` to accept as well.
    """
    if mode_machine in _UNSUPPORTED_VARIANTS:
        return (
            f"this robot {_UNSUPPORTED_VARIANTS[mode_machine]} (mode_machine {mode_machine}); "
            "SONIC needs 29 joints and a free waist"
        )
    if mode_machine in FREE_WAIST_VARIANTS or mode_machine == accepted_variant:
        return ""
    return (
        f"mode_machine {mode_machine} is not a known G1 variant; if this G1 has 29 joints and a free "
        f"waist, set the parameter robot.accept_variant to {mode_machine}"
    )
