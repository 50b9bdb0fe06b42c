"""Shared benchmark utilities: table rows, periodic timing, and launching and observing a ROS graph."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from sonic_ros.files import get_cache_directory
from sonic_ros.policy.model import CONFIG_FILENAME, generate_model

SEED = int(os.environ.get("SONIC_BENCHMARK_SEED", "1"))  # of the weights and the states; the tests use 0


def print_row(measurement, result, note=""):
    """Print one row of the Markdown table."""
    print(f"| {measurement} | {result} | {note} |", flush=True)


def format_percentiles(durations):
    """Format the median and the 99th percentile of `durations`, which are in s."""
    median, p99 = np.percentile(durations, (50, 99)) * 1000
    return f"median {median:.2f} ms, p99 {p99:.2f} ms"


def call_periodically(function, call_count, period=0.02):
    """Call `function` once every `period` seconds, and return the duration of each call in s."""
    deadline = time.perf_counter()
    durations = []
    for _ in range(call_count):
        deadline += period
        time.sleep(max(0.0, deadline - time.perf_counter()))
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return durations


def pause_processes(processes, duration):
    """Suspend the processes for `duration` seconds. Return the start and end times, in s since the epoch."""
    with contextlib.suppress(PermissionError):  # or the machine's load would lengthen the pause
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(20))
    start_time = time.time()
    try:
        for process in processes:
            process.suspend()
        time.sleep(duration)
    finally:
        end_time = time.time()
        for process in processes:
            process.resume()
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return start_time, end_time


def get_generated_model(weight_type, release_name, with_planner=False):
    """Return the directory of a cached model. The arguments are those of `generate_model`."""
    name = f"{weight_type}-{release_name}{'-planner' if with_planner else ''}-seed-{SEED}"
    model_directory = get_cache_directory() / "benchmarks" / name
    if not (model_directory / CONFIG_FILENAME).exists():  # it is written last
        shutil.rmtree(model_directory, ignore_errors=True)
        generate_model(weight_type, release_name, model_directory, seed=SEED, with_planner=with_planner)
    return model_directory


@contextlib.contextmanager
def launch_graph(*arguments, params=None, **graph_options):
    """Run `sonic ARGUMENTS` with the default guard timeouts, not the tests' relaxed ones."""
    from sonic_ros.launching import dds
    from sonic_ros.launching.settings import GraphSettings
    from support.graph import RELAXED_TIMING_PARAMETERS, Graph

    os.environ.update(dds.get_environment("lo"))
    guard_settings = GraphSettings().guards
    defaults = {name: getattr(guard_settings, name.partition(".")[2]) for name in RELAXED_TIMING_PARAMETERS}
    with tempfile.TemporaryDirectory() as directory:
        graph = Graph(Path(directory, "graph"), *arguments, params=defaults | (params or {}), **graph_options)
        try:
            yield graph
        finally:
            graph.close()


class TimestampedSubscription:
    """Takes a topic's messages with their source timestamps, which this process's scheduling does not affect."""

    def __init__(self, graph, topic, message_type, raw=True):
        from sonic_ros.nodes.support.polled_subscription import PolledSubscription
        from sonic_ros.nodes.support.qos import make_best_effort_qos

        self._subscription = PolledSubscription(graph.node, message_type, topic, make_best_effort_qos(5000))
        self._message_type = message_type
        self._is_raw = raw

    def take_messages(self):
        """Return (seconds since the epoch, message) for every message since the previous call."""
        samples = iter(lambda: self._subscription.handle.take_message(self._message_type, self._is_raw), None)
        return [(info["source_timestamp"] / 1e9, message) for message, info in samples]
