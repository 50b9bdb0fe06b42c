"""The control loop, which the controller's container runs in the process's main thread."""

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.nodes.components.lowcmd_writer.node import CRASH_FAULT, LowCmdWriter
from sonic_ros.nodes.components.report_topics import STATUS_HOOK
from sonic_ros.nodes.composition.container import Container
from sonic_ros.nodes.composition.remote_link import ControllerLink
from sonic_ros.pipeline.composition import WRITER_NAME
from sonic_ros.pipeline.tick import run_tick
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.state_machine import GuardViolation, Severity, State

SHUTDOWN_FAULT = "shutdown"  # the process received a stop request
LAUNCHER_FAULT = "launcher"  # the launcher was killed


class ControlLoop:
    """Connects a container's components to its `lowcmd_writer`, and runs their ticks.

    Args:
        container: Holds every listed component, and is not connected yet.

    Attributes:
        writer: The container's `lowcmd_writer`.

    Raises:
        InputError: The components do not form a pipeline, and no other container can complete it.
    """

    def __init__(self, container: Container) -> None:
        writer = container.loaded_components[WRITER_NAME].component
        assert isinstance(writer, LowCmdWriter)
        self.writer = writer
        self._bus = container.bus
        self._runtime = container.context.runtime
        self._call_queue = container.context.call_queue
        stage = writer.stage
        container.sink = stage
        stage.describe_incomplete_path = container.describe_incomplete_path
        if container.context.has_other_container:
            lockstep = self._runtime.options.lockstep
            link = ControllerLink(container.node, container.bus, container.mirror, lockstep=lockstep)
            link.get_remaining_time = writer.scheduler.get_remaining_time
            stage.on_missing_action = lambda: link.wait_for_action(lambda: stage.needs_action)
            container.link = link
        container.connect()
        container.bus.check_connections()
        path_error = "" if container.link else container.describe_incomplete_path()
        if path_error:
            raise InputError(f"Not starting: {path_error}.")

    def prepare_component_change(self) -> None:
        """Make it safe for the loop to stall while a component is loaded or unloaded.

        The repeater then continues to send damping, if the controller owns the motors.

        Raises:
            CommandRejectedError: The controller is driving the robot, or is about to.
        """
        machine = self.writer.stage.machine
        if machine.state not in (State.WAITING, State.DAMPING) or machine.prepare_pending:
            state_name = "preparing" if machine.prepare_pending else machine.state.public_name
            raise CommandRejectedError(
                f"the controller is {state_name}; components can be loaded and unloaded only while it is waiting "
                "or damping"
            )
        self.writer.send_idle_command()  # damping may have been latched since the last tick
        self.writer.peer_monitor.publish_heartbeat()

    def run_tick(self, state: RobotState, now: float) -> None:
        """Run one tick on `state`, at `now` s on the scheduler's clock."""
        writer = self.writer
        state.battery = writer.peer_monitor.battery_percent
        run_tick(self._bus, writer.stage, state, now - writer.pause_recovery.paused_time)

    def _run_iteration(self) -> None:
        """Run the loop once: commands, the heartbeat, a tick if there is a state for one, and the status."""
        writer = self.writer
        scheduler = writer.scheduler
        pause_recovery = writer.pause_recovery
        if not pause_recovery.is_awaiting_state:
            scheduler.sleep_until_next_tick()
        pause_recovery.detect_pause()
        if pause_recovery.is_awaiting_state:
            scheduler.reset_deadline()
        writer.peer_monitor.poll()
        self._call_queue.run_pending_calls()
        self._bus.call_hooks("on_idle")
        writer.peer_monitor.publish_heartbeat()
        if (
            scheduler.wait_for_tick()
            and not pause_recovery.detect_pause()
            and pause_recovery.accept_state(scheduler.has_fresh_state)
        ):
            state = scheduler.receiver.get_latest_state(scheduler.now)
            if state:
                self.run_tick(state, scheduler.now)
            scheduler.acknowledge_tick(writer.repeater, writer.stage.machine.state is State.ACTIVE)
        writer.check_conflicts()
        self._bus.call_hooks(STATUS_HOOK)

    def _get_exit_violation(self) -> GuardViolation:
        runtime = self._runtime
        if runtime.error is not None:
            return GuardViolation(CRASH_FAULT, Severity.DAMP, f"the controller crashed: {runtime.error!r}")
        if runtime.has_launcher_exited:
            return GuardViolation(LAUNCHER_FAULT, Severity.DAMP, "the launcher was killed")
        return GuardViolation(SHUTDOWN_FAULT, Severity.DAMP, "the controller was shut down")

    def _report_exit(self) -> None:
        if self._runtime.error is None:
            violation = self._get_exit_violation()
            try:
                self.writer.stage.damp(violation.cause, violation.guard)  # tells the other components
                self._bus.call_hooks(STATUS_HOOK)
                return
            except Exception as error:
                self._runtime.request_stop(error)
        self.writer.report_crash(self._get_exit_violation().cause)

    def run(self) -> None:
        """Run until a stop is requested or an exception is raised, and then damp the robot."""
        writer = self.writer
        try:
            while not self._runtime.stop_event.is_set():
                self._run_iteration()
        except BaseException as error:  # a library's SystemExit is a crash too
            self._runtime.request_stop(error)
        # Damping is sent before any other component is called again.
        writer.repeater.abort()
        writer.stage.machine.latch_damping(self._get_exit_violation())
        try:
            writer.send_idle_command()
            self._report_exit()
        finally:
            writer.send_shutdown_damping()
            writer.peer_monitor.publish_heartbeat()
