"""A full-size untrained planner against a default one-thread session, and its effect on a 500 Hz loop."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.common import format_percentiles, get_generated_model, print_row
from benchmarks.models import MemoryReader
from sonic_ros.inference.threads import MAX_GRAPH_THREAD_COUNT, get_thread_limit
from sonic_ros.planning.planner import Planner, build_probe_requests, read_planner_spec
from sonic_ros.policy.model import LOCAL_PLANNER_FILENAME

PLAN_COUNT = 18
COMMAND_PERIOD = 0.002  # s
TIMER_PRIORITY = 12  # that of the thread that repeats LowCmd


def measure_timer_gaps(function, is_realtime):
    """Return the gaps, in s, of a 500 Hz Python thread while this thread calls `function`."""
    is_running = True

    def run_timer():
        if is_realtime:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(TIMER_PRIORITY))
        wake_times = [time.perf_counter()]
        while is_running:
            time.sleep(COMMAND_PERIOD - (time.perf_counter() - wake_times[0]) % COMMAND_PERIOD)
            wake_times.append(time.perf_counter())
        return np.diff(wake_times).tolist()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_timer)
        try:
            function()
        finally:
            is_running = False
        return future.result()


def benchmark_planner(path):
    import onnxruntime  # after sonic_ros, which disables its telemetry

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    baseline = onnxruntime.InferenceSession(path, options)
    spec = read_planner_spec(path)
    planner = Planner.from_file(path, spec, "cpu", is_exclusive=True)
    engine = planner.engine
    reader = MemoryReader(path.stat().st_size, min(get_thread_limit(), MAX_GRAPH_THREAD_COUNT))
    durations = []
    cpu_times = []
    baseline_durations = []
    errors = []
    for request in build_probe_requests(spec)[::3][:PLAN_COUNT]:
        start_cpu_time = time.process_time()
        start_time = time.perf_counter()
        plan = planner.compute_plan(request)
        durations.append(time.perf_counter() - start_time)
        cpu_times.append(time.process_time() - start_cpu_time)
        start_time = time.perf_counter()
        rows, row_count = baseline.run(["mujoco_qpos", "num_pred_frames"], engine.inputs)
        baseline_durations.append(time.perf_counter() - start_time)
        assert len(plan.rows) == row_count.item(), plan.error
        errors.append(np.abs(plan.rows - rows[0, : len(plan.rows)]).max())
    read_duration = np.median([reader.read_memory() for _ in range(5)])
    print_row(
        f"A plan, full-size stand-in, on free cores, {engine.description}",
        f"{np.median(baseline_durations) / np.median(durations):.2f}x faster: {format_percentiles(durations)}; "
        f"{len(errors)} plans within {max(errors):.0e}; CPU time {np.mean(cpu_times) * 1000:.0f} ms",
        f"one default thread: {format_percentiles(baseline_durations)}; "
        f"reading {path.stat().st_size / 1e6:.0f} MB of weights {read_duration * 1000:.0f} ms",
    )
    for is_realtime, priority_name in ((True, "real-time"), (False, "normal")):
        gaps = []
        baseline_gaps = []
        try:
            for _ in range(PLAN_COUNT):
                gaps += measure_timer_gaps(engine.run, is_realtime)
                baseline_gaps += measure_timer_gaps(lambda: baseline.run(None, engine.inputs), is_realtime)
        except PermissionError:
            print_row(
                "Gaps of a 500 Hz thread at real-time priority", "not measured", "SCHED_FIFO is not permitted"
            )
            continue
        print_row(
            f"Gaps of a 500 Hz thread at {priority_name} priority, while planning",
            format_percentiles(gaps),
            f"with one default thread: {format_percentiles(baseline_gaps)}",
        )


if __name__ == "__main__":
    benchmark_planner(get_generated_model("random", "sonic", with_planner=True) / LOCAL_PLANNER_FILENAME)
