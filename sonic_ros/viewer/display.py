"""Detects a graphical display, without importing MuJoCo."""

import os


def has_display() -> bool:
    """Return whether an X11 or Wayland display is configured."""
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
