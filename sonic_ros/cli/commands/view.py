"""Display a recording, a clip or a directory of clips, without physics.

Space pauses. In the window, the arrow keys step by one frame.
"""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sonic_ros.errors import InputError
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.options import add_clip_arguments, get_requested_orders
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.text import escape_text
from sonic_ros.viewer import window
from sonic_ros.viewer.browser.listener import DEFAULT_PORT, format_url_hint, open_listener
from sonic_ros.viewer.display import has_display

if TYPE_CHECKING:
    from sonic_ros.viewer.browser.server import PageServer

_PANEL_WIDTH = 420  # px, for a longer timeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic view` to `parser`."""
    parser.add_argument(
        "path",
        metavar="LOG|CLIP",
        help="an .mcap recording; or a clip directory, a motion file, a directory of those, or a bundled clip",
    )
    parser.add_argument(
        "--viewer",
        choices=("auto", "browser", "window"),
        default="auto",
        help="auto is the window for clips if there is a display and no --viewer-port, and otherwise the browser",
    )
    parser.add_argument(
        "--viewer-port",
        "--viewer_port",
        type=int,
        metavar="PORT",
        help=f"the browser viewer's port, on loopback; by default the first free one from {DEFAULT_PORT}",
    )
    parser.add_argument("--once", action="store_true", help="play to the end once, and then exit")
    add_clip_arguments(parser)


@contextlib.contextmanager
def _serve_page(args: argparse.Namespace) -> Iterator["PageServer"]:
    """Yield the server of a page that runs until Ctrl-C, which is not an error."""
    listener = open_listener(args.viewer_port or 0)
    from sonic_ros.viewer.browser.server import PageServer  # slow to import

    server = PageServer(listener, escape_text(Path(args.path).name))
    server.gui.main_panel.set_width(_PANEL_WIDTH)
    try:
        print(format_url_hint(listener), "Press Ctrl-C to exit.", sep="\n", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            yield server
    finally:
        server.stop()


def _view_recording(args: argparse.Namespace) -> None:
    if args.viewer == "window":
        raise InputError(
            "A recording can be viewed only in the browser. Omit --viewer, or use `sonic replay --video`."
        )
    if args.fps is not None or args.joint_order or args.quat_order:
        raise InputError(
            "--fps, --joint-order and --quat-order apply to motion files. Omit them for a recording."
        )
    reader = FrameReader(Path(args.path))
    with _serve_page(args) as server:
        from sonic_ros.viewer.browser.recording_page import RecordingPage

        RecordingPage(server, reader, once=args.once).run_page()


def _view_clips(args: argparse.Namespace) -> None:
    uses_window = args.viewer == "window" or (
        args.viewer == "auto" and has_display() and not args.viewer_port
    )
    if uses_window and args.viewer_port:
        raise InputError("--viewer-port applies to the browser. Omit it, or use --viewer browser.")
    clips = load_clips(args.path, args.fps, get_requested_orders(args))
    for clip in clips:
        if clip.joint_pos is None:
            raise InputError(
                f"{clip.name}: the clip has only a human pose, and no joints to show. Add joint_pos.csv."
            )
    if not uses_window:
        with _serve_page(args) as server:
            from sonic_ros.viewer.browser.clip_page import ClipPage

            ClipPage(server, clips, once=args.once).run_page()
    elif has_display():
        window.show_clips(clips, once=args.once)
    else:
        raise InputError(f"There is no display to show {args.path} on. Use --viewer browser.")


def run(args: argparse.Namespace) -> int:
    """Show the recording or the clips until the window closes or the command is interrupted."""
    if args.viewer_port is not None and not 0 < args.viewer_port < 65536:
        raise InputError(f"--viewer-port is {args.viewer_port}; expected a port from 1 to 65535.")
    if Path(args.path).suffix.lower() == ".mcap":
        _view_recording(args)
    else:
        _view_clips(args)
    return 0
