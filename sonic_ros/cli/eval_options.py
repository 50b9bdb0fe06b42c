"""The options of `sonic eval`, and their validation."""

import argparse
import contextlib
import math
from pathlib import Path

from sonic_ros.cli.output_path import validate_output_path
from sonic_ros.errors import InputError
from sonic_ros.evaluation.episode import PUSH_PERIOD
from sonic_ros.evaluation.trace import SETTLE_TIME
from sonic_ros.inference.backends.registry import BACKEND_NAMES, validate_backend
from sonic_ros.inference.batching import BATCH_BACKENDS
from sonic_ros.motion.limits import MAX_CLIP_SECONDS, check_fps
from sonic_ros.motion.options import add_clip_arguments
from sonic_ros.planning.velocity import Velocity
from sonic_ros.sim.config import BUNDLED_SCENES, FLAT_SCENE

_MAX_VELOCITY_COMPONENT = 10.0  # m/s and rad/s
_OPTION_RANGES = {
    "seconds": (0.02, MAX_CLIP_SECONDS),
    "push": (0, 5),
    "delay": (0, 200),
    "noise": (0, 100),
    "payload": (0, 50),
    "repeats": (1, 1000),
    "seed": (0, 2**32),
    "jobs": (0, 1024),
    "batch_size": (0, 1024),
    "min_success": (0, 1),
    "max_joint_rms": (0, math.inf),
    "max_velocity_error": (0, math.inf),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic eval` to `parser`."""
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        help="a model name, a directory, a --cp prefix or an .onnx file (default: as in `sonic sim`); "
        "repeat it to compare models with the first",
    )
    parser.add_argument(
        "--motion",
        metavar="CLIP",
        nargs="+",
        action="extend",
        default=[],
        help="clips, directories to search at any depth, or .txt files with one path on each line",
    )
    parser.add_argument(
        "--velocity",
        metavar="VX,VY,WZ",
        action="append",
        default=[],
        help="a velocity command, as in --velocity=-0.3,0,0; may be repeated",
    )
    parser.add_argument(
        "--seconds", type=float, help="the duration of each clip (default: all) or velocity (default: 20)"
    )
    parser.add_argument(
        "--start",
        choices=("standing", "clip"),
        default="standing",
        help="standing: start as the robot does (default); clip: in the clip's first frame, as in training",
    )
    parser.add_argument(
        "--obs-config", default="", help="overrides the model's observation config or deploy.yaml"
    )
    parser.add_argument("--planner", default="", help="overrides the model's planner")
    parser.add_argument("--backend", default="auto", help=", ".join(BACKEND_NAMES))
    parser.add_argument(
        "--components",
        type=Path,
        metavar="FILE",
        help="a components file that adds, replaces or remaps stages",
    )
    parser.add_argument(
        "--params-file", type=Path, metavar="FILE", help="a ROS parameter file for the controller"
    )
    parser.add_argument(
        "--encoder-mode",
        metavar="MODE",
        help="the name or ID of the mode in which clips are tracked, such as teleop (default: the first usable)",
    )
    add_clip_arguments(parser)

    group = parser.add_argument_group("world")
    group.add_argument("--scene", default=FLAT_SCENE, help=f"{', '.join(BUNDLED_SCENES)}, or an MJCF file")
    group.add_argument(
        "--start-pose",
        default="",
        metavar="X,Y,YAW",
        help="x,y,yaw or x,y,z,yaw in m and rad, as in --start-pose=-1,0,1.57 (default: the scene's)",
    )
    group.add_argument(
        "--self-collision", action="store_true", help="let the robot's links collide with each other"
    )

    group = parser.add_argument_group("execution")
    group.add_argument("--jobs", type=int, default=0, help="the number of processes (default: one per core)")
    group.add_argument(
        "--batch-size",
        type=int,
        default=0,
        metavar="N",
        help="the clips that each process runs at once (default: by the size of the model)",
    )
    group.add_argument(
        "--scheduler", default="", metavar="ADDRESS", help="run on the workers of a Dask scheduler"
    )

    group = parser.add_argument_group("disturbances")
    group.add_argument(
        "--push",
        type=float,
        default=0.0,
        metavar="M/S",
        help=f"a velocity impulse in a random direction every {PUSH_PERIOD:g} s",
    )
    group.add_argument(
        "--delay", type=float, default=0.0, metavar="MS", help="state-to-command latency, in steps of 5 ms"
    )
    group.add_argument(
        "--noise",
        type=float,
        nargs="?",
        const=1.0,
        default=0.0,
        metavar="SCALE",
        help="sensor noise, relative to a real robot's",
    )
    group.add_argument("--payload", type=float, default=0.0, metavar="KG", help="mass added to the torso")
    group.add_argument(
        "--repeats", type=int, default=1, metavar="N", help="runs per task, with successive seeds"
    )
    group.add_argument("--seed", type=int, default=0, help="the random seed for pushes and noise")

    group = parser.add_argument_group("success criteria and output")
    group.add_argument(
        "--max-joint-rms", type=float, default=math.inf, metavar="RAD", help="the maximum RMS joint error"
    )
    group.add_argument(
        "--max-velocity-error",
        type=float,
        default=math.inf,
        metavar="E",
        help="the maximum error in each of vx, vy and wz",
    )
    group.add_argument(
        "--min-success",
        type=float,
        default=1.0,
        metavar="FRACTION",
        help="the minimum success rate (default: 1)",
    )
    group.add_argument(
        "--require-tracking", action="store_true", help="also fail a run by upstream's termination rule"
    )
    group.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="write results.jsonl, summary.json and report.html there; the same command resumes",
    )
    group.add_argument(
        "--retry-errors", action="store_true", help="with --output, repeat the runs whose rows have an error"
    )
    group.add_argument("--json", action="store_true", help="print one JSON object")
    group.add_argument("--report", type=Path, metavar="FILE.html", help="write an HTML report with plots")
    group.add_argument(
        "--video", type=Path, metavar="FILE.mp4", help="write a video that includes the reference model"
    )


def _validate_execution_options(args: argparse.Namespace) -> None:
    validate_backend(args.backend)
    if args.batch_size > 1 and args.backend not in BATCH_BACKENDS:
        raise InputError(
            f"--batch-size is {args.batch_size}, but backend `{args.backend}` runs one sample at a time. "
            f"Omit --batch-size, or choose one of: {', '.join(BATCH_BACKENDS)}."
        )
    if args.scheduler and args.jobs:
        raise InputError(
            "--jobs has no effect with --scheduler, whose workers run the tasks. Omit one of them."
        )
    if args.retry_errors and not args.output:
        raise InputError("--retry-errors repeats the runs of an earlier evaluation. Specify its --output.")
    if args.output and args.output.exists() and not args.output.is_dir():
        raise InputError(f"{args.output}: --output is a file; expected a directory.")


def validate_options(args: argparse.Namespace) -> None:
    """Raise `InputError` for a value out of range, an invalid combination, or an unwritable output file."""
    for name, (minimum, maximum) in _OPTION_RANGES.items():
        value = getattr(args, name)
        if value is not None and not minimum <= value <= maximum:
            raise InputError(f"--{name.replace('_', '-')} is {value}; expected {minimum:g} to {maximum:g}.")
    if 0 < args.delay < 2.5:
        raise InputError(
            f"--delay is {args.delay}, less than a physics step; expected milliseconds, as in --delay 20."
        )
    if args.max_velocity_error < math.inf and (args.seconds or math.inf) <= SETTLE_TIME:
        raise InputError(
            f"--seconds is {args.seconds:g}, but velocity is measured after the first {SETTLE_TIME:g} s. "
            "Increase --seconds."
        )
    if args.fps is not None:
        check_fps("--fps", args.fps)
    _validate_execution_options(args)
    if args.report:
        validate_output_path(args.report, (".html", ".htm"))
    if args.video:
        validate_output_path(args.video, (".mp4", ".mkv", ".mov"))


def parse_velocity(text: str) -> Velocity:
    """Return the velocity of one `--velocity`, or raise `InputError`."""
    with contextlib.suppress(TypeError, ValueError):
        velocity = Velocity._make(map(float, text.split(",")))
        if all(abs(component) <= _MAX_VELOCITY_COMPONENT for component in velocity):
            return velocity
    raise InputError(
        f"--velocity is {text!r}; expected three numbers within ±{_MAX_VELOCITY_COMPONENT:g}, "
        "as in --velocity=0.5,0,0."
    )
