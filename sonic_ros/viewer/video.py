"""Renders the robot in its scene, with the translucent reference model, and encodes the frames as a video."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import imageio_ffmpeg  # type: ignore[import-untyped]
import mujoco
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor  # type: ignore[import-untyped]
from PIL import Image, ImageDraw, ImageFont

from sonic_ros.arrays import Floats
from sonic_ros.errors import CheckError, InputError
from sonic_ros.files import write_atomically
from sonic_ros.robot.joints import CONTROL_RATE
from sonic_ros.robot.rotations import compute_yaw
from sonic_ros.sim.scenes.geom_groups import VISIBLE_SCENE_GROUPS, make_group_mask
from sonic_ros.sim.sensors.opengl import Backend, select_backend
from sonic_ros.text import escape_text
from sonic_ros.viewer.reference_model import ReferenceModel

T = TypeVar("T")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
FRAME_SIZE = (640, 480)  # width and height, pixels
TICKS_PER_FRAME = 2
_CAMERA_SMOOTHING_GAIN = 0.15  # fraction of the distance to its target that the camera moves per frame
_CAMERA_TARGET_HEIGHT = 0.65  # m
_MAX_HEIGHT_ERROR = 0.4  # m between the camera's target and the pelvis, which exceeds it on stairs
_OCCLUDER_OPACITY = 0.15
_MAX_OCCLUDER_COUNT = 8
_LINE_HEIGHT = 24  # pixels
_MAX_LINE_LENGTH = 200  # characters; more than fit
_OPENGL_HINT = "Install libosmesa6 and set MUJOCO_GL=osmesa or, with a display, set MUJOCO_GL=glfw."


def _run_ffmpeg(path: Path, frames: Iterable[Any]) -> None:
    """Encode to the absolute `path`. `imageio_ffmpeg.write_frames` would ignore ffmpeg's exit status."""
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        *("-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{FRAME_SIZE[0]}x{FRAME_SIZE[1]}"),
        *("-r", str(CONTROL_RATE / TICKS_PER_FRAME), "-i", "-"),
        *("-vcodec", "libx264", "-pix_fmt", "yuv420p", "-crf", "15", str(path)),
    ]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process,
        ThreadPoolExecutor(1) as executor,
    ):
        assert process.stdin and process.stderr
        stderr_future = executor.submit(process.stderr.read)  # or ffmpeg could block on a full pipe
        with contextlib.suppress(BrokenPipeError), process.stdin:
            for frame in frames:
                process.stdin.write(frame.tobytes())
    error_lines = stderr_future.result().decode(errors="replace").splitlines()
    if process.returncode or error_lines:  # some versions exit with 0 after failing to write the trailer
        cause = error_lines[0].rpartition("] ")[2] if error_lines else f"exit status {process.returncode}"
        raise OSError(f"ffmpeg: {cause}")


def encode_video(path: Path, frames: Iterable[Any], *, should_overwrite: bool = True) -> None:
    """Write RGB `frames` of `FRAME_SIZE` as a 25 Hz video. On failure any previous file is unchanged.

    Raises:
        InputError: The file cannot be written, or it exists and `should_overwrite` is false.
    """
    try:
        with write_atomically(path.resolve()) as temporary_path:
            _run_ffmpeg(temporary_path, frames)
            if not should_overwrite:
                path.touch(exist_ok=False)  # it may have been created during the rendering
    except OSError as error:
        raise InputError(
            escape_text(f"{path}: the video cannot be written ({error.strerror or error}); ")
            + "any previous file is unchanged. Free some space, or name a file on another disk."
        ) from None


