"""Conversion of a velocity in the robot's frame, as on `cmd_vel`, to the planner's command."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sonic_ros.errors import InputError
from sonic_ros.parameters.fields import setting
from sonic_ros.planning.modes import MODE_NUMBERS, Locomotion, compute_direction
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.rotations import wrap_angle

GAITS = ((0.8, "slow_walk"), (2.5, "walk"), (math.inf, "run"))  # each up to this speed, m/s
STILL_THRESHOLD = 0.01  # m/s or rad/s
_MAX_YAW_ERROR = 1.0  # rad by which the commanded facing may lead the plan
_YAW_ERROR_TOLERANCE = 0.25  # rad; a smaller error is only the pelvis oscillating with the gait
_PLAN_LATENCY = 0.1  # s from a command to the plan that follows it
_MAX_MAGNITUDE = 100.0  # m/s or rad/s; more indicates a wrong unit or corrupt data


@dataclass(kw_only=True)
class VelocitySettings:
    """The `cmd_vel.*` parameters."""

    max_forward: float = setting(
        0.8, "m/s. The top speed of the slow walk, and of the starter model.", high=7.5, live=True
    )
    max_backward: float = setting(
        0.4, "m/s. Upstream walks backwards more slowly than this.", high=2.5, live=True
    )
    max_sideways: float = setting(0.4, "m/s. NVIDIA's recommendation for side steps.", high=2.5, live=True)
    max_turn: float = setting(0.8, "rad/s. The plan cannot follow a faster turn.", high=3.0, live=True)
    min_speed: float = setting(
        0.1,
        "m/s. A slower command to the planner is raised to it, as far as the limits above allow.",
        high=0.8,
        live=True,
    )
    timeout: float = setting(
        0.5, "Seconds without a message on cmd_vel before the robot stands.", low=0.05, live=True
    )
    stamped: bool = setting(
        False,
        "Subscribe to cmd_vel as TwistStamped while it has no publisher. "
        "Publishers of either type work with both values.",
    )


class Velocity(NamedTuple):
    """A planar velocity in the robot's frame.

    Attributes:
        vx: m/s, forwards.
        vy: m/s, to the left.
        wz: rad/s, to the left.
    """

    vx: float = 0.0
    vy: float = 0.0
    wz: float = 0.0

    def validate(self) -> None:
        """Raise `InputError` unless every component is finite and plausible."""
        if not all(abs(component) < _MAX_MAGNITUDE for component in self):
            raise InputError(
                f"The velocity {tuple(self)} is not finite, or not within ±{_MAX_MAGNITUDE:g}. "
                "Send m/s and rad/s."
            )

    @property
    def is_zero(self) -> bool:
        """Every component is within `STILL_THRESHOLD`. False for NaN, unlike `not is_moving`."""
        return all(abs(component) <= STILL_THRESHOLD for component in self)

    @property
    def is_moving(self) -> bool:
        """A component exceeds `STILL_THRESHOLD`."""
        return max(map(abs, self)) > STILL_THRESHOLD


def select_gait(speed: float) -> int:
    """Return the planner mode for `speed` m/s."""
    return next(MODE_NUMBERS[name] for max_speed, name in GAITS if speed <= max_speed + 1e-9)


def compute_locomotion(velocity: Velocity, previous_command: Locomotion, plan_yaw: float) -> Locomotion:
    """Return the planner's command for the next tick.

    Args:
        velocity: A velocity to which the limits have been applied.
        previous_command: The command of the previous tick.
        plan_yaw: The yaw of the planned pelvis in the planner's world frame, rad.
    """
    vx, vy, wz = velocity
    facing = previous_command.facing
    facing_angle = math.atan2(facing[1], facing[0])
    yaw_error = wrap_angle(facing_angle - plan_yaw)
    is_turning = abs(wz) > STILL_THRESHOLD
    if is_turning:
        yaw_offset = max(-_MAX_YAW_ERROR, min(_MAX_YAW_ERROR, yaw_error + wz * CONTROL_PERIOD))
        facing = compute_direction(plan_yaw + yaw_offset)
    speed = math.hypot(vx, vy)
    if speed <= STILL_THRESHOLD:
        return Locomotion(facing=facing)
    # On a straight line the command must not follow the oscillating pelvis: each change triggers a replan.
    should_follow_plan = is_turning or abs(yaw_error) > _YAW_ERROR_TOLERANCE
    forward_angle = plan_yaw + wz * _PLAN_LATENCY if should_follow_plan else facing_angle
    return Locomotion(
        select_gait(speed), compute_direction(forward_angle + math.atan2(vy, vx)), facing, speed
    )
