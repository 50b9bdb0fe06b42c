"""The settings of `ReferenceManager`."""

from dataclasses import dataclass

from sonic_ros.parameters.fields import setting


@dataclass(kw_only=True)
class ReferenceSettings:
    """The `reference.*` parameters."""

    blend_time: float = setting(
        0.6,
        "Seconds over which a change of clip, source or mode is blended. 0 disables it, as upstream.",
        high=5.0,
    )
    encoder_fallback: bool = setting(
        False,
        "Use another encoder mode when the requested one lacks its data, as upstream does, instead of rejecting.",
    )
    locomotion_timeout: float = setting(
        1.0,
        "Seconds without a message on sonic/locomotion or ZMQ's planner topic before a halt.",
        low=0.05,
        live=True,
    )
    overlay_timeout: float = setting(
        1.0,
        "Seconds without a message on sonic/targets/* or sonic/upper_body before the arms return.",
        low=0.05,
        live=True,
    )
    rest_on_switch: bool = setting(
        True, "Come to rest when an input is switched or disabled. Upstream freezes, or jumps to the clip."
    )
    report_upper_body: bool = setting(
        True, "The published reference includes the upper-body override. Upstream's omits it."
    )


@dataclass(kw_only=True)
class StreamSettings:
    """The `stream.*` parameters."""

    timeout: float = setting(
        0.3,
        "Seconds by which frames may be overdue before a halt; a frozen stride soon causes a fall.",
        low=0.05,
        live=True,
    )
    token_timeout: float = setting(
        0.3,
        "Seconds without a token before the last one is held, if the robot stands still, or else a halt.",
        low=0.05,
        live=True,
    )
    max_lag: float = setting(
        0.2, "Seconds by which playback may lag after a stall; beyond that it skips frames.", live=True
    )
    start_without_token: bool = setting(
        False, "With no encoder, run the policy on a zero token until one arrives, as upstream does."
    )
    leftovers: bool = setting(
        False, "As upstream: hand and VR targets persist after their stream, and the clip plays under tokens."
    )
