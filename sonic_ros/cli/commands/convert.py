"""Convert a motion file, a directory of them or a recording to SONIC's CSV format. Nothing is overwritten.

A single clip is written to the directory OUT; several are written to subdirectories of OUT.
"""

import argparse
import contextlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.motion.formats.sonic_csv import is_clip_directory, write_clip
from sonic_ros.motion.load import disambiguate_clip_names, find_clips, read_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.options import add_clip_arguments, get_requested_orders
from sonic_ros.robot.joints import CONTROL_RATE
from sonic_ros.text import escape_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic convert` to `parser`."""
    parser.add_argument(
        "source",
        metavar="IN",
        help="a motion file, a clip directory, a directory of those, or an .mcap recording",
    )
    parser.add_argument("output_directory", type=Path, metavar="OUT", help="a new or empty directory")
    parser.add_argument(
        "--trust-pickle",
        action="store_true",
        help="also read pickles of more than plain arrays, which can run any code",
    )
    add_clip_arguments(parser)


def _get_directory_names(source: str, clips: list[Motion]) -> list[str]:
    """Sanitize the clip names: a pickle's keys are arbitrary, and could traverse paths or name hidden files."""
    names = [re.sub(r"[^\w.+ -]|^\.", "_", clip.name)[:120] or "_" for clip in clips]
    duplicate_names = [name for name, clip_count in Counter(names).items() if clip_count > 1]
    if duplicate_names:
        raise InputError(
            f"{escape_text(source)}: several of its clips would be written to {duplicate_names[0]}. Rename one."
        )
    return names


def _write_clip_directory(clip: Motion, source_path: Path, clip_directory: Path) -> None:
    write_clip(clip, clip_directory)
    if is_clip_directory(source_path):
        # Copy the licence and notes, and prefer the original body velocities to the derived ones.
        for path in filter(Path.is_file, source_path.iterdir()):
            if path.stem in ("body_lin_vel", "body_ang_vel") or not (clip_directory / path.name).exists():
                shutil.copyfile(path, clip_directory / path.name)


def _convert_clips(args: argparse.Namespace, staging_directory: Path) -> list[str]:
    """Write the clips of `args.source` to `staging_directory`, and return a summary line for each."""
    clips = [
        (path, clip)
        for path in find_clips(args.source)
        for clip in read_clips(path, args.fps, get_requested_orders(args), trust_pickle=args.trust_pickle)
    ]
    disambiguate_clip_names(clips)
    names = [""] if len(clips) == 1 else _get_directory_names(args.source, [clip for _, clip in clips])
    summary_lines = []
    for name, (path, clip) in zip(names, clips, strict=True):
        _write_clip_directory(clip, path, staging_directory / name)
        duration = len(clip) / CONTROL_RATE
        summary_lines.append(
            f"{args.output_directory / name}: {len(clip)} frames at {CONTROL_RATE} Hz, {duration:.2f} s"
        )
    return summary_lines


@contextlib.contextmanager
def _stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a path for a new directory, which becomes `output_directory` only if no exception is raised."""
    display_name = escape_text(str(output_directory))
    destination = output_directory.expanduser().resolve()
    try:
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise InputError(
                f"{display_name}: OUT exists, and will not be overwritten. Specify a new or empty directory."
            )
        existing_ancestor = next(parent for parent in destination.parents if parent.exists())
        with tempfile.TemporaryDirectory(dir=existing_ancestor, prefix=".convert") as temporary_directory:
            staging_directory = Path(temporary_directory, "staged")
            yield staging_directory
            destination.parent.mkdir(parents=True, exist_ok=True)
            if destination.exists() and not any(destination.iterdir()):
                # Keep the directory itself: it may be a shell's working directory.
                for entry in staging_directory.iterdir():
                    entry.rename(destination / entry.name)
            else:
                staging_directory.rename(destination)
    except OSError as error:
        raise InputError(
            f"{display_name}: OUT cannot be written ({error.strerror}). Specify another directory."
        ) from None


def _convert_recording(source: Path, output_directory: Path) -> None:
    from sonic_ros.recording.export import export_recording  # only recordings require the MCAP libraries

    with _stage_output(output_directory) as staging_directory:
        log = export_recording(source, staging_directory)
    display_name = escape_text(str(output_directory))
    print(f"Wrote {display_name}: upstream's state logs, and any planned or streamed motions as clips.")
    for line in log.get_warnings():
        print(line)
    log.require_no_corruption(f"The intact ticks were written to {display_name}.")


def run(args: argparse.Namespace) -> int:
    """Convert the clips or the recording."""
    if args.source.lower().endswith(".mcap"):
        _convert_recording(Path(args.source).expanduser(), args.output_directory)
        return 0
    with _stage_output(args.output_directory) as staging_directory:
        summary_lines = _convert_clips(args, staging_directory)
    for line in summary_lines:
        print(f"Wrote {escape_text(line)}.")
    return 0
