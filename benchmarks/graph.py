"""The whole graph in real time: latency, LowCmd rate, CPU, memory and start-up time."""

import multiprocessing
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from geometry_msgs.msg import Twist, Vector3
from onnx import helper, numpy_helper
from unitree_hg.msg import LowCmd

from benchmarks.common import (
    TimestampedSubscription,
    call_periodically,
    format_percentiles,
    get_generated_model,
    launch_graph,
    print_row,
)
from sonic_ros.inference.backends.loader import open_graph
from sonic_ros.msg import Tick
from sonic_ros.nodes.support.priority import raise_priorities
from sonic_ros.policy.model import STARTER_DIRECTORY

DURATION = 15  # s
STARTER_PLANNER_PATH = STARTER_DIRECTORY / "planner.onnx"
# Turning makes the planner run at its full 10 Hz.
TURNING_TWIST = Twist(linear=Vector3(x=0.4), angular=Vector3(z=0.3))
# A random policy falls and moves erratically. The guards still run, but must not end the measurement.
RELAXED_GUARD_PARAMETERS = {
    "guards.fall_tilt": 6.0,
    "guards.joint_speed": 1e4,
    "guards.action_time": 1e4,
    "guards.follow_error": 100.0,
}


class GraphMeasurement(NamedTuple):
    ticks: list[Tick]
    lowcmd_intervals: np.ndarray  # s
    timer_intervals: np.ndarray  # s, of an empty 500 Hz loop during the same time
    resource_usage: str


def measure_timer_intervals(result_queue):
    raise_priorities([threading.current_thread()])  # as the controller's repeater does
    timestamps = []
    call_periodically(lambda: timestamps.append(time.perf_counter()), DURATION * 500, period=0.002)
    result_queue.put(np.diff(timestamps))


def measure_graph(graph, twist=None):
    """Observe an active graph for `DURATION`, while publishing `twist` on `cmd_vel` if one is provided."""
    lowcmd_subscription = TimestampedSubscription(graph, "sim/lowcmd", LowCmd)
    tick_subscription = TimestampedSubscription(graph, "sonic/tick", Tick, raw=False)
    graph.wait_for_state("active")
    spawn_context = multiprocessing.get_context("spawn")
    result_queue = spawn_context.Queue()
    timer_process = spawn_context.Process(target=measure_timer_intervals, args=[result_queue])
    timer_process.start()
    time.sleep(2)
    lowcmd_subscription.take_messages()
    tick_subscription.take_messages()
    controller = graph.find_child("controller")
    (gateway,) = controller.children()
    controller.cpu_percent()
    gateway.cpu_percent()
    lowcmd_samples = []

    def exchange_messages():
        if twist:
            graph.publish_message("cmd_vel", twist)
        lowcmd_samples.extend(lowcmd_subscription.take_messages())

    call_periodically(exchange_messages, (DURATION - 2) * 20, period=0.05)
    resource_usage = "; gateway: ".join(
        f"{process.cpu_percent():.0f} % of a core, {process.memory_info().rss / 1e6:.0f} MB"
        for process in (controller, gateway)
    )
    assert graph.status.state == "active", graph.status
    return GraphMeasurement(
        ticks=[tick for _, tick in tick_subscription.take_messages()],
        lowcmd_intervals=np.diff([stamp for stamp, _ in lowcmd_samples]),
        timer_intervals=result_queue.get(),
        resource_usage=resource_usage,
    )


def print_lowcmd_row(title, measurement):
    intervals = measurement.lowcmd_intervals
    print_row(
        f"LowCmd, {title}",
        f"{1 / intervals.mean():.1f} Hz; interval {format_percentiles(intervals)}",
        f"empty timer loop: {format_percentiles(measurement.timer_intervals)}",
    )


def benchmark_full_size_model(release_name):
    arguments = (
        "--model",
        get_generated_model("random", release_name),
        "--planner",
        STARTER_PLANNER_PATH,
        "--record",
    )
    with launch_graph("sim", "--headless", *arguments, params=RELAXED_GUARD_PARAMETERS) as graph:
        measurement = measure_graph(graph, TURNING_TWIST)
    latencies = np.array([tick.latency for tick in measurement.ticks])
    network_times = np.array([tick.network_time for tick in measurement.ticks])
    print_row(
        f"LowState to LowCmd excluding the networks, `{release_name}`",
        format_percentiles(latencies - network_times),
        f"networks: {format_percentiles(network_times)}",
    )
    print_lowcmd_row(f"`{release_name}`, with planner, monitor, recorder and a subscriber", measurement)


def benchmark_startup_and_resources():
    start_time = time.monotonic()
    model_directory = get_generated_model("random", "sonic")
    with launch_graph(
        "sim", "--headless", "--model", model_directory, params=RELAXED_GUARD_PARAMETERS
    ) as graph:
        graph.wait_for_state("active")
        print_row(
            "Launch to standing, caches warm", f"{time.monotonic() - start_time:.1f} s", "the ramp is 3 s"
        )
        print_row("Controller process, `sonic`, no planner", measure_graph(graph).resource_usage)


def write_slow_planner(path, layer_count):
    """Write the starter's planner with extra matrix products that do not affect its output.

    Returns:
        The median duration of one plan, s.
    """
    model = onnx.load(STARTER_PLANNER_PATH)
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["original_qpos" if name == "mujoco_qpos" else name for name in node.output]
    constants = {"identity_matrix": np.eye(384, dtype=np.float32), "zero_factor": np.zeros(1, np.float32)}
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    graph.node.append(helper.make_node("Mul", ["identity_matrix", "target_vel"], ["product0"]))
    graph.node.extend(
        helper.make_node("MatMul", [f"product{i}", "identity_matrix"], [f"product{i + 1}"])
        for i in range(layer_count)
    )
    graph.node.append(helper.make_node("ReduceMax", [f"product{layer_count}"], ["product_max"], keepdims=0))
    graph.node.append(helper.make_node("Mul", ["product_max", "zero_factor"], ["zero_offset"]))
    graph.node.append(helper.make_node("Add", ["original_qpos", "zero_offset"], ["mujoco_qpos"]))
    onnx.save(model, path)
    return np.median(call_periodically(open_graph(path, backend="cpu").run, 7))


def benchmark_slow_planner():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "slow.onnx")
        layer_count = round(40 * 0.072 / write_slow_planner(path, 40))  # calibrated to 72 ms per plan
        plan_duration = write_slow_planner(path, layer_count)
        with launch_graph("sim", "--headless", "--model", "starter", "--planner", path) as graph:
            ground_truths = graph.collect_messages("sim/ground_truth", type(graph.get_ground_truth()))
            measurement = measure_graph(graph, TURNING_TWIST)
            twists = [ground_truth.twist.twist for ground_truth in ground_truths[-500:-100]]
    vx, wz = np.mean([(twist.linear.x, twist.angular.z) for twist in twists], axis=0)
    print_lowcmd_row(
        f"starter, {plan_duration * 1000:.0f} ms per plan, walking {vx:.2f} m/s and {wz:.2f} rad/s for 0.4 and 0.3",
        measurement,
    )


if __name__ == "__main__":
    benchmark_full_size_model("sonic")
    benchmark_full_size_model("sonic-v1.1")
    benchmark_startup_and_resources()
    benchmark_slow_planner()
