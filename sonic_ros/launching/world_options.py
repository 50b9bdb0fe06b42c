"""The launch arguments that select the simulated world."""

from sonic_ros.launching.options import Options
from sonic_ros.sim.config import SIMULATOR_TIMESTEP, WorldConfig, parse_start_pose, resolve_scene


def get_world_config(options: Options) -> WorldConfig:
    """Return the world of `options`.

    Raises:
        InputError: `start_pose` is invalid.
    """
    return WorldConfig(
        scene=options.scene,
        start_pose=parse_start_pose(options.start_pose),
        has_self_collision=options.self_collision,
        has_hands=options.hands == "dex3",
    )


def validate_world_options(options: Options) -> None:
    """Make `options.scene` absolute if it is a path, and check that the robot can start in the world.

    Raises:
        InputError: The scene or the start pose is invalid.
    """
    options.scene = resolve_scene(options.scene)
    config = get_world_config(options)
    if config.has_placement:
        from sonic_ros.sim.validation import validate_world  # slow to import

        validate_world(config, SIMULATOR_TIMESTEP)
