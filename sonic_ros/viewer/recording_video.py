"""A video of a recording, in its scene."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from sonic_ros.errors import InputError
from sonic_ros.recording.fault_search import FaultSearch
from sonic_ros.recording.frame_reader import FrameReader
from sonic_ros.recording.losses import LossReport
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE
from sonic_ros.viewer.recorded_world import RecordedWorld, WorldPose
from sonic_ros.viewer.video import TICKS_PER_FRAME, VideoRenderer, call_with_opengl, encode_video


class VideoResult(NamedTuple):
    """What was rendered.

    Attributes:
        duration: Of the video, in s.
        notices: What the video does not show as it was.
        losses: What could not be read from the recording.
    """

    duration: float
    notices: list[str]
    losses: LossReport


class _RecordingRenderer:
    def __init__(self, reader: FrameReader) -> None:
        self.search = FaultSearch(reader)
        self.search.find_faults()
        self._reader = reader
        self._world = RecordedWorld(reader.log.options)
        self.notices = dict.fromkeys(self._world.notices)

    def find_first_pose(self, frame_indices: list[int]) -> WorldPose | None:
        poses = (self._world.compute_pose(self._reader.read_frame(index)) for index in frame_indices)
        return next(filter(None, poses), None)

    def render_frames(self, frame_indices: list[int], pose: WorldPose) -> Iterator[Any]:
        """Yield an image for each index. A frame without a pose repeats the previous one, initially `pose`."""
        with contextlib.closing(VideoRenderer(self._world.model)) as renderer:
            for frame_index in frame_indices:
                frame = self._reader.read_frame(frame_index)
                new_pose = self._world.compute_pose(frame)
                pose = new_pose or pose
                self.notices[pose.notice] = None
                caption = f"{frame_index * CONTROL_PERIOD:.1f} s"
                alert = "Corrupt data"
                if frame:
                    caption += f"   {frame.state}   {frame.motion}"
                    alert = self.search.describe_fault(frame_index, frame.fault)
                    alert = alert or ("" if new_pose else "No valid robot state")
                yield renderer.render_frame(pose.qpos, pose.reference_qpos, caption, alert)


def _render_recording(log_path: Path, video_path: Path, start: float, end: float) -> VideoResult:
    reader = FrameReader(log_path)
    log_duration = reader.frame_count * CONTROL_PERIOD
    first_index = round(min(start, log_duration) * CONTROL_RATE)
    end_index = math.ceil(min(end, log_duration) * CONTROL_RATE - 1e-6)
    # Counted from the end, since the last frame holds a fault that stopped the ticks.
    frame_indices = list(range(end_index - 1, first_index - 1, -TICKS_PER_FRAME))[::-1]
    if not frame_indices:
        raise InputError(
            f"--start is {start:g} s; expected less than the {log_duration:.2f} s of {reader.log.display_name}."
        )
    renderer = _RecordingRenderer(reader)
    first_pose = renderer.find_first_pose(frame_indices)
    if first_pose is None:
        raise InputError(f"{reader.log.display_name}: no tick to be rendered has a valid robot state.")
    images = renderer.render_frames(frame_indices, first_pose)
    progress = tqdm(images, "video", len(frame_indices), leave=False, unit="frame", disable=None)
    encode_video(video_path, progress, should_overwrite=False)
    duration = len(frame_indices) * TICKS_PER_FRAME * CONTROL_PERIOD
    return VideoResult(duration, list(filter(None, renderer.notices)), renderer.search.losses)


def write_recording_video(log_path: Path, video_path: Path, start: float, end: float) -> VideoResult:
    """Render a recording from `start` to `end`, in s from its first tick, to the new file `video_path`.

    Raises:
        CheckError: MuJoCo cannot render.
        InputError: The recording has nothing to show in that interval, or the file exists or cannot be written.
    """
    return call_with_opengl(_render_recording, log_path, video_path, start, end)
