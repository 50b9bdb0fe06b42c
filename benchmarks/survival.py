"""How often the simulated robot remains standing after a pause of the control loop, or a loss of state.

Simulated time and no ROS, so the counts do not depend on the machine's load.
"""

import contextlib
import functools
from typing import NamedTuple

from benchmarks.common import print_row
from sonic_ros import Controller
from sonic_ros.errors import CommandRejectedError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.motion.load import load_clips
from sonic_ros.pipeline.settings import Settings
from sonic_ros.safety.state_machine import State
from sonic_ros.sim.robot import SimulatedG1
from support.control_loop import ControlLoop
from support.paths import DATA_DIRECTORY

TRIAL_COUNT = 20
LEAD_TIME = 2.0  # s before the event
TRIAL_TIME_OFFSET = 0.06  # s by which each trial's event comes later, to cover a gait cycle
RECOVERY_TIME = 4.0  # s after the event
MIN_HEIGHT = 0.6  # m, of the pelvis


class Activity(NamedTuple):
    name: str
    model: str
    speed: float = 0.0  # m/s
    clip_name: str = ""
    trial_frame_offset: int = 0  # frames by which each trial starts later in the clip


ACTIVITIES = (
    Activity("standing", "starter"),
    Activity("walking at 0.6 m/s", "starter", speed=0.6),
    Activity("walk_turn", f"{DATA_DIRECTORY}/policies/pair_general", clip_name="walk_turn"),
    Activity(
        "dance_102", f"{DATA_DIRECTORY}/policies/pair_dance_102", clip_name="dance_102", trial_frame_offset=55
    ),
)


def pause_loop(loop, seconds):
    loop.controller.settings.guards.pause_timeout = max(seconds, Settings().guards.pause_timeout)
    loop.pause_loop(seconds)


def freeze_state(loop, *, should_hold):
    loop.controller.settings.guards.state_hold = should_hold
    loop.run(0.28, is_fresh=False)


EVENTS = {
    "Pause of 150 ms": functools.partial(pause_loop, seconds=0.15),
    "Pause of 250 ms": functools.partial(pause_loop, seconds=0.25),
    "Pause of 300 ms": functools.partial(pause_loop, seconds=0.3),
    "Pause of 500 ms, if it did not latch": functools.partial(pause_loop, seconds=0.5),
    "No state for 280 ms, command held": functools.partial(freeze_state, should_hold=True),
    "No state for 280 ms, policy run on the old state": functools.partial(freeze_state, should_hold=False),
}


def run_trial(activity, trial_index, inject_event, robot):
    """Return whether the robot stands, under the policy, after the event."""
    controller = Controller.load(activity.model, lockstep=True)
    Episode(controller, robot)  # puts the robot on the floor
    loop = ControlLoop(controller, robot)
    if activity.clip_name:
        controller.play(load_clips(DATA_DIRECTORY / "motions/sonic" / activity.clip_name)[0])
        controller.reference.cursor = trial_index * activity.trial_frame_offset

    def send_velocity():
        with contextlib.suppress(CommandRejectedError):  # after the halt
            controller.walk(activity.speed)

    loop.run(LEAD_TIME + trial_index * TRIAL_TIME_OFFSET, send_velocity)
    assert controller.machine.state is State.ACTIVE, f"{activity.name} fails before the event"
    inject_event(loop)
    loop.run(RECOVERY_TIME, send_velocity)
    return controller.machine.state is State.ACTIVE and robot.position[2] > MIN_HEIGHT


def main():
    robot = SimulatedG1()
    activities = [activity for activity in ACTIVITIES if not activity.clip_name or DATA_DIRECTORY.is_dir()]
    for description, inject_event in EVENTS.items():
        success_counts = {
            activity.name: sum(
                run_trial(activity, index, inject_event, robot) for index in range(TRIAL_COUNT)
            )
            for activity in activities
        }
        result = ", ".join(f"{name} {count}" for name, count in success_counts.items())
        print_row(description, result, f"remain standing, of {TRIAL_COUNT} trials")


if __name__ == "__main__":
    main()
