"""The flight recorder: the last 30 s on every fault, and the whole run on request."""

import dataclasses
import io
import json
import math
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterEvent
from rclpy.node import Node
from rclpy.serialization import serialize_message

from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import GraphSettings
from sonic_ros.monitoring.health import describe_controller
from sonic_ros.msg import Status, Watchdog
from sonic_ros.nodes.monitor.channels import create_exact_encoder, declare_channels
from sonic_ros.nodes.monitor.fault_saver import FaultSaver
from sonic_ros.nodes.monitor.outputs.messages import Snapshot, build_diagnostic_status
from sonic_ros.nodes.monitor.parameter_tracker import ParameterTracker
from sonic_ros.nodes.monitor.sample_encoder import SampleEncoder
from sonic_ros.nodes.monitor.tick_inputs import TickInputs
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS, make_best_effort_qos
from sonic_ros.parameters.fields import iter_parameters
from sonic_ros.policy.model import MODEL_NAMES
from sonic_ros.recording.disk import get_recordings_directory
from sonic_ros.recording.layout import FAULT_KEY, SHUTDOWN_FAULT, get_channel_topic
from sonic_ros.recording.store import make_file_name
from sonic_ros.recording.window import Entry, LatchedUpdate, RobotSample, SlidingWindow, WindowSnapshot
from sonic_ros.recording.writer import LogWriter, RecordedMessage, StreamWriter
from sonic_ros.robot.joints import CONTROL_RATE
from sonic_ros.text import escape_text

_PRE_FAULT_DURATION = 30.0  # s that are saved before a fault
_POST_FAULT_DURATION = 0.5  # s that are saved after it
_TICK_TIMEOUT = 1.0  # s without a tick, after which no more are expected
_SHUTDOWN_ENCODING_TIMEOUT = 2.5  # s; with the wait for the exit status, well within SHUTDOWN_TIMEOUT


class _PendingFault(NamedTuple):
    label: str
    report_time: float  # s, monotonic
    tick_count: int  # received until then


def _invert_crc(lowcmd: bytes) -> bytes:
    """Return a serialized LowCmd that fails its CRC check, in case its channel is remapped to the robot."""
    return lowcmd[:-4] + bytes(byte ^ 0xFF for byte in lowcmd[-4:])


def _serialize_options(options: Options) -> str:
    """Return `options` as JSON, with absolute paths so that a replay works from any directory."""
    values = dataclasses.asdict(options)
    for name in ("model", "obs_config"):
        if values[name] and values[name] not in MODEL_NAMES:
            values[name] = str(Path(values[name]).expanduser().resolve())
    if options.components:
        values["components"] = str(Path(options.components).expanduser().resolve())
    return json.dumps(values)