class VideoRenderer:
    """Renders frames with a camera that follows the robot. Create it inside `call_with_opengl`.

    Args:
        model: An `MjModel` with visual geoms, whose `qpos` starts with the robot's.
    """

    def __init__(self, model: Any) -> None:
        model.vis.global_.offwidth, model.vis.global_.offheight = FRAME_SIZE
        self._model = model
        self._data = mujoco.MjData(model)
        self._reference_model = ReferenceModel(model)
        self._renderer = mujoco.Renderer(model, FRAME_SIZE[1], FRAME_SIZE[0])
        self._font = ImageFont.load_default(16)
        self._camera: Any = None

    def reset_camera(self) -> None:
        """Make the next frame the first of a new shot."""
        self._camera = None

    def _move_camera(self, qpos: Floats, reference_qpos: Floats | None) -> None:
        gain = _CAMERA_SMOOTHING_GAIN
        if self._camera is None:
            gain = 1.0
            self._camera = mujoco.MjvCamera()
            self._camera.azimuth = np.degrees(compute_yaw(qpos[3:7].tolist())) + 135
            self._camera.elevation = -12
        camera = self._camera
        reference_offset = np.zeros(2) if reference_qpos is None else reference_qpos[:2] - qpos[:2]
        height = np.clip(_CAMERA_TARGET_HEIGHT, qpos[2] - _MAX_HEIGHT_ERROR, qpos[2] + _MAX_HEIGHT_ERROR)
        camera.lookat += gain * ((*(qpos[:2] + reference_offset / 2), height) - camera.lookat)
        camera.distance += gain * (2.4 + 0.9 * np.hypot(*reference_offset) - camera.distance)

    def _fade_occluders(self) -> None:
        """Make the scene's geoms between the camera and its target translucent, such as a room's wall."""
        scene = self._renderer.scene
        direction = -np.array(scene.camera[0].forward, float)
        group_mask = make_group_mask(VISIBLE_SCENE_GROUPS)
        hit_id = np.zeros(1, np.int32)
        occluder_ids = set()
        distance = 0.0
        for _ in range(2 * _MAX_OCCLUDER_COUNT):  # a ray hits each geom twice
            origin = self._camera.lookat + distance * direction
            step = mujoco.mj_ray(self._model, self._data, origin, direction, group_mask, True, -1, hit_id)
            distance += step + 1e-3
            if step < 0 or distance > self._camera.distance:
                break
            occluder_ids.add(int(hit_id[0]))
        for geom in scene.geoms[: scene.ngeom] if occluder_ids else ():
            if geom.objtype == mujoco.mjtObj.mjOBJ_GEOM and geom.objid in occluder_ids:
                geom.rgba[3] = _OCCLUDER_OPACITY
                geom.transparent = 1

    def _draw_line(self, image: Image.Image, text: str, top: int, background: tuple[int, ...]) -> None:
        draw = ImageDraw.Draw(image, "RGBA")
        text = escape_text(text[:_MAX_LINE_LENGTH])
        draw.rectangle((0, top, draw.textlength(text, self._font) + 20, top + _LINE_HEIGHT), background)
        draw.text((10, top + 2), text, fill="white", font=self._font)

    def render_frame(self, qpos: Floats, reference_qpos: Floats | None, caption: str, alert: str = "") -> Any:
        """Return an RGB image of `FRAME_SIZE`.

        Args:
            qpos: The model's generalised positions.
            reference_qpos: Likewise for the reference model, or None to omit it.
            caption: One line of text at the top.
            alert: One line of text on red at the bottom.
        """
        self._move_camera(qpos, reference_qpos)
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        self._renderer.update_scene(self._data, self._camera)
        self._fade_occluders()
        if reference_qpos is not None:
            self._reference_model.add_to_scene(self._renderer.scene, reference_qpos)
        image = Image.fromarray(self._renderer.render())
        self._draw_line(image, caption, 0, (20, 28, 40, 170))
        if alert:
            self._draw_line(image, alert, FRAME_SIZE[1] - _LINE_HEIGHT, (201, 42, 42, 230))
        return np.asarray(image)

    def close(self) -> None:
        """Release the OpenGL context."""
        self._renderer.close()


def require_renderer() -> Backend:
    """Return the OpenGL backend for videos.

    Raises:
        CheckError: MuJoCo cannot render on this machine.
    """
    try:
        return select_backend()
    except InputError:
        requested_name = os.environ.get("MUJOCO_GL")
        setting = f"MUJOCO_GL={requested_name}" if requested_name else "EGL or OSMesa"
        raise CheckError(f"MuJoCo cannot render with {setting}. {_OPENGL_HINT}") from None


def call_with_opengl(function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process, since MuJoCo selects its OpenGL backend when it is imported."""
    backend = require_renderer()
    with ProcessPoolExecutor(1, env=backend.environment) as executor:
        try:
            result: T = executor.submit(function, *arguments).result()
        except (RuntimeError, mujoco.FatalError) as error:  # includes a crash of the process
            cause = escape_text(str(error).partition("\n")[0])
            raise CheckError(
                f"Rendering on {backend.renderer_name} failed ({cause}). {_OPENGL_HINT}"
            ) from None
    return result
