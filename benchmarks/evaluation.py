"""The throughput and the memory use of `sonic eval` on many clips.

`--baseline CHECKOUT` measures another checkout's throughput in the same run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import get_generated_model, print_row
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.load import load_clips

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
RELEASE_NAMES = ("sonic", "sonic-v1.1")
CLIP_COUNTS = (2000, 20000)


class Usage(NamedTuple):
    summary: dict
    cpu_time: float  # s
    peak_memory: float  # MiB


def measure_eval(checkout_directory, *arguments):
    """Run `sonic eval` of a checkout in one process."""
    command = [sys.executable, "-m", "sonic_ros", "eval", "--json", "--jobs", "1", "--min-success", "0"]
    environment = os.environ | {"PYTHONPATH": str(checkout_directory)}
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*command, *map(str, arguments)], cwd=checkout_directory, env=environment, stdout=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Usage(json.load(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure_throughput(checkout_directory, model_directory, start, run_count):
    """Return the simulated seconds per CPU second, without the start-up time, and the mean length of a run."""
    arguments = ("--model", model_directory, "--backend", "cpu", "--motion", "walk", "--start", start)
    # Eight runs load the same engine as many do. A checkout's first call also fills its cache.
    short_arguments = (*arguments, "--repeats", 8, "--seconds", 0.02, "--start", "clip")
    start_up = min(
        (measure_eval(checkout_directory, *short_arguments) for _ in range(2)),
        key=lambda usage: usage.cpu_time,
    )
    usage = measure_eval(checkout_directory, *arguments, "--repeats", run_count)
    sim_time = usage.summary["seconds"]
    return (sim_time - start_up.summary["seconds"]) / (
        usage.cpu_time - start_up.cpu_time
    ), sim_time / run_count


def benchmark_throughput(release_name, start, run_count, baseline_directory):
    model_directory = get_generated_model("random", release_name)
    throughput, run_length = measure_throughput(CHECKOUT_DIRECTORY, model_directory, start, run_count)
    note = f"{run_count} runs; random weights fall after {run_length:.1f} s"
    if baseline_directory:
        baseline, _ = measure_throughput(baseline_directory.resolve(), model_directory, start, run_count // 4)
        note = f"{throughput / baseline:.2f} times the baseline's {baseline:.1f}; {note}"
    print_row(
        f"`sonic eval --start {start}`: shape of {release_name}",
        f"{throughput:.1f} simulated s per CPU s",
        note,
    )


def benchmark_memory():
    with tempfile.TemporaryDirectory() as directory:
        clip_path = Path(directory, "clip.npz")
        np.savez(clip_path, qpos=compute_motion_qpos(load_clips("wave")[0])[:4], fps=50)
        for clip_count in CLIP_COUNTS:
            clip_directory = Path(directory, f"clips_{clip_count}")
            clip_directory.mkdir()
            for index in range(clip_count):
                (clip_directory / f"{index}.npz").symlink_to(clip_path)
            usage = measure_eval(
                CHECKOUT_DIRECTORY,
                *("--model", "starter", "--motion", clip_directory, "--start", "clip", "--seconds", 0.04),
                *("--joint-order", "hardware", "--quat-order", "wxyz"),
                *("--output", Path(directory, f"output_{clip_count}")),
            )
            print_row(
                f"`sonic eval --output`: {usage.summary['run_count']} clips, 2 ticks each",
                f"peak memory {usage.peak_memory:.0f} MiB",
                f"{usage.cpu_time:.0f} s of CPU time, with the report; {usage.summary['error_count']} errors",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--release", choices=RELEASE_NAMES, action="append")
    parser.add_argument("--start", choices=("standing", "clip"), action="append")
    parser.add_argument("--runs", type=int, default=128)
    parser.add_argument("--memory", action="store_true", help="measure the peak memory instead")
    args = parser.parse_args()
    if args.memory:
        benchmark_memory()
        return
    for release_name in args.release or RELEASE_NAMES:
        for start in args.start or ("standing", "clip"):
            benchmark_throughput(release_name, start, args.runs, args.baseline)


if __name__ == "__main__":
    main()
