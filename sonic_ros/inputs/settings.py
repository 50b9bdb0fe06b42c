"""The parameters of the keyboard and the gamepads."""

from dataclasses import dataclass

from sonic_ros.parameters.fields import setting


@dataclass(kw_only=True)
class KeyboardSettings:
    """The `keyboard.*` parameters."""

    momentum: float = setting(
        0.7,
        "Seconds that a movement key lasts: longer than a terminal's repeat delay. Upstream has 23.",
        live=True,
    )


@dataclass(kw_only=True)
class OperatorSettings:
    """The `operator.*` parameters."""

    timeout: float = setting(
        1.0,
        "Seconds without a message from `sonic teleop` or joy, while it is the active source, before a halt.",
        low=0.1,
    )
    compliance: dict[str, float] = setting(
        {"left_wrist": 0.5, "right_wrist": 0.5, "head": 0.0},
        "The initial compliance of each tracked point, for a model that observes it; 0 is stiff.",
        high=0.5,
    )
