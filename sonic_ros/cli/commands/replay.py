"""Replay a recording through the controller, and compare its commands with the recorded ones; or render it."""

import argparse
import contextlib
import math
import os
from pathlib import Path

from sonic_ros.cli.output_path import validate_output_path
from sonic_ros.errors import InputError
from sonic_ros.parameters.fields import iter_parameters
from sonic_ros.pipeline.components_file import load_components_file
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.settings import Settings
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import find_model
from sonic_ros.recording.log import LogReader
from sonic_ros.recording.replay import replay_recording
from sonic_ros.text import escape_text

_TARGET_TOLERANCE = 1e-3  # rad


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic replay` to `parser`."""
    parser.add_argument("log", type=Path, metavar="LOG", help="an .mcap file")
    parser.add_argument("--model", help="overrides the recorded model")
    parser.add_argument("--backend", help="overrides the recorded backend")
    parser.add_argument(
        "--components", type=Path, metavar="FILE", help="the components file that the run was started with"
    )
    group = parser.add_argument_group("video")
    group.add_argument(
        "--video",
        type=Path,
        metavar="FILE.mp4",
        help="render the recording to a new file; the commands are then compared only if an option above is given",
    )
    group.add_argument(
        "--start", type=float, metavar="SECONDS", help="the video's start, from the first tick"
    )
    group.add_argument("--end", type=float, metavar="SECONDS", help="the video's end, from the first tick")


def _load_resources(log: LogReader, args: argparse.Namespace) -> StageResources:
    """Load the recorded model and backend, unless `args` overrides them."""
    recorded_options = {name: value for name, value in log.options.items() if isinstance(value, str)}
    model = args.model or recorded_options.get("model")
    if not model:
        raise InputError(
            f"{log.display_name}: the recording's metadata is corrupt, so its model is unknown. "
            "Specify it with --model."
        )
    settings = Settings()
    for parameter in iter_parameters(settings.guards, "guards."):
        with contextlib.suppress(InputError):  # an absent or corrupt value leaves the default
            parameter.set_value(log.parameters.get(parameter.name))
    try:
        obs_config = "" if args.model else recorded_options.get("obs_config", "")
        model_spec = load_model_spec(find_model(model, obs_config=obs_config, planner="none"))
        resources = StageResources(model_spec=model_spec, settings=settings)
        resources.policy_engine = model_spec.open_engine(
            args.backend or recorded_options.get("backend", "auto")
        )
    except (InputError, OSError, ValueError) as error:  # a recorded name may be an invalid path
        raise InputError(
            f"{log.display_name}: cannot load its model. {escape_text(str(error))} "
            "Use --model or --backend to override."
        ) from None
    return resources


def _write_video(log: LogReader, args: argparse.Namespace) -> None:
    """Render the recording, and leave what could not be read in `log.losses`."""
    from sonic_ros.viewer.recording_video import write_recording_video  # slow to import
    from sonic_ros.viewer.video import VIDEO_SUFFIXES

    path = args.video
    start = args.start or 0.0
    end = math.inf if args.end is None else args.end
    if not 0 <= start < end:
        raise InputError(f"--start is {start:g} and --end is {end:g}; expected 0 <= start < end, in s.")
    validate_output_path(path, VIDEO_SUFFIXES)
    if os.path.lexists(path):
        raise InputError(
            f"{path}: the file exists, and is not overwritten. Remove it, or specify another name."
        )
    duration, notices, log.losses = write_recording_video(args.log, path, start, end)
    print(*notices, escape_text(f"Wrote {duration:.1f} s to {path}."), sep="\n")


def _compare_commands(log: LogReader, args: argparse.Namespace) -> int:
    """Return 0 if the recorded commands are reproduced, else 1."""
    result = replay_recording(log, _load_resources(log, args), load_components_file(args.components))
    if log.options.get("components") and not args.components:
        # A recording is data, so the code that it names is never imported.
        print(
            escape_text(f"The run had the components of {log.options['components']}; add --components FILE.")
        )
    print(f"{result.tick_count} ticks.", *log.get_warnings(), *result.faults, sep="\n")
    for change in log.parameter_changes:
        position = "before the first tick" if change.after_tick is None else f"after tick {change.after_tick}"
        print(escape_text(f"{position}: {change.name} was set to {change.value!r}"))
    is_reproduced = result.compared_count > 0 and result.max_error <= _TARGET_TOLERANCE
    if result.compared_count:
        print(
            f"The policy's {result.compared_count} commands {'are reproduced' if is_reproduced else 'DIFFER'}; "
            f"the largest difference is {result.max_error:.1e} rad."
        )
    else:
        print("The policy produced no command in this recording, so there is nothing to compare.")
    log.require_no_corruption("The intact ticks were replayed.")
    return int(not is_reproduced)


def run(args: argparse.Namespace) -> int:
    """Replay or render the recording. Return 1 if its commands are compared and not reproduced, else 0."""
    if not args.video and (args.start, args.end) != (None, None):
        raise InputError("--start and --end apply to a video. Add --video FILE.mp4, or omit them.")
    log = LogReader(args.log)
    if args.video:
        _write_video(log, args)
    if not args.video or args.model or args.backend or args.components:
        return _compare_commands(log, args)
    for warning in log.get_warnings():
        print(warning)
    log.require_no_corruption("The intact ticks were rendered.")
    return 0
