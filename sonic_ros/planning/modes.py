"""The planner's modes, and its command."""

import math
from typing import NamedTuple

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.robot.rotations import Vector

Range = tuple[float, float]
LOW_HEIGHT_RANGE: Range = (0.2, 0.8)  # m, selectable by an operator in a low mode
_BOXING_SPEED_RANGE: Range = (0.7, 1.5)  # m/s


class Mode(NamedTuple):
    """The properties of one planner mode.

    Attributes:
        name: The name in messages and in the key help.
        is_static: The robot does not travel, and the timer triggers no replan.
        is_low: The robot squats, kneels, crawls or lies, and the command's height applies.
        speed_range: The speeds that an operator can select, m/s. None leaves the speed to the planner.
        replan_interval: The period of the replan timer, in planner steps of 0.1 s.
    """

    name: str
    is_static: bool = False
    is_low: bool = False
    speed_range: Range | None = None
    replan_interval: int = 10


MODES = (  # indexed by the planner's mode number
    Mode("idle", is_static=True),
    Mode("slow_walk", speed_range=(0.2, 0.8)),
    Mode("walk"),
    Mode("run", speed_range=(1.5, 3.0), replan_interval=1),
    Mode("squat", is_static=True, is_low=True),
    Mode("kneel_two_legs", is_static=True, is_low=True),
    Mode("kneel", is_static=True, is_low=True),
    Mode("lie_face_down", is_static=True, is_low=True),
    Mode("crawl", is_low=True, speed_range=(0.4, 1.0), replan_interval=2),
    Mode("idle_boxing", is_static=True),
    Mode("walk_boxing", speed_range=_BOXING_SPEED_RANGE),
    Mode("left_jab", speed_range=_BOXING_SPEED_RANGE),
    Mode("right_jab", speed_range=_BOXING_SPEED_RANGE),
    Mode("random_punch", speed_range=_BOXING_SPEED_RANGE),
    Mode("elbow_crawl", is_low=True, speed_range=(0.7, 1.0)),
    Mode("left_hook", speed_range=_BOXING_SPEED_RANGE),
    Mode("right_hook", speed_range=_BOXING_SPEED_RANGE),
    Mode("forward_jump"),
    Mode("stealth_walk"),
    Mode("injured_walk"),
    Mode("ledge_walk"),
    Mode("carry_object"),
    Mode("crouch_walk"),
    Mode("happy_dance_walk"),
    Mode("zombie_walk"),
    Mode("gun_walk"),
    Mode("scared_walk"),
)
MODE_NUMBERS = {mode.name: number for number, mode in enumerate(MODES)}
MODE_SETS = tuple(  # the groups that the number keys and the remote's buttons select from
    tuple(MODE_NUMBERS[name] for name in names.split())
    for names in (
        "slow_walk walk run forward_jump stealth_walk injured_walk",
        "squat kneel_two_legs kneel crawl elbow_crawl",
        "idle_boxing walk_boxing left_jab right_jab random_punch left_hook right_hook",
        "ledge_walk carry_object crouch_walk happy_dance_walk zombie_walk gun_walk scared_walk",
    )
)
ZERO_VECTOR: Vector = (0.0, 0.0, 0.0)
_MAX_SPEED = 7.5  # m/s, the top speed of the run
_MAX_HEIGHT = 1.0  # m, more than the pelvis can reach
_ROUNDING_ERROR = 1e-6  # m or rad; a wider tolerance would pass a slow turn as no change


def get_mode(number: int) -> Mode:
    """Return the properties of mode `number`. As upstream, an undefined mode is upright and not static."""
    return MODES[number] if 0 <= number < len(MODES) else Mode(str(number))


def get_mode_number(name: str) -> int:
    """Return the planner's number for the mode `name`.

    Raises:
        InputError: No mode has this name.
    """
    if name not in MODE_NUMBERS:
        raise InputError(
            f"There is no planner mode {name!r:.60}. {format_suggestion(name[:60], MODE_NUMBERS)}"
        )
    return MODE_NUMBERS[name]


def compute_direction(angle: float) -> Vector:
    """Return the horizontal unit vector at `angle` rad from the x axis."""
    return (math.cos(angle), math.sin(angle), 0.0)


class Locomotion(NamedTuple):
    """The planner's command. Its world frame has x where the robot faced when the planner was enabled.

    Attributes:
        mode: An index into `MODES`.
        movement: The direction of travel: a unit vector, or zero.
        facing: The direction to face, a unit vector.
        speed: m/s. Zero or less selects the planner's default.
        height: Of the pelvis, m. A negative value selects the planner's default.
    """

    mode: int = 0
    movement: Vector = ZERO_VECTOR
    facing: Vector = (1.0, 0.0, 0.0)
    speed: float = -1.0
    height: float = -1.0

    def validate(self) -> None:
        """Raise `InputError` unless every field is finite and within its range."""
        if not 0 <= self.mode < len(MODES):
            raise InputError(f"Planner mode {self.mode} does not exist; expected 0 to {len(MODES) - 1}.")
        if not all(abs(component) <= 1.001 for component in (*self.movement, *self.facing)):
            raise InputError(
                f"Movement {self.movement} and facing {self.facing} must be finite unit vectors, or zero."
            )
        if not (-math.inf < self.speed <= _MAX_SPEED and -math.inf < self.height <= _MAX_HEIGHT):
            raise InputError(
                f"Speed {self.speed} and height {self.height} must be finite, and at most {_MAX_SPEED} m/s "
                f"and {_MAX_HEIGHT} m."
            )

    def is_close(self, rest_command: "Locomotion") -> bool:
        """Return whether this requests no travel, and the mode, height and facing of `rest_command`."""
        return (
            self.mode == rest_command.mode
            and (self.mode == 0 or self.movement == ZERO_VECTOR)
            and (not get_mode(self.mode).is_low or abs(self.height - rest_command.height) <= _ROUNDING_ERROR)
            and math.dist(self.facing, rest_command.facing) <= _ROUNDING_ERROR
        )

    def get_rest_command(self) -> "Locomotion":
        """Return the command that stops the travel, and keeps the facing and a low posture."""
        mode = get_mode(self.mode)
        if not mode.is_low:
            return Locomotion(facing=self.facing)
        return self._replace(movement=ZERO_VECTOR, speed=self.speed if mode.is_static else 0.0)
