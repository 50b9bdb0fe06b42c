"""A video of an evaluation's runs in sequence, with the translucent reference model."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sonic_ros.evaluation.task import TaskResult
from sonic_ros.evaluation.trace import Trace
from sonic_ros.robot.joints import CONTROL_RATE
from sonic_ros.sim.world import WorldConfig, build_world_spec
from sonic_ros.viewer.video import TICKS_PER_FRAME, VideoRenderer, call_with_opengl, encode_video


def _render_run(renderer: VideoRenderer, run: TaskResult, trace: Trace) -> Iterator[Any]:
    """Yield RGB images at 25 Hz."""
    renderer.reset_camera()
    for tick in range(0, len(trace.qpos), TICKS_PER_FRAME):
        qpos = np.concatenate([trace.qpos[tick], trace.scene_qpos[tick]])
        reference_qpos = trace.reference_qpos[tick].copy()
        if run.command is not None:  # a plan has no absolute position
            reference_qpos[:2] = qpos[:2]
        has_reference = np.isfinite(reference_qpos).all() and (run.command is None or trace.is_playing[tick])
        caption = f"{' '.join(run.name.split())}   {tick / CONTROL_RATE:.1f} s"
        yield renderer.render_frame(qpos, reference_qpos if has_reference else None, caption)


def _render_video(path: Path, runs: Sequence[TaskResult], world: WorldConfig) -> None:
    traced_runs = [(run, run.trace) for run in runs if run.trace]
    frame_count = sum(len(trace.qpos[::TICKS_PER_FRAME]) for _, trace in traced_runs)
    model = build_world_spec(world, has_visuals=True).compile()
    with contextlib.closing(VideoRenderer(model)) as renderer:
        frames = (frame for run, trace in traced_runs for frame in _render_run(renderer, run, trace))
        encode_video(path, tqdm(frames, "video", frame_count, leave=False, unit="frame", disable=None))


def write_video(path: Path, runs: Sequence[TaskResult], world: WorldConfig) -> None:
    """Render the runs that have a trace, in their `world`, to the video file `path`.

    Raises:
        CheckError: MuJoCo cannot render.
        InputError: The file cannot be written.
    """
    call_with_opengl(_render_video, path, runs, world)
