"""Play a clip on the running controller, and wait for its completion. Ctrl-C cancels it and stops the robot."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from sonic_ros.cli.client import add_client_arguments, open_client
from sonic_ros.errors import InputError
from sonic_ros.motion.load import list_bundled_clips
from sonic_ros.text import escape_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic play` to `parser`."""
    parser.add_argument(
        "clip",
        metavar="CLIP",
        help="the name of a bundled clip, or a path that the controller's host can read",
    )
    parser.add_argument(
        "--fps", type=float, default=0.0, help="the frame rate of a file that does not store it"
    )
    add_client_arguments(parser)


def _resolve_clip(clip: str) -> str:
    """Return a bundled clip's name or an absolute path, because the controller has its own working directory."""
    if not clip:
        raise InputError("CLIP is empty; expected a path or the name of a bundled clip.")
    if clip in list_bundled_clips() and not Path(clip).exists():
        return clip
    path = clip if clip.startswith("~") else str(Path(clip).absolute())
    if os.fsencode(path).decode(errors="replace") != path:
        raise InputError(
            f"{escape_text(path)}: a ROS message cannot contain a path that is not UTF-8. Rename it."
        )
    return path


class _ProgressDisplay:
    """Shows a percentage on stderr: updated in one line on a terminal, otherwise a line for each 10 %."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._percentage = -1

    def _write_text(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not prevent the cancellation
            print(text, end="", file=sys.stderr, flush=True)

    def show_progress(self, fraction: float) -> None:
        percentage = int(fraction * 100) if self._is_terminal else int(fraction * 10) * 10
        if percentage > self._percentage:
            self._percentage = percentage
            line = f"Playing: {percentage:3d} %"
            self._write_text(f"\r{line}" if self._is_terminal else f"{line}\n")

    def close(self) -> None:
        if self._is_terminal and self._percentage >= 0:
            self._write_text("\n")


def run(args: argparse.Namespace) -> int:
    """Send a `sonic/play_motion` goal, and show its progress."""
    clip = _resolve_clip(args.clip)
    with open_client(args) as client, contextlib.closing(_ProgressDisplay()) as display:
        from sonic_ros.nodes.tools.play_client import play_clip  # only after the middleware is selected

        message = play_clip(client, clip, args.fps, display.show_progress)
    print(message)
    return 0
