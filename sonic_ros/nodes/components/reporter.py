"""The `reporter` component: publishes `sonic/status` and `sonic/tick`, after each tick's command has been sent."""

import math
import time
from functools import lru_cache
from typing import Any

from sonic_ros.msg import Status, Tick
from sonic_ros.nodes.components import report_topics
from sonic_ros.nodes.composition.component import ComponentOptions
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.nodes.support.messages import fill_message
from sonic_ros.nodes.support.qos import LATCHED_QOS, QUEUED_QOS
from sonic_ros.pipeline.loans import Record
from sonic_ros.pipeline.stages.reporter import ReporterStage
from sonic_ros.recording.disk import DiskMonitor
from sonic_ros.safety.state_machine import State
from sonic_ros.text import escape_text

_MAX_TEXT_LENGTH = 500  # characters of each string, before escaping
_NOTICE_DURATION = 3.0  # s for which a rejection is shown
_TEXT_UPDATE_PERIOD = 0.5  # s between statuses that differ only in their text, such as a temperature

_escape_cached_text = lru_cache(maxsize=256)(escape_text)  # the same names recur on every tick


def _sanitize_text(text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH:  # a message's end often holds the fix, so the middle is dropped
        text = f"{text[: _MAX_TEXT_LENGTH // 2]}...{text[-_MAX_TEXT_LENGTH // 2 :]}"
    return _escape_cached_text(text)


def _sanitize_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Escape and truncate, in place, every string and every list of strings in a message's fields."""
    for name, value in fields.items():
        if isinstance(value, str):
            fields[name] = _sanitize_text(value)
        elif isinstance(value, list):
            fields[name] = [_sanitize_text(item) if isinstance(item, str) else item for item in value]
    return fields


class Reporter(StageComponent[ReporterStage]):
    """Merges the other components' records into the status and tick messages. It must be loaded after them."""

    is_builtin = True
    is_permanent = True
    stage_class = ReporterStage
    default_name = "reporter"

    def __init__(self, options: ComponentOptions) -> None:
        super().__init__(options)
        container = self.get_container_context()
        runtime = container.runtime
        self._call_queue = container.call_queue
        self._has_other_container = container.has_other_container
        self._disk_monitor = DiskMonitor(runtime.options.record)
        runtime.start_thread(lambda: self._disk_monitor.run_checks(runtime.stop_event))
        self._status_publisher = self.create_publisher(Status, "sonic/status", LATCHED_QOS)
        self._tick_publisher = self.create_publisher(Tick, "sonic/tick", QUEUED_QOS)
        self._tick_message = Tick()
        self._tick_fields: dict[str, Any] = {}
        self._status_fields: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._last_status = Status()
        self._last_summary: object = None
        self._last_texts: object = None
        self._last_status_time = -math.inf
        self._notice = ""
        self._notice_time = -math.inf
        self.create_loan_subscription(Record, report_topics.TICK_RECORD_TOPIC, self._store_tick_fields)
        self.create_loan_subscription(Record, report_topics.STATUS_RECORD_TOPIC, self._store_status_fields)
        self.create_loan_subscription(Record, report_topics.CRASH_RECORD_TOPIC, self._publish_crash)
        options.bus.add_hook(self, report_topics.STATUS_HOOK, self._publish_status)

    def _store_tick_fields(self, record: Record) -> None:
        self._tick_fields.update(record.fields)

    def _store_status_fields(self, record: Record) -> None:
        self._status_fields.update(record.fields)
        self._warnings += self._status_fields.pop("warnings")

    def _update_notice(self, now: float) -> None:
        if self._call_queue.notice:
            self._notice = self._call_queue.notice
            self._notice_time = now
            self._call_queue.notice = ""
        elif now - self._notice_time > _NOTICE_DURATION:
            self._notice = ""

    def _take_warnings(self) -> list[str]:
        warnings = self._warnings
        self._warnings = []
        # The values are copied first, since `set_warning` may be called in another thread.
        warnings += [f"component: {description}" for description in list(self._bus.warnings.values())]
        return warnings + self._disk_monitor.get_status_warnings()

    def _describe_backend(self) -> str:
        if self.resources.is_policy_engine_open:
            return self.resources.policy_engine.description
        return "on another host" if self._has_other_container else "custom components"

    def _publish_status(self) -> None:
        """Publish the status if it has changed. Changes of a warning's or notice's text alone are rate-limited."""
        now = time.monotonic()
        self._update_notice(now)
        state_fields = self._status_fields
        self._status_fields = {}
        stamp = state_fields.pop("stamp")
        severities = state_fields.pop("severities")
        warnings = self._take_warnings()
        summary = (state_fields, len(warnings), severities, bool(self._notice))
        texts = (warnings, self._notice)
        is_text_update_due = texts != self._last_texts and now - self._last_status_time > _TEXT_UPDATE_PERIOD
        if summary != self._last_summary or is_text_update_due:
            self._last_summary = summary
            self._last_texts = texts
            self._last_status_time = now
            fields = state_fields | {
                "model": self.resources.model_spec.label,
                "backend": self._describe_backend(),
                "warnings": warnings,
                "notice": self._notice,
            }
            self._send_status(Status(**_sanitize_fields(fields)), stamp)

    def _send_status(self, message: Any, stamp_ns: int) -> None:
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        self._status_publisher.publish(message)
        self._last_status = message

    def _publish_crash(self, record: Record) -> None:
        """Publish the last status with the record's fault, even if damping was latched for another reason."""
        message = self._last_status
        message.state = State.DAMPING.value
        message.playing = False
        message.fault = record.fields["fault"]
        message.cause = _sanitize_text(record.fields["cause"])
        self._send_status(message, record.fields["stamp"])

    def on_command_sent(self) -> None:
        """Publish the tick's record if it has a subscriber, and clear the input log."""
        input_log = self._call_queue.input_log
        if self._tick_publisher.get_subscription_count():
            fields = self.stage.build_tick_record() | self._tick_fields | {"inputs": list(input_log)}
            self._tick_publisher.publish(fill_message(self._tick_message, _sanitize_fields(fields)))
        input_log.clear()
