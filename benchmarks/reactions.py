"""The latency from a fault to the first damping LowCmd, in real time and with the default thresholds."""

import math
import signal
import time

from unitree_hg.msg import LowCmd, LowState

from benchmarks.common import TimestampedSubscription, launch_graph, pause_processes, print_row
from sonic_ros.robot import serialization
from sonic_ros.robot.remote import Button
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.srv import Fault
from support.robots import (
    CRASH_SIGNAL,
    CRASH_THREAD_SIGNAL,
    FAULT_INJECTION_ENVIRONMENT,
    HANG_SIGNAL,
    is_damping,
)

REPEAT_COUNT = 3
SIGNAL_CASES = {  # the target process ("" is the launcher), and the signal
    "Controller killed": ("controller", signal.SIGKILL),
    "Controller frozen": ("controller", signal.SIGSTOP),
    "Control loop hung": ("controller", HANG_SIGNAL),
    "Exception in the control loop": ("controller", CRASH_SIGNAL),
    "Exception in another thread": ("controller", CRASH_THREAD_SIGNAL),
    "SIGTERM to the controller": ("controller", signal.SIGTERM),
    "Ctrl-C to `sonic`": ("", signal.SIGINT),
}
FAULT_CASES = {  # the `sim/fault` request, and a predicate for the states that have the fault
    "State lost": ({"kind": "state_loss"}, None),
    "State frozen": ({"kind": "state_frozen"}, None),
    "Non-finite state": ({"kind": "nan"}, lambda state: math.isnan(state.q[3])),
    "Joint speed": ({"kind": "joint_speed", "value": -36.0}, lambda state: state.dq[3] < -35),
    "Select": ({"kind": "remote", "value": float(Button.SELECT)}, lambda state: any(state.remote)),
}
PAUSE_DURATION = 0.3  # s
PAUSE_CASES = {  # the processes that are suspended
    "Controller paused": ("controller",),
    "Controller and watchdog paused": ("controller", "watchdog"),
    "Every process paused": ("controller", "watchdog", "monitor", "simulator"),
}


def wait_for_damping(lowcmd_subscription):
    """Return the timestamp of the first damping command."""
    time.sleep(0.7)
    return min(stamp for stamp, message in lowcmd_subscription.take_messages() if is_damping(message))


def measure_signal_latency(process_name, signal_number):
    with launch_graph("sim", "--headless", "--model", "starter", env=FAULT_INJECTION_ENVIRONMENT) as graph:
        lowcmd_subscription = TimestampedSubscription(graph, "sim/lowcmd", LowCmd)
        graph.wait_for_state("active")
        process = graph.find_child(process_name) if process_name else graph.process
        signal_time = time.time()
        process.send_signal(signal_number)
        return wait_for_damping(lowcmd_subscription) - signal_time


def measure_fault_latency(graph, lowcmd_subscription, lowstate_subscription, request_fields, has_fault):
    """Return the seconds to damping from the first state that `has_fault`, or else from the last new state."""
    graph.wait_for_state("active")
    lowcmd_subscription.take_messages()
    lowstate_subscription.take_messages()
    time.sleep(0.05)
    graph.call_service("sim/fault", Fault, **request_fields)
    damping_time = wait_for_damping(lowcmd_subscription)
    lowstate = serialization.LowState()
    first_stamp_by_tick = {}
    for stamp, message in lowstate_subscription.take_messages():
        if lowstate.deserialize(message) and (not has_fault or has_fault(lowstate.get_state_view())):
            first_stamp_by_tick.setdefault(int(lowstate.tick), stamp)
    graph.call_service("sim/fault", Fault, kind="none")
    graph.call_service("sim/reset")
    time.sleep(0.2)
    graph.call_service("sonic/reset")
    stamps = first_stamp_by_tick.values()
    return damping_time - (min(stamps) if has_fault else max(stamps))


def measure_pause(graph, lowcmd_subscription, process_names):
    """Pause the processes. Return the times of damping commands, and of later targets, in s after the pause."""
    time.sleep(GuardSettings().pause_window + 0.5)  # so that the pauses do not count as repeated
    lowcmd_subscription.take_messages()
    _, end_time = pause_processes([graph.find_child(name) for name in process_names], PAUSE_DURATION)
    time.sleep(1.5)
    assert graph.status.state == "active", graph.status
    assert graph.get_ground_truth().pose.pose.position.z > 0.6, "the robot has fallen"
    damping_times = []
    target_times = []
    for stamp, message in lowcmd_subscription.take_messages():
        if is_damping(message):
            damping_times.append(stamp - end_time)
        elif stamp > end_time:
            target_times.append(stamp - end_time)
    return damping_times, target_times


def format_range(durations):
    return f"{min(durations) * 1000:.0f} to {max(durations) * 1000:.0f} ms"


def print_latency_row(description, latencies):
    print_row(f"{description}, to the first damping LowCmd", format_range(latencies), f"{REPEAT_COUNT} runs")


def benchmark_pauses():
    with launch_graph("sim", "--headless", "--model", "starter") as graph:
        graph.wait_for_state("active")
        lowcmd_subscription = TimestampedSubscription(graph, "sim/lowcmd", LowCmd)
        for description, process_names in PAUSE_CASES.items():
            recovery_times = []
            for _ in range(REPEAT_COUNT):
                damping_times, target_times = measure_pause(graph, lowcmd_subscription, process_names)
                last_damping_time = max(damping_times, default=0.0)
                recovery_times.append(min(delay for delay in target_times if delay > last_damping_time))
            print_row(
                f"{description} for {PAUSE_DURATION * 1000:.0f} ms, from its end to uninterrupted targets",
                format_range(recovery_times),
                f"{REPEAT_COUNT} runs; the robot does not fall",
            )
        damping_count = sum(
            len(measure_pause(graph, lowcmd_subscription, ["watchdog"])[0]) for _ in range(REPEAT_COUNT)
        )
        print_row(
            f"Watchdog paused for {PAUSE_DURATION * 1000:.0f} ms",
            f"{damping_count} damping commands",
            f"{REPEAT_COUNT} runs",
        )


def benchmark_signals():
    for description, case in SIGNAL_CASES.items():
        print_latency_row(description, [measure_signal_latency(*case) for _ in range(REPEAT_COUNT)])


def benchmark_faults():
    with launch_graph("sim", "--headless", "--model", "starter") as graph:
        lowcmd_subscription = TimestampedSubscription(graph, "sim/lowcmd", LowCmd)
        lowstate_subscription = TimestampedSubscription(graph, "sim/lowstate", LowState)
        for description, case in FAULT_CASES.items():
            latencies = [
                measure_fault_latency(graph, lowcmd_subscription, lowstate_subscription, *case)
                for _ in range(REPEAT_COUNT)
            ]
            print_latency_row(description, latencies)


if __name__ == "__main__":
    benchmark_pauses()
    benchmark_signals()
    benchmark_faults()
