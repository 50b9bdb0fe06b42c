"""Validates the viewer's launch arguments, and selects the viewer."""

import os

from sonic_ros.errors import InputError
from sonic_ros.launching.options import Options
from sonic_ros.launching.process import Process
from sonic_ros.viewer.browser.listener import open_listener
from sonic_ros.viewer.display import has_display

VIEWER_VARIABLE = "SONIC_VIEWER"  # replaces a simulation's default viewer
_VIEWERS = ("browser", "window", "none")


def _select_default_viewer(options: Options) -> str:
    if options.headless or not options.has_builtin_simulator:
        return "none"
    viewer = os.environ.get(VIEWER_VARIABLE, "")
    if viewer and viewer not in _VIEWERS:
        raise InputError(f"{VIEWER_VARIABLE} is {viewer!r}; expected one of: {', '.join(_VIEWERS)}.")
    return viewer or ("window" if has_display() else "browser")


def _validate_viewer(options: Options) -> None:
    viewer = options.viewer
    if options.headless and viewer != "none":
        raise InputError(f"headless runs without a viewer, but viewer is {viewer}. Remove one of the two.")
    if viewer == "window" and not options.has_builtin_simulator:
        raise InputError(
            "viewer is window, but the window belongs to the built-in simulator. "
            "Use viewer:=browser (--viewer browser), or rviz."
        )
    if viewer == "window" and not has_display():
        raise InputError(
            "viewer is window, but neither DISPLAY nor WAYLAND_DISPLAY is set. "
            "Use viewer:=browser (--viewer browser)."
        )
    for name in ("viewer_control", "viewer_port"):
        if viewer != "browser" and getattr(options, name) != getattr(Options, name):
            raise InputError(
                f"{name} applies to the browser viewer, but the viewer is {viewer}. "
                f"Add viewer:=browser (--viewer browser), or remove {name}."
            )


def describe_viewer_processes(options: Options) -> list[Process]:
    """Replace an `options.viewer` of auto by the effective value, and return the browser viewer's process, if any.

    Raises:
        InputError: The arguments contradict each other, or `viewer_port` is in use.
    """
    if options.viewer == "auto":
        options.viewer = _select_default_viewer(options)
    _validate_viewer(options)
    if options.viewer != "browser":
        return []
    open_listener(options.viewer_port).close()
    return [Process(name="viewer", namespace=options.absolute_namespace)]
