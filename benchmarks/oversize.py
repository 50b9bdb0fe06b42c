"""The effect of oversized messages on the control loop, and the cost of the gateway that drops them. In real time."""

import time

import numpy as np
from geometry_msgs.msg import Twist
from rclpy.serialization import serialize_message
from std_msgs.msg import String

from benchmarks.common import TimestampedSubscription, format_percentiles, launch_graph, print_row
from sonic_ros.msg import Tick, Token

MESSAGE_BYTES = 32 << 20
REPEAT_COUNT = 7
MESSAGE_PERIOD = 2.0  # s; a reliable message of this size takes over 1 s on loopback
CPU_SAMPLE_DURATION = 10.0  # s


def describe_ticks(tick_subscription):
    """Return the longest interval between two ticks since the last call, and their number."""
    stamps = [stamp for stamp, _ in tick_subscription.take_messages()]
    return (
        f"longest tick interval {np.diff(stamps).max() * 1000:.1f} ms",
        f"{len(stamps)} ticks, nominally 20 ms",
    )


def measure_cpu(process, callback):
    """Return the process's CPU use, in percent of one core, while `callback` is called at 50 Hz."""
    process.cpu_percent()
    deadline = time.monotonic() + CPU_SAMPLE_DURATION
    while time.monotonic() < deadline:
        callback()
        time.sleep(0.02)
    return process.cpu_percent()


def measure_latency(graph):
    """Return the seconds from publishing a velocity to the command of the tick that processed it."""
    tick_subscription = TimestampedSubscription(graph, "sonic/tick", Tick, raw=False)
    publish_times = {}
    for index in range(1, 201):
        message = Twist()
        message.linear.x = index * 1e-6  # identifies the message, and is too slow to walk
        publish_times[f"cmd_vel {(message.linear.x, 0.0, 0.0)}"] = time.time()
        graph.publish_message("cmd_vel", message)
        time.sleep(0.0331)  # so that the messages arrive at every phase of the tick
    return [
        stamp - publish_times[input_entry]
        for stamp, tick in tick_subscription.take_messages()
        for input_entry in tick.inputs
        if input_entry in publish_times
    ]


def main():
    oversized_messages = {
        "sonic/keys": String(data="x" * MESSAGE_BYTES),
        "sonic/external_token": Token(values=np.zeros(MESSAGE_BYTES // 4, np.float32).tolist()),
    }
    with launch_graph("sim", "--headless", "--model", "starter") as graph:
        graph.wait_for_state("active")
        (gateway,) = graph.find_child("controller").children()
        tick_subscription = TimestampedSubscription(graph, "sonic/tick", Tick)
        idle_cpu = measure_cpu(gateway, lambda: None)
        print_row("No input", *describe_ticks(tick_subscription))
        graph.publish_message("cmd_vel", Twist())
        loaded_cpu = measure_cpu(gateway, lambda: graph.publish_message("cmd_vel", Twist()))
        memory = f"{gateway.memory_info().rss / 2**20:.0f} MiB resident"
        print_row(
            "Gateway CPU: idle; with `cmd_vel` at 50 Hz", f"{idle_cpu:.1f} %; {loaded_cpu:.1f} %", memory
        )
        print_row(
            "`cmd_vel` to the tick's command",
            format_percentiles(measure_latency(graph)),
            "includes the wait for a tick",
        )
        for topic, message in oversized_messages.items():
            publisher = graph.node.create_publisher(type(message), topic, 1)
            graph.wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
            serialized = serialize_message(message)
            status_count = len(graph.statuses)
            tick_subscription.take_messages()
            for _ in range(REPEAT_COUNT):
                publisher.publish(serialized)
                time.sleep(MESSAGE_PERIOD)
            # A best-effort message that loses one fragment is never delivered.
            is_reported = any(topic in status.notice for status in graph.statuses[status_count:])
            outcome = f"state {graph.status.state}; drop {'reported' if is_reported else 'not reported'}"
            print_row(
                f"{REPEAT_COUNT} messages of 32 MiB on `{topic}`",
                describe_ticks(tick_subscription)[0],
                outcome,
            )


if __name__ == "__main__":
    main()
