"""The guards' thresholds. Each description includes the reason for the default."""

import math
from dataclasses import dataclass

from sonic_ros.parameters.fields import setting


@dataclass(kw_only=True)
class GuardSettings:
    """The `guards.*` parameters."""

    state_warn: float = setting(
        0.05, "Seconds without new state before a warning; two missed ticks are harmless."
    )
    state_timeout: float = setting(
        0.3, "Seconds without new state before damping; the robot cannot stand longer without feedback."
    )
    state_hold: bool = setting(
        True, "Hold the last command while no new state arrives. Upstream runs the policy on the old state."
    )
    joint_speed: float = setting(
        35.0, "rad/s, in either direction. Upstream's limit, just under the motors' maximum speed."
    )
    action_limit: float = setting(20.0, "Actions are clipped to this, as they were in training.")
    action_time: float = setting(
        0.2, "Seconds of clipped actions before damping; a single spike is tolerated."
    )
    answer_timeout: float = setting(
        0.2, "Seconds without an action from remote networks before damping; a held target causes a fall."
    )
    fall_tilt: float = setting(
        1.0, "rad between the robot's tilt and the reference's; no step recovers from more.", high=math.tau
    )
    fall_time: float = setting(
        0.06, "Seconds beyond fall_tilt before damping, so that one outlier is not a fall."
    )
    token_pitch: float = setting(
        1.75,
        "rad of forward pitch allowed under external tokens, if reached slowly; a crawl has 1.6.",
        high=math.pi,
    )
    fall_speed: float = setting(
        2.0, "m/s of shoulder descent beyond which a pitch over fall_tilt is a fall under external tokens."
    )
    fall_prone_speed: float = setting(
        1.5, "As fall_speed, for a robot that is prone within 2 s; a commanded descent reaches about 1 m/s."
    )
    start_joint_error: float = setting(
        0.8, "rad of leg or waist joint error from the reference allowed at the start; more causes a jerk."
    )
    start_tilt: float = setting(0.5, "rad by which the tilt may differ from the reference's at the start.")
    follow_error: float = setting(
        0.6,
        "rad from both its target and the reference at which a joint is not following; load errors are smaller.",
    )
    follow_time: float = setting(
        1.0, "Seconds of not following before a halt; a kick or a stumble is shorter."
    )
    drift_warn: float = setting(
        0.75, "m of uninterrupted travel under a stationary reference before a warning."
    )
    drift_halt: float = setting(1.5, "m of such travel before a halt, at least 1 s after the warning.")
    drift_time: float = setting(
        3.5, "Seconds that such travel must last; a push recovery decelerates sooner."
    )
    drift_speed: float = setting(
        0.02, "m/s below which the robot counts as stopped; standing policies move at under 0.01."
    )
    drift_range: float = setting(
        5.0, "m of travel under a stationary reference before a halt, even with stops in between."
    )
    overrun_time: float = setting(
        2.0, "Seconds with most ticks over 20 ms before a halt; a transient is shorter."
    )
    battery: float = setting(
        20.0, "Percent of charge below which to halt; Unitree's examples enter passive mode there.", high=100
    )
    battery_time: float = setting(
        5.0, "Seconds of low battery before the halt, as the reading drops under load."
    )
    casing_limit: float = setting(85.0, "Celsius of a motor's casing at which to damp; Unitree's limit.")
    winding_limit: float = setting(120.0, "Celsius of a motor's winding at which to damp; Unitree's limit.")
    heat_warn: float = setting(20.0, "Celsius below a limit at which to warn, early enough to finish a task.")
    heat_refuse: float = setting(
        15.0, "Celsius below a limit at which to reject a start, as a halt would soon follow."
    )
    heat_halt: float = setting(8.0, "Celsius below a limit at which to stop walking, leaving time to hoist.")
    motor_time: float = setting(
        0.2,
        "Seconds of overheating or of a fault bit before a halt, so that one outlier has no effect.",
        high=5.0,
    )
    motor_damp_time: float = setting(
        2.0,
        "Seconds over a temperature limit, or with a leg or waist motor out of control, before damping.",
        high=30.0,
    )
    stall_timeout: float = setting(
        0.08,
        "Seconds without a tick before the writer or the watchdog damps: four ticks, within 100 ms.",
        low=0.04,
    )
    pause_timeout: float = setting(
        0.3,
        "Seconds of the longest control loop pause from which the policy resumes; longer latches damping.",
    )
    pause_count: int = setting(
        3, "Pauses within pause_window that latch damping, as the host is then unreliable.", low=1
    )
    pause_window: float = setting(10.0, "Seconds within which pause_count pauses latch damping.")
