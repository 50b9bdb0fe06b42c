"""The control loop without ROS, on a simulated clock: controller, pause recovery and repeater."""

import copy
from contextlib import nullcontext
from unittest import mock

from sonic_ros.pipeline.loans import ACTION_TOPIC
from sonic_ros.policy.family import create_rest_state
from sonic_ros.robot.joints import CONTROL_PERIOD
from sonic_ros.robot.serialization import LowCmd
from sonic_ros.robot.state import MotorCommand
from sonic_ros.safety.pause import PauseRecovery
from sonic_ros.safety.repeater import Repeater

PHYSICS_TIMESTEP = 0.005  # s
TICK_PHASES = ("sleep", "state", "networks")  # in which the process can be frozen


class StationaryRobot:
    """A robot that stands in the default pose, and ignores its commands."""

    def __init__(self):
        self.state = create_rest_state()

    def apply_command(self, command):
        pass

    def advance_time(self, seconds):
        pass


class ControlLoop:
    """Drives `robot`, which needs `state`, `apply_command(command)` and `advance_time(seconds)`.

    Attributes:
        now: The simulated time, in s.
        sent_messages: Every serialized LowCmd, including the repeated ones.
    """

    def __init__(self, controller, robot):
        self.controller = controller
        self.robot = robot
        self.now = 0.0
        self.sent_messages = []
        self.repeater = Repeater(
            self._publish_command, lambda: self.now, controller.settings.guards.stall_timeout
        )
        self._recovery = PauseRecovery(controller.writer, self.repeater, lambda: self.now)
        self._lowcmd = LowCmd()
        self._state = None
        self._state_time = 0.0
        self._remaining_compute_time = 0.0
        controller.writer.on_command = self._send_command

    def _publish_command(self, serialized):
        self.sent_messages.append(serialized)
        lowcmd = self._lowcmd
        assert lowcmd.deserialize(serialized)
        self.robot.apply_command(MotorCommand(lowcmd.q.copy(), lowcmd.kp.copy(), lowcmd.kd.copy()))

    def _advance_time(self, seconds):
        if seconds:
            self.robot.advance_time(seconds)
            self.now += seconds

    def pause_loop(self, seconds):
        """Advance the time without a tick. The repeater continues, as it does when only the loop hangs."""
        for _ in range(round(seconds / PHYSICS_TIMESTEP)):
            self._advance_time(PHYSICS_TIMESTEP)
            self.repeater.repeat_command()

    def _send_command(self, command):
        self._advance_time(self._remaining_compute_time)
        self._remaining_compute_time = 0.0
        self.repeater.send_command(command, 0)

    def _run_stages(self, has_action, compute_time):
        controller = self.controller
        self._remaining_compute_time = compute_time
        controller.writer.get_compute_time = lambda: compute_time
        action_topic = next(
            publisher.topic
            for publisher in controller.bus.list_publishers()
            if publisher.topic.name == ACTION_TOPIC
        )
        with mock.patch.object(action_topic, "inline_subscriptions", []) if not has_action else nullcontext():
            controller.step(self._state, self.now - self._recovery.paused_time)

    def run_tick(
        self, *, is_fresh=True, report_age=True, has_action=True, freeze_time=0.0, freeze_phase="sleep"
    ):
        """Run one tick, and then advance the time by one control period.

        Args:
            is_fresh: Read a new state from the robot. If False, the previous state is used again.
            report_age: If False, a reused state has an age of 0.
            has_action: If False, the networks do not respond in time.
            freeze_time: Seconds for which the whole process, including the repeater, is frozen.
            freeze_phase: The one of `TICK_PHASES` in which it is frozen.
        """
        freeze_times = dict.fromkeys(TICK_PHASES, 0.0) | {freeze_phase: freeze_time}
        self._advance_time(freeze_times["sleep"])
        self._recovery.detect_pause()
        if is_fresh or self._state is None:
            self._state = copy.deepcopy(self.robot.state)
            self._state_time = self.now
        self._state.age = (self.now - self._state_time) * report_age
        self._advance_time(freeze_times["state"])
        if not self._recovery.detect_pause() and self._recovery.accept_state(is_fresh):
            self._run_stages(has_action, compute_time=freeze_times["networks"])
        self.pause_loop(CONTROL_PERIOD)

    def run(self, seconds, before_tick=lambda: None, **tick_options):
        """Call `before_tick` and `run_tick` once per control period, for `seconds`."""
        for _ in range(round(seconds / CONTROL_PERIOD)):
            before_tick()
            self.run_tick(**tick_options)
