"""The cost of a physics step in each bundled scene, while the starter policy stands or walks."""

import time

from benchmarks.common import print_row
from sonic_ros.evaluation.episode import Episode
from sonic_ros.pipeline.controller import Controller
from sonic_ros.sim.config import SIMULATOR_TIMESTEP, WorldConfig
from sonic_ros.sim.robot import SimulatedG1

DURATION = 4  # s
CASES = (  # label, world, and forward speed in m/s
    ("flat, walking", WorldConfig(), 0.5),
    ("flat with self-collision, walking", WorldConfig(has_self_collision=True), 0.5),
    ("room, walking through the doorway", WorldConfig("room", (2.7, 1.2, 0)), 0.5),
    ("table, standing", WorldConfig("table"), 0),
    ("table with Dex3 and self-collision, standing", WorldConfig("table", (), True, True), 0),
    ("terrain, walking on the ramp", WorldConfig("terrain", (1.5, 0, 0)), 0.5),
    ("terrain, walking on rough ground", WorldConfig("terrain", (2, -3.8, 0)), 0.5),
)


class TimedG1(SimulatedG1):
    """Adds up the CPU time of its physics, in s."""

    cpu_time = 0.0

    def advance_time(self, seconds):
        """Simulate `seconds`."""
        start_time = time.thread_time()
        super().advance_time(seconds)
        self.cpu_time += time.thread_time() - start_time


def measure_step_time(world, speed):
    """Return the mean CPU time of a physics step, in s."""
    robot = TimedG1(world=world, timestep=SIMULATOR_TIMESTEP)
    episode = Episode(Controller.load("starter", backend="onnxruntime", lockstep=True), robot)
    episode.run(DURATION, lambda: episode.controller.walk(speed))
    assert not episode.compute_result().fell
    return robot.cpu_time / DURATION * SIMULATOR_TIMESTEP


def main():
    """Print one row for each case."""
    for label, world, speed in CASES:
        step_time = measure_step_time(world, speed)
        note = f"{step_time / SIMULATOR_TIMESTEP:.0%} of a core in real time"
        print_row(f"Physics step: {label}", f"{step_time * 1e6:.0f} µs", note)


if __name__ == "__main__":
    main()
