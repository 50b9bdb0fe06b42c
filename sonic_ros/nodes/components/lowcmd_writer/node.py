"""The `lowcmd_writer` component: receives the robot's state, and publishes the motor commands on `lowcmd`."""

import math
import threading
import time
from collections.abc import Callable

from unitree_hg.msg import LowCmd

from sonic_ros.errors import InputError
from sonic_ros.nodes.components import report_topics
from sonic_ros.nodes.components.lowcmd_writer.lowcmd_graph import may_be_unitree_traffic
from sonic_ros.nodes.components.lowcmd_writer.motor_handover import MotorHandover
from sonic_ros.nodes.components.lowcmd_writer.peer_monitor import PeerMonitor
from sonic_ros.nodes.composition.component import ComponentOptions
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.nodes.composition.tick_scheduler import create_tick_scheduler
from sonic_ros.nodes.support.parameters import declare_parameters
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, make_best_effort_qos
from sonic_ros.parameters.overrides import WRITER_GROUPS
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.bus import LoanPublisher
from sonic_ros.pipeline.composition import WRITER_NAME
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.robot.state import DAMPING, MotorCommand
from sonic_ros.safety.conflict import ConflictDetector
from sonic_ros.safety.pause import PauseRecovery
from sonic_ros.safety.repeater import FINAL_DAMPING_DURATION, Repeater
from sonic_ros.safety.state_machine import State

CRASH_FAULT = "crash"  # an exception ended the process
_LOWCMD_QUEUE_DEPTH = 16  # messages; the repeater itself sends 10 in each tick


