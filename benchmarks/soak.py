"""Half an hour of random walking in real time, with random pauses, a concurrent compilation, and default guards."""

import contextlib
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry

from benchmarks.common import call_periodically, launch_graph, pause_processes, print_row
from sonic_ros.robot.rotations import compute_gravity

PROCESS_NAMES = ("controller", "simulator", "monitor", "watchdog")
COMMAND_PERIOD = 0.1  # s
COMMANDS_PER_SEGMENT = 50  # a segment has one velocity
SEGMENTS_PER_MINUTE = 12
# One pause in the first 3 s of every third segment: they are over 12 s apart, beyond guards.pause_window.
SEGMENTS_PER_PAUSE = 3
LAST_PAUSE_INDEX = 30
MAX_PAUSE_DURATION = 0.25  # s
PAUSE_TARGETS = [("controller",)] * 4 + [("watchdog",), PROCESS_NAMES]
MIN_HEIGHT = 0.55  # m, of the pelvis, which stands at 0.76
MAX_TILT = 0.6  # rad
MIN_DISTANCE_FRACTION = 0.6  # of the commanded distance, in each minute


@contextlib.contextmanager
def run_compiler():
    """Compile a generated C file repeatedly, on every core."""
    with tempfile.TemporaryDirectory() as directory:
        source_path = Path(directory, "load.c")
        source_path.write_text(
            "".join(
                f"void f{index}(float *a, int n) {{ for (int i = 0; i < n; i++) a[i] += a[i / 2] * {index}; }}\n"
                for index in range(2000)
            )
        )
        script = 'while "${CC:-cc}" -O3 -pipe -c "$0" -o "$0.$$.o"; do :; done'
        compilers = [
            subprocess.Popen(["sh", "-c", script, source_path], start_new_session=True)
            for _ in os.sched_getaffinity(0)
        ]
        try:
            yield
            assert all(compiler.poll() is None for compiler in compilers), "the C compiler failed"
        finally:
            for compiler in compilers:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(compiler.pid, signal.SIGKILL)
                compiler.wait()


def sample_velocity(rng):
    if rng.random() >= 0.8:
        return Twist()
    return Twist(
        linear=Vector3(x=rng.uniform(-0.3, 0.8), y=rng.uniform(-0.3, 0.3)),
        angular=Vector3(z=rng.uniform(-0.6, 0.6)),
    )


def send_velocity(graph, twist, message_count):
    def publish_velocity():
        is_blocked = any(warning.startswith("blocked:") for warning in graph.status.warnings)
        # A zero Twist unblocks a source that a halt has blocked.
        graph.publish_message("cmd_vel", Twist() if is_blocked else twist)

    call_periodically(publish_velocity, message_count, period=COMMAND_PERIOD)


def measure_posture(samples):
    """Return the smallest pelvis height in m, and the largest tilt in rad."""
    poses = [sample.pose.pose for sample in samples]
    orientations = [pose.orientation for pose in poses]
    quaternions = [(quat.w, quat.x, quat.y, quat.z) for quat in orientations]
    tilt = max(math.acos(np.clip(-compute_gravity(quaternion)[2], -1, 1)) for quaternion in quaternions)
    return min(pose.position.z for pose in poses), tilt


def measure_distance(samples, twist):
    """Return the metres travelled along the commanded direction in the robot's frame, over one segment."""
    speed = math.hypot(twist.linear.x, twist.linear.y)
    velocities = [(sample.twist.twist.linear.x, sample.twist.twist.linear.y) for sample in samples]
    projected_speed = np.mean(velocities, axis=0) @ (twist.linear.x, twist.linear.y) / speed if speed else 0.0
    return projected_speed * COMMANDS_PER_SEGMENT * COMMAND_PERIOD


def main(minutes):
    rng = random.Random(0)
    memory_samples = []
    pause_durations = []
    postures = []
    distance_fractions = []
    with launch_graph("sim", "--headless", "--model", "starter", "--noise") as graph:
        graph.wait_for_state("active")
        ground_truth = graph.collect_messages("sim/ground_truth", Odometry)
        processes = {name: graph.find_child(name) for name in PROCESS_NAMES}
        with run_compiler():
            for minute in range(minutes):
                distance = 0.0
                commanded_distance = 0.0
                for segment_index in range(SEGMENTS_PER_MINUTE):
                    twist = sample_velocity(rng)
                    pause_index = rng.randrange(LAST_PAUSE_INDEX)
                    send_velocity(graph, twist, pause_index)
                    if segment_index % SEGMENTS_PER_PAUSE == 0:
                        targets = [processes[name] for name in rng.choice(PAUSE_TARGETS)]
                        start_time, end_time = pause_processes(targets, rng.uniform(0.05, MAX_PAUSE_DURATION))
                        pause_durations.append(end_time - start_time)
                    send_velocity(graph, twist, COMMANDS_PER_SEGMENT - pause_index)

                    samples = ground_truth[:]
                    del ground_truth[: len(samples)]
                    height, tilt = measure_posture(samples)
                    context = (
                        f"in minute {minute}, after a pause of {pause_durations[-1]:.3f} s: {graph.status}"
                    )
                    assert graph.status.state == "active", context
                    assert height > MIN_HEIGHT, f"height {height:.2f} m {context}"
                    assert tilt < MAX_TILT, f"tilt {tilt:.2f} rad {context}"
                    postures.append((height, tilt))
                    distance += measure_distance(samples, twist)
                    speed = math.hypot(twist.linear.x, twist.linear.y)
                    commanded_distance += speed * COMMANDS_PER_SEGMENT * COMMAND_PERIOD
                distance_fractions.append(distance / commanded_distance)
                assert distance_fractions[-1] > MIN_DISTANCE_FRACTION, (
                    f"walked {distance:.1f} of {commanded_distance:.1f} m {context}"
                )
                memory_samples.append([process.memory_info().rss / 1e6 for process in processes.values()])
        warnings = {
            warning.partition(":")[0]
            for status in graph.statuses
            for warning in status.warnings
            if status.state == "active"
        }
    print_row(
        f"{minutes} minutes of walking during a compilation, "
        f"with {len(pause_durations)} pauses of up to {max(pause_durations) * 1000:.0f} ms",
        "no fault",
        f"warnings: {', '.join(sorted(warnings)) or 'none'}",
    )
    heights, tilts = zip(*postures, strict=True)
    print_row("Lowest pelvis, and largest tilt", f"{min(heights):.2f} m, {max(tilts):.2f} rad")
    print_row("Distance walked in the worst minute", f"{min(distance_fractions):.0%} of the command")
    initial_sample = memory_samples[min(1, minutes - 1)]
    for name, initial_memory, final_memory in zip(
        PROCESS_NAMES, initial_sample, memory_samples[-1], strict=True
    ):
        print_row(
            f"Memory of the {name} at the end",
            f"{final_memory:.1f} MB",
            f"{initial_memory:.1f} MB after two minutes",
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
