"""Write full-size dummy networks with a release's graph shape, for timing and for tests."""

import argparse
from pathlib import Path

from sonic_ros.inference.generate import WEIGHT_TYPES
from sonic_ros.policy.model import generate_model
from sonic_ros.policy.releases import RELEASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic make-model` to `parser`."""
    parser.add_argument(
        "weight_type", choices=WEIGHT_TYPES, help="the weight values; heavy-tailed ones are hard to quantise"
    )
    parser.add_argument(
        "--like", choices=RELEASES, default="sonic", help="the release whose graph shape is used"
    )
    parser.add_argument("--with-planner", action="store_true", help="also write a full-size planner (730 MB)")
    parser.add_argument("--seed", type=int, default=0, help="seeds the weights")
    parser.add_argument("output_directory", type=Path, metavar="DIR", help="the output directory")


def run(args: argparse.Namespace) -> int:
    """Write the model files."""
    generate_model(
        args.weight_type, args.like, args.output_directory, seed=args.seed, with_planner=args.with_planner
    )
    print(f"Wrote a {args.weight_type} model like {args.like} to {args.output_directory}.")
    return 0