def _read_boot_time() -> float:
    """Return monotonic seconds that, unlike `time.monotonic`, include a system suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _publish_record(publisher: LoanPublisher[loans.Record], **fields: object) -> None:
    loan = publisher.borrow_loan()
    loan.fields = fields
    publisher.publish(loan)


class LowCmdWriter(StageComponent[LowCmdWriterStage]):
    """Connects `LowCmdWriterStage` to the robot. In a dry run it publishes no command.

    Attributes:
        scheduler: Receives the robot's state, and decides when a tick starts.
        peer_monitor: Exchanges heartbeats with the watchdogs and with any other controller.
        repeater: Publishes each command, and repeats it until the next.
        pause_recovery: Reacts to a pause of the control loop.
    """

    is_builtin = True
    is_permanent = True
    may_publish_lowcmd = True
    stage_class = LowCmdWriterStage
    default_name = WRITER_NAME

    def __init__(self, options: ComponentOptions) -> None:
        if options.local_host.get_name() != WRITER_NAME:
            raise InputError(f"A container has only one {WRITER_NAME}.")
        super().__init__(options)
        container = self.get_container_context()
        runtime = container.runtime
        launch_options = runtime.options
        stage = self.stage
        declare_parameters(self, runtime.settings, WRITER_GROUPS)
        self._runtime = runtime
        self._expects_external_autostart = launch_options.external_simulator and launch_options.autostart
        self._call_queue = container.call_queue
        self._observation_time = 0.0  # these three are values of `time.perf_counter`
        self._action_time = 0.0
        self._command_time = 0.0
        self.peer_monitor = PeerMonitor(self, launch_options, stage)
        self.scheduler = create_tick_scheduler(self, launch_options)
        self.scheduler.receiver.accepts_missing_crc = launch_options.external_simulator

        lowcmd_topic = launch_options.get_robot_topic("lowcmd")
        publish_lowcmd: Callable[[bytes], None] = lambda _: None  # noqa: E731
        # None in a dry run, where another controller is expected to publish.
        self._lowcmd_subscription: PolledSubscription | None = None
        if launch_options.dry_run:
            self.resolve_topic_name(lowcmd_topic)  # so that a components file may still remap it
        else:
            publish_lowcmd = self.create_publisher(LowCmd, lowcmd_topic, PUBLISHER_QOS).publish
            self._lowcmd_subscription = PolledSubscription(
                self, LowCmd, lowcmd_topic, make_best_effort_qos(_LOWCMD_QUEUE_DEPTH), raw=True
            )
        # In lockstep no simulated time passes during a tick, so the controller cannot stall.
        stall_timeout = math.inf if launch_options.lockstep else runtime.settings.guards.stall_timeout
        self.repeater = Repeater(publish_lowcmd, _read_boot_time, stall_timeout)
        self.pause_recovery = PauseRecovery(stage, self.repeater, _read_boot_time)
        self._conflict_detector = ConflictDetector(
            stage.machine,
            stage.guards,
            self.repeater.sent_crcs,
            lambda: may_be_unitree_traffic(self, launch_options),
        )
        self._motor_handover = MotorHandover(
            self,
            container,
            stage,
            self.repeater,
            self._conflict_detector,
            self.peer_monitor,
            self.scheduler.receiver,
        )
        runtime.stop_callback = self.repeater.abort
        stage.on_command = self._send_command
        if not launch_options.lockstep:
            stage.get_compute_time = self._get_latency

        # These are the stage's subscriptions, so that they are inline.
        stage.create_loan_subscription(
            loans.Observation, loans.OBSERVATION_TOPIC, self._record_observation_time, optional=True
        )
        stage.create_loan_subscription(
            loans.Action, loans.ACTION_TOPIC, self._record_action_time, optional=True
        )
        self._tick_publisher = self.create_loan_publisher(loans.Record, report_topics.TICK_RECORD_TOPIC)
        self._status_publisher = self.create_loan_publisher(loans.Record, report_topics.STATUS_RECORD_TOPIC)
        self._crash_publisher = self.create_loan_publisher(loans.Record, report_topics.CRASH_RECORD_TOPIC)
        options.bus.add_hook(self, report_topics.STATUS_HOOK, self._report_status)
        if launch_options.is_simulated and launch_options.autostart:
            options.bus.add_hook(self, "on_tick_end", self._prepare_automatically)

    # Commands

    def _send_command(self, command: MotorCommand | None) -> None:
        state = self.stage.robot_state
        self.repeater.send_command(command, state.mode_machine if state else 0)
        self._command_time = time.perf_counter()

    def send_idle_command(self) -> None:
        """Outside a tick, replace a target that is still being repeated. The state must be waiting or damping."""
        if self.stage.robot_state:
            self._send_command(DAMPING if self.stage.machine.has_motors else None)

    def check_conflicts(self) -> None:
        """Check for another program's messages on `lowcmd`. Call it after the tick's command has been sent."""
        if self._lowcmd_subscription:
            self._conflict_detector.update(time.monotonic(), self._lowcmd_subscription.take_messages())

    def start_repeater(self) -> threading.Thread:
        """Start the thread that repeats the last command between ticks. In lockstep it exits immediately."""

        def repeat_commands() -> None:
            while not (self._runtime.stop_event.is_set() or self._runtime.options.lockstep):
                time.sleep(self.repeater.repeat_command())

        return self._runtime.start_thread(repeat_commands)

    def send_shutdown_damping(self) -> None:
        """Repeat the damping of `send_idle_command`, if it sent any, for `FINAL_DAMPING_DURATION`."""
        deadline = time.monotonic() + FINAL_DAMPING_DURATION
        while self.repeater.serialized_command and time.monotonic() < deadline:
            time.sleep(self.repeater.repeat_command())

    def _is_state_simulated(self) -> bool:
        receiver = self.scheduler.receiver
        return receiver.last_valid.is_simulated or (receiver.accepts_missing_crc and receiver.is_crc_missing)

    def _prepare_automatically(self) -> None:
        """Start the ramp; only on a state that a real robot cannot have sent, whatever its topic."""
        if self.stage.machine.state is State.WAITING and self._is_state_simulated():
            self._call_queue.try_call("", self._motor_handover.start_ramp)

    # Reports

    def _record_observation_time(self, _observation: loans.Observation) -> None:
        self._observation_time = time.perf_counter()

    def _record_action_time(self, _action: loans.Action) -> None:
        self._action_time = time.perf_counter()

    def _get_latency(self) -> float:
        return self._command_time - self.scheduler.state_arrival_time

    def _get_stamp_ns(self) -> int:
        """Return the system time or, with `use_sim_time`, the `tick` field of the robot's state."""
        if self._runtime.options.use_sim_time:
            return int(self.scheduler.receiver.last_valid.tick) * 1_000_000
        return time.time_ns()

    def on_command_sent(self) -> None:
        """Report the robot's messages and the timing of this tick."""
        receiver = self.scheduler.receiver
        battery_percent = self.peer_monitor.battery_percent
        network_start_time = max(self._observation_time, self.scheduler.state_arrival_time)
        _publish_record(
            self._tick_publisher,
            stamp=self._get_stamp_ns(),
            lowstate=receiver.last_serialized,
            lowcmd=self.repeater.serialized_command,
            state_age=receiver.last_valid.state.age,
            battery=math.nan if battery_percent is None else battery_percent,
            latency=self._get_latency(),
            network_time=max(0.0, self._action_time - network_start_time),
            states=receiver.valid_count,
            bad_crc=receiver.bad_crc_count,
            state_gaps=receiver.gap_count,
            commands_sent=self.repeater.sent_count,
        )

    def _report_status(self) -> None:
        machine = self.stage.machine
        violations = self.stage.guards.violations
        receiver = self.scheduler.receiver
        warnings = [f"{violation.guard}: {violation.cause}" for violation in violations.values()]
        if not receiver.valid_count:
            warnings.append(f"state: {receiver.describe_missing_state()}")
        elif receiver.consecutive_bad_crc_count and "state" in violations:
            warnings.append(f"crc: {receiver.describe_missing_state()}")
        elif (
            self._expects_external_autostart
            and machine.state is State.WAITING
            and not self._is_state_simulated()
        ):
            warnings.append("autostart: these states have a CRC, as a real robot's do; run `sonic prepare`")
        _publish_record(
            self._status_publisher,
            stamp=self._get_stamp_ns(),
            state=machine.state.public_name,
            fault=machine.fault.guard if machine.fault else "",
            cause=machine.fault.cause if machine.fault else "",
            watchdog=self.peer_monitor.format_watchdog_hosts(),
            severities=sorted(violation.level for violation in violations.values()),
            warnings=warnings,
        )

    def report_crash(self, cause: str) -> None:
        """Have the reporter publish the fault `crash`. No other component runs, since any may be what raised."""
        _publish_record(self._crash_publisher, stamp=self._get_stamp_ns(), fault=CRASH_FAULT, cause=cause)
