"""Write a scene's occupancy map for Nav2's map server."""

import argparse
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.sim.config import SIMULATOR_TIMESTEP, WorldConfig, parse_start_pose, resolve_scene

_MIN_RESOLUTION = 0.01  # m
_MAX_RESOLUTION = 1.0  # m


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic make-map` to `parser`."""
    parser.add_argument("scene", metavar="SCENE", help="a bundled scene's name, or an MJCF file")
    parser.add_argument("output_path", type=Path, metavar="FILE.yaml", help="FILE.pgm is written beside it")
    parser.add_argument("--start-pose", default="", help="the map's origin, as in `sonic sim`")
    parser.add_argument("--resolution", type=float, default=0.05, help="the side of a cell, in m")


def run(args: argparse.Namespace) -> int:
    """Write the two files."""
    from sonic_ros.sim.occupancy_map import compute_occupancy_map, write_occupancy_map  # slow to import
    from sonic_ros.sim.validation import validate_world

    if not _MIN_RESOLUTION <= args.resolution <= _MAX_RESOLUTION:
        raise InputError(
            f"--resolution is {args.resolution}; expected {_MIN_RESOLUTION} to {_MAX_RESOLUTION} m."
        )
    if args.output_path.suffix != ".yaml":
        raise InputError(f"The output file is {args.output_path}; expected a name that ends in .yaml.")
    for path in (args.output_path, args.output_path.with_suffix(".pgm")):
        if path.exists():
            raise InputError(f"{path}: this file exists. Remove it, or choose another name.")
    world = WorldConfig(scene=resolve_scene(args.scene), start_pose=parse_start_pose(args.start_pose))
    validate_world(world, SIMULATOR_TIMESTEP)
    occupancy_map = compute_occupancy_map(world, args.resolution)
    write_occupancy_map(occupancy_map, args.output_path)
    row_count, column_count = occupancy_map.cells.shape
    print(f"Wrote {args.output_path}: {column_count} by {row_count} cells of {args.resolution:g} m.")
    return 0
