"""Selects MuJoCo's OpenGL backend. Run as a module, it prints the renderer that `MUJOCO_GL` selects."""

import os
import subprocess
import sys
from typing import NamedTuple

from sonic_ros.errors import InputError

_HEADLESS_BACKENDS = ("egl", "osmesa")  # EGL uses a GPU if there is one, and else Mesa's software renderer
_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swrast")
_PROBE_TIMEOUT = 60.0  # s


class Backend(NamedTuple):
    """A working OpenGL backend.

    Attributes:
        environment: The variables that select it. MuJoCo reads them when it is imported.
        renderer_name: OpenGL's `GL_RENDERER`.
    """

    environment: dict[str, str]
    renderer_name: str


def get_renderer_name() -> str:
    """Return the `GL_RENDERER` of the calling thread's context."""
    from OpenGL import GL  # MuJoCo must select the platform first

    return str(GL.glGetString(GL.GL_RENDERER).decode())


def is_software_renderer(renderer_name: str) -> bool:
    """Return whether a `GL_RENDERER` string is that of a renderer that runs on the CPU."""
    return renderer_name.lower().startswith(_SOFTWARE_RENDERERS)


def _probe_backend(name: str) -> Backend | None:
    """Create a context in a new process, since a driver can crash and a process can load only one backend."""
    environment = {"MUJOCO_GL": name}
    if name in _HEADLESS_BACKENDS:
        environment["PYOPENGL_PLATFORM"] = name
    try:
        output = subprocess.check_output(
            [sys.executable, "-m", __name__],
            env=os.environ | environment,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_PROBE_TIMEOUT,
        )
    except subprocess.SubprocessError:
        return None
    return Backend(environment, output.splitlines()[-1])


def select_backend() -> Backend:
    """Return the backend that `MUJOCO_GL` names or, if it is unset, the first of EGL and OSMesa that works.

    Raises:
        InputError: No such backend works.
    """
    requested_name = os.environ.get("MUJOCO_GL", "").strip().lower()
    for name in (requested_name,) if requested_name else _HEADLESS_BACKENDS:
        backend = _probe_backend(name)
        if backend:
            return backend
    cause = f"MUJOCO_GL={requested_name} does not" if requested_name else "neither EGL nor OSMesa does"
    hint = "Unset MUJOCO_GL, or install" if requested_name else "Install"
    raise InputError(
        f"The simulated cameras need an OpenGL backend that works, and {cause}. {hint} the package libosmesa6 "
        "(`sudo apt install libosmesa6`), or libegl1 for a GPU. The lidar needs no OpenGL."
    )


def _print_renderer_name() -> None:
    import mujoco

    with mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>")):
        print(get_renderer_name())


if __name__ == "__main__":
    _print_renderer_name()
