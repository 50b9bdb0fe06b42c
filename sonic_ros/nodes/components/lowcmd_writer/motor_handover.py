"""The `sonic/prepare` service: checks the preconditions, releases Unitree's controller, and starts the ramp."""

import time
from typing import Any

from rclpy.node import Node

from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.components.lowcmd_writer.motion_switcher import (
    MotionSwitcherClient,
    ReleaseRejectedError,
)
from sonic_ros.nodes.components.lowcmd_writer.peer_monitor import OTHER_CONTROLLER_MESSAGE, PeerMonitor
from sonic_ros.nodes.composition.component import ContainerContext
from sonic_ros.nodes.support.services import fill_response
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.robot.hardware import describe_unsupported_variant
from sonic_ros.robot.serialization import EXTERNAL_SIMULATOR_HINT, StateReceiver
from sonic_ros.safety.conflict import ConflictDetector
from sonic_ros.safety.repeater import Repeater
from sonic_ros.safety.state_machine import State
from sonic_ros.srv import Prepare

_LOWCMD_IDLE_DURATION = 0.7  # s without another program's message, after which lowcmd counts as idle
_LOWCMD_IDLE_TIMEOUT = 3.0  # s for lowcmd to become idle after the release
_POLL_PERIOD = 0.02  # s


class PrepareCancelledError(CommandRejectedError):
    """A damp, a halt or a reset arrived while the prepare request was pending."""


class MotorHandover:
    """Transfers control of the motors from Unitree's controller to this one."""

    def __init__(
        self,
        node: Node,
        container: ContainerContext,
        stage: LowCmdWriterStage,
        repeater: Repeater,
        conflict_detector: ConflictDetector,
        peer_monitor: PeerMonitor,
        receiver: StateReceiver,
    ) -> None:
        options = container.runtime.options
        self._options = options
        self._settings = container.runtime.settings.robot
        self._call_queue = container.call_queue
        self._stage = stage
        self._repeater = repeater
        self._conflict_detector = conflict_detector
        self._peer_monitor = peer_monitor
        self._receiver = receiver
        self._switcher_client = (
            None if options.dry_run else MotionSwitcherClient(node, options, self._check_cancelled)
        )
        self._service = node.create_service(Prepare, "sonic/prepare", self._handle_prepare)

    def _check_variant(self, mode_machine: int) -> None:
        if mode_machine == 0 and self._options.external_simulator:
            return
        variant_error = describe_unsupported_variant(mode_machine, self._settings.accept_variant)
        if variant_error:
            hint = f"; {EXTERNAL_SIMULATOR_HINT}" if mode_machine == 0 else ""
            raise CommandRejectedError(variant_error + hint)

    def _check_preconditions(self) -> None:
        """In the control loop, raise `CommandRejectedError` unless the motors may be taken over."""
        options = self._options
        state = self._stage.robot_state
        machine = self._stage.machine
        is_state_stale = "state" in self._stage.guards.violations
        if machine.state is State.WAITING and is_state_stale and self._receiver.consecutive_bad_crc_count:
            raise CommandRejectedError(self._receiver.describe_missing_state())
        machine.require_state(State.WAITING)
        if state is None:
            raise CommandRejectedError(self._receiver.describe_missing_state())
        self._check_variant(state.mode_machine)
        if self._peer_monitor.has_other_controller:
            raise CommandRejectedError(OTHER_CONTROLLER_MESSAGE)
        if not (self._peer_monitor.format_watchdog_hosts() or options.lockstep or options.dry_run):
            raise CommandRejectedError(
                "no watchdog has connected to the robot yet; wait, or start one with `sonic watchdog`"
            )
        path_error = self._stage.describe_incomplete_path()
        if path_error:
            raise CommandRejectedError(path_error)

    def start_ramp(self) -> None:
        """In the control loop, start the ramp to the default pose.

        Raises:
            CommandRejectedError: A precondition for taking over the motors does not hold.
        """
        self._check_preconditions()
        self._stage.prepare()

    def _check_cancelled(self) -> None:
        if not self._stage.machine.prepare_pending:
            raise PrepareCancelledError("sonic/prepare was cancelled by a damp, a halt or a reset")

    # These four run in the control loop, so that no damp or reset comes between a check and its effect.

    def _open_request(self) -> None:
        self._check_preconditions()
        self._stage.machine.prepare_pending = True

    def _record_release_request(self) -> None:
        self._check_cancelled()
        self._stage.machine.release_requested = True

    def _complete_request(self) -> None:
        self._check_cancelled()
        self.start_ramp()
        self._close_request(should_damp=False)

    def _close_request(self, *, should_damp: bool) -> None:
        machine = self._stage.machine
        if should_damp and machine.release_requested:  # otherwise nothing would command the motors
            self._repeater.request_final_damping()
        machine.prepare_pending = False
        machine.release_requested = False

    def _wait_until_lowcmd_idle(self) -> None:
        conflict_detector = self._conflict_detector
        start_time = time.monotonic()
        while time.monotonic() - max(start_time, conflict_detector.last_message_time) < _LOWCMD_IDLE_DURATION:
            self._check_cancelled()
            if time.monotonic() - start_time > _LOWCMD_IDLE_TIMEOUT:
                raise CommandRejectedError(
                    "another program is sending on lowcmd although Unitree's controller has been released. "
                    "Keep the robot hoisted, stop that program, and call sonic/prepare again"
                )
            time.sleep(_POLL_PERIOD)

    def _reject_queued_requests(self, reason: str) -> None:
        """Reject the requests that were queued behind a cancelled one; they also predate the cancellation."""
        for _ in range(self._service.qos_profile.depth):
            request, header = self._service.handle.service_take_request(Prepare.Request) or (None, None)
            if request is None:
                return
            self._service.send_response(Prepare.Response(success=False, message=reason), header)

    def _execute_handover(self, is_supported: bool) -> str:
        if not is_supported:
            raise CommandRejectedError(
                "supported is false, and the gains alone cannot hold the robot up. Hoist or hold it, and confirm "
                "that with {supported: true}"
            )
        self._call_queue.call_and_wait("sonic/prepare", self._open_request)
        try:
            if self._switcher_client:
                self._switcher_client.release_motors(
                    self._settings.release_attempts,
                    lambda: self._call_queue.call_and_wait("", self._record_release_request),
                )
                self._wait_until_lowcmd_idle()
            self._call_queue.call_and_wait("", self._complete_request)
        except CommandRejectedError as error:
            # Damping would conflict with a controller that reports that it still drives the motors.
            should_damp = not isinstance(error, ReleaseRejectedError)
            self._call_queue.call_and_wait("", lambda: self._close_request(should_damp=should_damp))
            if isinstance(error, PrepareCancelledError):
                self._reject_queued_requests(str(error))
            raise
        return "ramping to the default pose; call sonic/start once the state is ready"

    def _handle_prepare(self, request: Any, response: Any) -> Any:
        return fill_response(response, lambda: self._execute_handover(request.supported))
