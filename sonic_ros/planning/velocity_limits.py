"""Limits a requested velocity to the `cmd_vel` limits and to the range of the model."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from sonic_ros.errors import InputError
from sonic_ros.planning.modes import MODE_NUMBERS
from sonic_ros.planning.velocity import GAITS, STILL_THRESHOLD, Velocity, VelocitySettings, select_gait

VELOCITY_RANGE_KEY = "velocity_range"  # in a model's metadata
_SLOWEST_GAIT_SPEED = 0.1  # m/s, the lower end of the slow walk's nominal range in upstream's source
_TOLERANCE = 1e-9  # for rounding errors


class VelocityRange(NamedTuple):
    """The largest magnitude in each direction."""

    forward: float  # m/s
    backward: float  # m/s
    sideways: float  # m/s
    turn: float  # rad/s

    def get_bounds(self, velocity: Velocity) -> tuple[float, float, float]:
        """Return the bound on the magnitude of each component of `velocity`."""
        return (self.forward if velocity.vx > 0 else self.backward, self.sideways, self.turn)


class LimitedVelocity(NamedTuple):
    """The result of `limit_velocity`.

    Attributes:
        velocity: The velocity to follow.
        warning: Why it differs from the request. Empty if a `cmd_vel` limit has only slowed it.
    """

    velocity: Velocity
    warning: str


def read_velocity_range(metadata: Mapping[str, str], path: Path) -> VelocityRange | None:
    """Return the range that the `metadata` of the model at `path` states, or None."""
    range_text = metadata.get(VELOCITY_RANGE_KEY)
    if range_text is None:
        return None
    try:
        bounds = [float(value) for value in range_text.split(",")]
    except ValueError:
        bounds = []
    if len(bounds) != len(VelocityRange._fields) or not all(value >= 0 for value in bounds):
        raise InputError(
            f"{path}: `{VELOCITY_RANGE_KEY}` is {range_text!r:.60}; expected 4 non-negative numbers, "
            "separated by commas: forward, backward and sideways in m/s, and turn in rad/s."
        )
    return VelocityRange(*bounds)


def _clamp_velocity(velocity: Velocity, velocity_range: VelocityRange) -> Velocity:
    """Scale as a whole, which keeps the direction and the arc. A component whose bound is 0 is dropped."""
    bounded_components = list(zip(velocity, velocity_range.get_bounds(velocity), strict=True))
    excess_ratio = max([1.0, *(abs(value) / bound for value, bound in bounded_components if bound)])
    return Velocity(*(value / excess_ratio if bound else 0.0 for value, bound in bounded_components))


def _get_speed_limit(velocity: Velocity, velocity_range: VelocityRange) -> float:
    """Return the highest speed in the direction of `velocity`, which must have one, in m/s."""
    speed = math.hypot(velocity.vx, velocity.vy)
    bounded_components = zip(velocity[:2], velocity_range.get_bounds(velocity)[:2], strict=True)
    return min(speed / abs(value) * bound for value, bound in bounded_components if value)


def _fit_gait(
    velocity: Velocity, speed_limit: float, min_speed: float, has_mode: Callable[[int], bool]
) -> LimitedVelocity:
    """Change the speed to one that the planner has a gait for, never exceeding `speed_limit` m/s."""
    vx, vy, wz = velocity
    speed = math.hypot(vx, vy)
    if speed_limit < min(min_speed, _SLOWEST_GAIT_SPEED) - _TOLERANCE:
        return LimitedVelocity(
            Velocity(wz=wz),
            f"the limit in this direction is {speed_limit:.2g} m/s, below the slowest gait, so the robot does "
            "not travel; raise cmd_vel.max_forward, max_backward or max_sideways",
        )
    scale = max(speed, min(min_speed, speed_limit)) / speed
    if has_mode(select_gait(speed * scale)):
        return LimitedVelocity(Velocity(vx * scale, vy * scale, wz), "")
    gait_speeds = [
        max_speed for max_speed, name in GAITS if max_speed < speed and has_mode(MODE_NUMBERS[name])
    ]
    warning = f"the planner has no gait for {speed:.2f} m/s, so the robot "
    if not gait_speeds:
        return LimitedVelocity(Velocity(wz=wz), warning + "does not travel")
    scale = max(gait_speeds) / speed
    return LimitedVelocity(
        Velocity(vx * scale, vy * scale, wz * scale), warning + f"is limited to {max(gait_speeds):g} m/s"
    )


def limit_velocity(
    requested_velocity: Velocity,
    settings: VelocitySettings,
    model_range: VelocityRange | None = None,
    has_mode: Callable[[int], bool] | None = None,
) -> LimitedVelocity:
    """Return the velocity to follow.

    Args:
        requested_velocity: A finite velocity.
        settings: The `max_*` limits, which take precedence over `min_speed`.
        model_range: The range of the planner or of the velocity policy, if known.
        has_mode: Whether the planner has a mode. None for a policy that follows a velocity without gaits.
    """
    limits = VelocityRange(
        settings.max_forward, settings.max_backward, settings.max_sideways, settings.max_turn
    )
    velocity = _clamp_velocity(requested_velocity, limits)
    warning = ""
    if requested_velocity.is_moving and not velocity.is_moving:
        warning = "the cmd_vel.max_* limits allow no motion in this direction, so the robot stands"
    if model_range:
        clamped_velocity = _clamp_velocity(velocity, model_range)
        if math.dist(clamped_velocity, velocity) > STILL_THRESHOLD:
            warning = (
                "the command is beyond the model's range, so it is limited to "
                f"vx {clamped_velocity.vx:.2f} m/s, vy {clamped_velocity.vy:.2f} m/s, "
                f"wz {clamped_velocity.wz:.2f} rad/s"
            )
        velocity = clamped_velocity
        limits = VelocityRange(*map(min, limits, model_range))
    if has_mode is None or math.hypot(velocity.vx, velocity.vy) <= STILL_THRESHOLD:
        return LimitedVelocity(velocity, warning)
    gait_result = _fit_gait(velocity, _get_speed_limit(velocity, limits), settings.min_speed, has_mode)
    return LimitedVelocity(gait_result.velocity, gait_result.warning or warning)
