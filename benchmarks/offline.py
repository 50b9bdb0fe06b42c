"""The speed of `sonic eval` and of loading clips. Run `python -m benchmarks.offline`."""

import argparse
import contextlib
import logging
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.clip_files import CLIP_FORMATS, ClipWriter, format_csv
from benchmarks.common import print_row
from sonic_ros.errors import InputError
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Task
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.limits import MAX_CLIP_COUNT, MAX_CLIP_SECONDS, MAX_FILE_BYTES
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY, load_clips
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.model import find_model
from sonic_ros.robot.joints import CONTROL_RATE, QPOS_SIZE

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"  # optional third-party policies
CLIP_SECONDS = 3600


def benchmark_evaluation():
    velocity = Velocity(0.5, 0, 0)
    cases = [("starter", load_clips("walk")[0]), ("starter", velocity)]
    if DATA_DIRECTORY.is_dir():
        policy_directory = DATA_DIRECTORY / "policies"
        cases += [
            (policy_directory / "pair_dance_102", load_clips(DATA_DIRECTORY / "motions/sonic/dance_102")[0]),
            (policy_directory / "mjlab_velocity_unitree", velocity),
            (policy_directory / "mjlab_velocity_stock", velocity),
            (policy_directory / "mjlab_tracking_spinkick", None),
        ]
    for model, goal in cases:
        evaluation = Evaluation(files=find_model(model), backend="cpu")
        evaluation.run(Task("warm-up", goal, 0.1))
        realtime_factors = []
        for _ in range(3):
            start_time = time.process_time()
            sim_time = evaluation.run(Task("timed", goal)).result.seconds
            realtime_factors.append(sim_time / (time.process_time() - start_time))
        goal_description = "0.5 m/s" if goal is velocity else "a clip"
        print_row(
            f"`sonic eval`: {Path(model).name}, {goal_description}",
            f"{np.median(realtime_factors):.0f} times real time",
            "on one core, by CPU time",
        )


def write_long_clips(output_directory):
    """Write an hour of the repeated walk in each format."""
    segment = np.resize(compute_motion_qpos(load_clips("walk")[0]), (600, QPOS_SIZE))
    writer = ClipWriter(segment, CLIP_SECONDS)
    for file_name, fps, write_file in CLIP_FORMATS.values():
        write_file(writer, output_directory / file_name, fps)


def _read_peak_memory_megabytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _measure_load_in_process(path, fps):
    logging.disable()  # the notes on missing joints would interrupt the table
    load_clips("wave")
    initial_memory = _read_peak_memory_megabytes()
    start_time = time.perf_counter()
    frame_count = 0
    with contextlib.suppress(InputError):
        frame_count = len(load_clips(path, fps)[0])
    return frame_count, time.perf_counter() - start_time, _read_peak_memory_megabytes() - initial_memory


def measure_load(path, fps):
    """Load a clip in a new process. Return its frame count (0 if rejected), the seconds and the peak MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_load_in_process, path, fps).result()


def benchmark_clip_loading(directory):
    for description, (file_name, fps, _) in CLIP_FORMATS.items():
        frame_count, seconds, megabytes = measure_load(directory / file_name, fps)
        assert abs(frame_count - CLIP_SECONDS * CONTROL_RATE) <= 1, (description, frame_count)
        print_row(f"Loading an hour: {description}", f"{seconds:.2f} s, {megabytes:.0f} MB")


def benchmark_directory_opening():
    with tempfile.TemporaryDirectory() as directory:
        for clip_count in (1, MAX_CLIP_COUNT):
            parent = Path(directory, str(clip_count))
            parent.mkdir()
            for index in range(clip_count):
                (parent / f"clip_{index}").symlink_to(BUNDLED_CLIPS_DIRECTORY / "walk")
            load_clips("walk")
            start_time = time.perf_counter()
            assert len(ClipLibrary.open(parent, None, lambda clip: None)) == clip_count
            print_row(
                f"Opening a directory at launch, clips: {clip_count}",
                f"{time.perf_counter() - start_time:.3f} s",
            )


def benchmark_clip_rejection():
    with tempfile.TemporaryDirectory() as directory:
        long_path = Path(directory, "long.csv")
        one_second_csv = format_csv(compute_motion_qpos(load_clips("walk")[0])[:30])
        long_path.write_text(one_second_csv * (MAX_CLIP_SECONDS + 1))
        large_path = Path(directory, "large.csv")
        with large_path.open("wb") as sparse_file:
            sparse_file.truncate(MAX_FILE_BYTES + 1)
        cases = {"a CSV of over 2 hours at 30 Hz": long_path, "a file of over 1 GiB": large_path}
        for description, path in cases.items():
            frame_count, seconds, _ = measure_load(path, 30)
            assert not frame_count, description
            print_row(f"Rejecting {description}", f"{seconds:.3f} s")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write-clips", type=Path, metavar="DIR", help="only write the long clips, 2.1 GB")
    parser.add_argument("--load-clips", type=Path, metavar="DIR", help="only time loading, with those clips")
    args = parser.parse_args(arguments)
    if args.write_clips:
        args.write_clips.mkdir(parents=True)
        write_long_clips(args.write_clips)
        return
    if args.load_clips:
        benchmark_clip_loading(args.load_clips)
    else:
        benchmark_evaluation()
        with tempfile.TemporaryDirectory() as directory:
            write_long_clips(Path(directory))
            benchmark_clip_loading(Path(directory))
    benchmark_directory_opening()
    benchmark_clip_rejection()


if __name__ == "__main__":
    main(sys.argv[1:])