class Recorder:
    """Collects each tick's messages, and decides when a fault recording is due."""

    def __init__(self, runtime: Runtime, node: Node, settings: GraphSettings) -> None:
        options = runtime.options
        self._runtime = runtime
        self._logger = node.get_logger()
        self._parameter_tracker = ParameterTracker(node, settings)
        self._encode_event = create_exact_encoder(ParameterEvent)
        self._tick_inputs = TickInputs(node, options)
        self._options_json = _serialize_options(options)
        parameter_values = {parameter.name: parameter.value for parameter in iter_parameters(settings)}
        self._window = SlidingWindow(
            round((_PRE_FAULT_DURATION + _POST_FAULT_DURATION) * CONTROL_RATE), parameter_values
        )
        self._saver = FaultSaver(runtime, self._logger)
        self._has_unsaved_ticks = False  # the robot has been driven since the last fault was saved
        self._pending_fault: _PendingFault | None = None
        self._has_reported_shutdown = False
        self._has_reported_crash = False
        self._tick_count = 0
        self._last_tick_time = -math.inf  # s, monotonic
        self._last_stamp = 0  # ns
        self._run_log: LogWriter | None = None  # the recording of the whole run
        self._run_log_encoder = SampleEncoder(options, self._logger)
        self._run_log_error = ""
        self._unwritten_events: list[RecordedMessage] = []  # logged at the stamp of the next tick
        if options.record == "true":
            self._open_run_log(get_recordings_directory() / make_file_name("run"), parameter_values)
        elif options.record:
            self._open_run_log(Path(options.record).expanduser(), parameter_values)
        node.create_subscription(Status, "sonic/status", self._handle_status, LATCHED_QOS)
        node.create_subscription(
            Watchdog, "sonic/watchdog", self._handle_watchdog_report, make_best_effort_qos()
        )

    @property
    def is_awaiting_exit_status(self) -> bool:
        """Whether the controller was driving the robot, and has reported neither a fault nor its shutdown."""
        return self._has_unsaved_ticks and not (self._pending_fault or self._has_reported_shutdown)

    def get_warnings(self) -> list[str]:
        """Return the conditions that could lose a recording."""
        return self._saver.get_warnings()

    def get_errors(self) -> list[str]:
        """Return the conditions that are losing a recording."""
        return list(filter(None, (self._run_log_error, self._saver.get_error())))

    def _make_metadata(self, parameter_values: dict[str, Any]) -> dict[str, str]:
        return {"options": self._options_json, "parameters": json.dumps(parameter_values)}

    def _open_run_log(self, path: Path, parameter_values: dict[str, Any]) -> None:
        try:
            self._run_log = LogWriter(path, self._make_metadata(parameter_values))
        except OSError as error:
            self._run_log_error = f"{escape_text(str(path))}: the run is not recorded ({error.strerror})"
            self._logger.error(f"{self._run_log_error}.")
            return
        declare_channels(self._run_log)
        self._logger.info(f"Recording to {escape_text(str(path))}")

    def _write_run_log(self, entries: Sequence[Entry], *, should_close: bool = False) -> None:
        if self._run_log is None:
            return
        try:
            self._run_log.write_messages(self._run_log_encoder.encode_entries(entries))
            if should_close:
                self._run_log.close()
                self._run_log = None
        except OSError as error:
            assert self._run_log
            display_name = escape_text(str(self._run_log.path))
            self._run_log.abort()
            self._run_log = None
            self._run_log_error = f"{display_name}: recording has stopped ({error.strerror})"
            self._logger.error(f"{self._run_log_error}. The data written so far is kept.")

    def add_tick(self, tick: Any, serialized_tick: bytes, snapshot: Snapshot | None) -> None:
        """Record a tick, preceded by its standard messages and by the newest message of each sensor topic.

        Args:
            tick: The deserialized `sonic_ros/msg/Tick`.
            serialized_tick: The same message as CDR.
            snapshot: Its odometry; None if its state is invalid or a repetition.
        """
        stamp = max(0, tick.stamp)  # MCAP times are unsigned
        payloads = self._tick_inputs.take_messages(stamp) | {
            "tick": serialized_tick,
            "lowstate": tick.lowstate.tobytes(),
            "lowcmd": _invert_crc(tick.lowcmd.tobytes()),
        }
        entries: list[Entry] = []
        if snapshot:
            entries.append(RobotSample(stamp, snapshot.stamp, tick.now, snapshot.estimate, payloads))
        entries += [
            RecordedMessage(get_channel_topic(name), stamp, data) for name, data in payloads.items() if data
        ]
        self._window.add_tick(entries)
        self._write_run_log([*(event._replace(stamp=stamp) for event in self._unwritten_events), *entries])
        self._unwritten_events = []
        self._tick_count += 1
        self._last_tick_time = time.monotonic()
        self._last_stamp = stamp
        self._has_unsaved_ticks |= tick.state not in ("waiting", "damping")
        self._register_fault(tick.fault)
        if (
            self._pending_fault
            and self._tick_count - self._pending_fault.tick_count >= _POST_FAULT_DURATION * CONTROL_RATE
        ):
            self._save_window(self._pending_fault.label)

    def poll_events(self) -> None:
        """Record parameter changes, and save a fault after which the ticks have stopped."""
        if self._pending_fault and time.monotonic() - self._pending_fault.report_time > _TICK_TIMEOUT:
            self._save_window(self._pending_fault.label)
        for name, value, event in self._parameter_tracker.take_changes():
            self._add_update("parameter_events", self._encode_event(event), (name, value))

    def _add_update(self, channel_name: str, data: bytes, parameter: tuple[str, Any] | None = None) -> None:
        """Record a message that stays valid. `parameter` is the name and the value that it reports, if any."""
        message = RecordedMessage(get_channel_topic(channel_name), self._last_stamp, data)
        name, value = parameter or (message.topic, None)
        self._unwritten_events.append(message)
        self._window.add_update(LatchedUpdate(name, value, message))

    def _handle_status(self, status: Any) -> None:
        item = build_diagnostic_status(describe_controller(status), self._runtime.options)
        self._add_update("status", serialize_message(status))
        self._add_update(
            "diagnostics", serialize_message(DiagnosticArray(header=status.header, status=[item]))
        )
        self._has_reported_shutdown = status.fault == SHUTDOWN_FAULT
        if status.fault == "crash" and self._tick_count and not self._has_reported_crash:
            self._has_reported_crash = True
            self._has_unsaved_ticks = True  # a crash is recorded even if the robot was not being driven
        self._register_fault(status.fault)

    def _handle_watchdog_report(self, report: Any) -> None:
        if report.tripped:
            self._register_fault("stall")

    def _register_fault(self, fault_name: str) -> None:
        if fault_name not in ("", SHUTDOWN_FAULT) and self.is_awaiting_exit_status:
            label = re.sub(r"\W", "_", fault_name, flags=re.ASCII)[:40]
            self._pending_fault = _PendingFault(label, time.monotonic(), self._tick_count)

    def _skip_late_samples(self, entries: list[Entry]) -> Iterator[Entry]:
        """Yield `entries`, but no more samples once building their messages could let a shutdown kill the process."""
        deadline = time.monotonic() + _SHUTDOWN_ENCODING_TIMEOUT
        for entry in entries:
            is_late = self._runtime.stop_event.is_set() and time.monotonic() >= deadline
            if not (is_late and isinstance(entry, RobotSample)):
                yield entry

    def _encode_snapshot(self, label: str, snapshot: WindowSnapshot) -> bytes:
        stream = io.BytesIO()
        writer = StreamWriter(stream, self._make_metadata(snapshot.parameters) | {FAULT_KEY: label})
        declare_channels(writer)
        encoder = SampleEncoder(self._runtime.options, self._logger)
        writer.write_messages(encoder.encode_entries(self._skip_late_samples(snapshot.entries)))
        writer.finish_recording()
        return stream.getvalue()

    def _save_window(self, label: str) -> None:
        self._pending_fault = None
        self._has_unsaved_ticks = False
        self._saver.submit_recording(
            label, partial(self._encode_snapshot, label, self._window.take_snapshot())
        )

    def close(self) -> None:
        """Save a fault recording if the run ended abnormally, and complete the files."""
        if self._pending_fault:
            self._save_window(self._pending_fault.label)
        elif self._has_unsaved_ticks and self._runtime.has_launcher_exited:
            self._save_window("launcher")
        elif self.is_awaiting_exit_status and time.monotonic() - self._last_tick_time > _TICK_TIMEOUT:
            self._save_window("controller_lost")
        self._write_run_log(self._unwritten_events, should_close=True)
        self._saver.close()
