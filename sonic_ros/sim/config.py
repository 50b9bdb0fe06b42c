"""The description of a simulated world. This module does not import MuJoCo, so that a launcher starts quickly."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from sonic_ros.errors import InputError

FLAT_SCENE = "flat"  # built in; it has no file
BUNDLED_SCENES = (FLAT_SCENE, "room", "table", "terrain")
SCENE_PREFIX = "scene/"  # of every name from a scene file, so that none clashes with the robot's
DEFAULT_TIMESTEP = 0.005  # s; the physics step of `sonic eval`, and of SONIC's training
SIMULATOR_TIMESTEP = 0.002  # s; that of `sonic sim`, which is the G1's LowState period
_MAX_COORDINATE = 1000.0  # m or rad; positions are rendered in single precision


@dataclass(frozen=True)
class WorldConfig:
    """What determines a world.

    Attributes:
        scene: The name of a bundled scene, or the absolute path of an MJCF file.
        start_pose: x, y, yaw or x, y, z, yaw in m and rad; empty for the scene's own.
        has_self_collision: Let the robot's links collide with each other.
        has_hands: Replace the rubber hands with two Dex3 hands.
    """

    scene: str = FLAT_SCENE
    start_pose: tuple[float, ...] = ()
    has_self_collision: bool = False
    has_hands: bool = False

    @property
    def scene_path(self) -> Path | None:
        """The scene's MJCF file; None for `FLAT_SCENE`."""
        if self.scene not in BUNDLED_SCENES:
            return Path(self.scene)
        return None if self.scene == FLAT_SCENE else Path(__file__).parent / "scenes" / f"{self.scene}.xml"

    @property
    def has_placement(self) -> bool:
        """Whether a scene or a start pose was chosen, so that the robot's position and heading matter."""
        return self.scene != FLAT_SCENE or bool(self.start_pose)


FLAT_WORLD = WorldConfig()


def resolve_scene(scene: str) -> str:
    """Return the name of a bundled scene unchanged, and the path of a file as an absolute path.

    Raises:
        InputError: `scene` is neither.
    """
    if scene in BUNDLED_SCENES:
        return scene
    path = os.path.expanduser(scene)  # noqa: PTH111 (Path's method raises for an unknown user)
    if not os.path.lexists(path):
        raise InputError(
            f"scene is {scene!r}; expected {', '.join(BUNDLED_SCENES)}, or the path of an existing MJCF file."
        )
    return str(Path(path).absolute())


def parse_start_pose(text: str) -> tuple[float, ...]:
    """Convert "x,y,yaw" or "x,y,z,yaw" to numbers, and "" to an empty tuple.

    Raises:
        InputError: `text` has another form.
    """
    if not text:
        return ()
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        values = (math.nan,)
    if len(values) not in (3, 4) or not all(abs(value) <= _MAX_COORDINATE for value in values):
        raise InputError(
            f"start_pose is {text!r}; expected x,y,yaw or x,y,z,yaw in m and rad, each within "
            f"±{_MAX_COORDINATE:g}, as in 1,-0.5,1.57."
        )
    return values
