"""The delay and packet loss that a walking robot tolerates, with its networks in another network namespace."""

import os
import sys
import time

import numpy as np
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry

from benchmarks.common import call_periodically, launch_graph, print_row
from sonic_ros.msg import Tick
from support import netns

TRIAL_DURATION = 8  # s
LINK_CONDITIONS = {  # round-trip time in ms, and fraction of packets lost in each direction; by increasing severity
    "policy": [(8, 0), (10, 0), (14, 0), (4, 0.01), (4, 0.02), (4, 0.05), (4, 0.1), (20, 0)],
    "planner": [(40, 0), (100, 0), (200, 0), (10, 0.02), (10, 0.1), (100, 0.1), (10, 0.2), (700, 0)],
}
TURNING_TWIST = Twist(linear=Vector3(x=0.4), angular=Vector3(z=0.3))


def send_velocity(graph, duration):
    call_periodically(lambda: graph.publish_message("cmd_vel", TURNING_TWIST), duration * 20, period=0.05)


def run_trial(graph, link, ticks, ground_truths, remote_component, round_trip_ms, loss_fraction):
    """Walk under one link condition, and print the result. `ticks` and `ground_truths` collect messages."""
    graph.wait_for_state("active")
    graph.call_service("sonic/resume")  # the reset after a damped trial has blocked this publisher
    link.delay = round_trip_ms / 2000
    link.loss_fraction = loss_fraction
    send_velocity(graph, 2)
    ticks.clear()
    ground_truths.clear()
    send_velocity(graph, TRIAL_DURATION - 2)
    speed = np.mean([ground_truth.twist.twist.linear.x for ground_truth in ground_truths[:]])
    missed_fraction = np.mean(["networks" in tick.guards for tick in ticks[:]])
    result = f"walks at {speed:.2f} m/s for 0.4"
    if remote_component == "policy":
        result += f"; {missed_fraction:.0%} of ticks without an action"
    is_damping = graph.status.state == "damping"
    print_row(
        f"Remote {remote_component}, {round_trip_ms} ms round trip, {loss_fraction:.0%} loss",
        f"damped ({graph.status.fault})" if is_damping else result,
    )
    link.delay = 0.0
    link.loss_fraction = 0.0
    if is_damping:
        graph.call_service("sim/reset")
        time.sleep(0.3)
        graph.call_service("sonic/reset")


def main():
    netns.enable_interface("lo")
    link = netns.EmulatedLink()
    for remote_component, conditions in LINK_CONDITIONS.items():
        model_arguments = ("--model", "starter", "--remote", remote_component)
        sim_arguments = ("sim", "--headless", "--interface", netns.LOCAL_INTERFACE, *model_arguments)
        host_arguments = ("host", "--interface", netns.REMOTE_INTERFACE, *model_arguments)
        with (
            launch_graph(*sim_arguments) as graph,
            launch_graph(*host_arguments, namespace=graph.namespace, prefix=link.remote_command_prefix),
        ):
            ticks = graph.collect_messages("sonic/tick", Tick)
            ground_truths = graph.collect_messages("sim/ground_truth", Odometry)
            for condition in conditions:
                run_trial(graph, link, ticks, ground_truths, remote_component, *condition)


if __name__ == "__main__":
    if not os.environ.get(netns.NETNS_VARIABLE):
        os.execvpe(
            "unshare",
            [*netns.UNSHARE_COMMAND, sys.executable, "-m", "benchmarks.split"],
            os.environ | {netns.NETNS_VARIABLE: "1"},
        )
    main()
