"""Unitree's wireless remote, as the 40 bytes of `LowState.wireless_remote`."""

import enum
import struct
from typing import NamedTuple

Button = enum.IntFlag("Button", "R1 L1 START SELECT R2 L2 F1 F2 A B X Y UP RIGHT DOWN LEFT")
_LAYOUT = struct.Struct("<2xHfff4xf16x")


_SELECT_MASK = Button.SELECT.value


class Remote(NamedTuple):
    """One reading of the remote. Stick axes range from -1 to 1; x points right, and y away from the operator.

    Attributes:
        buttons: Bit mask of the pressed `Button`s.
        lx: x axis of the left stick.
        rx: x axis of the right stick.
        ry: y axis of the right stick.
        ly: y axis of the left stick.
    """

    buttons: int = 0
    lx: float = 0.0
    rx: float = 0.0
    ry: float = 0.0
    ly: float = 0.0

    @classmethod
    def from_bytes(cls, data: bytes) -> "Remote":
        """Parse the 40 bytes of `LowState.wireless_remote`."""
        return cls._make(_LAYOUT.unpack(data))

    def to_bytes(self) -> bytes:
        """Return the 40 bytes of `LowState.wireless_remote`."""
        return _LAYOUT.pack(*self)


def is_select_pressed(data: bytes) -> bool:
    """Return whether the 40 bytes of `LowState.wireless_remote` have Select pressed, without building a `Remote`."""
    return bool(_LAYOUT.unpack(data)[0] & _SELECT_MASK)
