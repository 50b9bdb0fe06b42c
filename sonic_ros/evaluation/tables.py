"""The cells of the tables that the terminal and the report share."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sonic_ros.evaluation.comparison import CONFIDENCE_LEVEL, GoalChange
from sonic_ros.evaluation.episode_result import START_GUARD
from sonic_ros.evaluation.summary import TRACKING_ERRORS
from sonic_ros.evaluation.task import Row

Cells = tuple[str, ...]


class _MetricFormat(NamedTuple):
    label: str
    scale: float
    decimal_count: int


_METRIC_FORMATS = {
    "success": _MetricFormat("success %", 100, 1),
    "tracking_success": _MetricFormat("tracking success %", 100, 1),
    "progress": _MetricFormat("progress %", 100, 1),
    "joint_rms": _MetricFormat("joint RMS rad", 1, 3),
    "mpjpe": _MetricFormat("MPJPE mm", 1000, 1),
    "mpjpe_world": _MetricFormat("world MPJPE mm", 1000, 1),
    "mpjpe_pa": _MetricFormat("PA-MPJPE mm", 1000, 1),
    "body_velocity_error": _MetricFormat("velocity mm/frame", 1000, 2),
    "body_acceleration_error": _MetricFormat("acceleration mm/frame^2", 1000, 2),
    "velocity_error": _MetricFormat("largest velocity error", 1, 3),
}
RUN_COLUMNS = (
    "run",
    "outcome",
    "s",
    "progress",
    "joint RMS rad",
    "MPJPE mm",
    "world mm",
    "velocity error",
    "saturated",
)
TRACKING_COLUMNS = ("mean over", *(_METRIC_FORMATS[metric].label for metric in TRACKING_ERRORS))
DIFFERENCE_COLUMNS = (
    "metric",
    "baseline",
    "model",
    "difference",
    f"{CONFIDENCE_LEVEL:.0%} interval",
    "pairs",
)
CHANGE_COLUMNS = ("run", "change", "metric", "baseline", "model", "difference")


def _format_metric(metric: str, value: float | None, sign: str = "") -> str:
    _, scale, decimal_count = _METRIC_FORMATS[metric]
    decimal_count += bool(sign)  # a difference is smaller than its operands
    return "-" if value is None else f"{round(value * scale, decimal_count) + 0.0:{sign}.{decimal_count}f}"


def format_run_cells(row: Row) -> Cells:
    """Return a run's cells under `RUN_COLUMNS`."""
    if row["error"]:
        return (row["name"], "error", *("-" for _ in RUN_COLUMNS[2:]))
    outcome = "terminated" if row["termination"] else "ok"
    return (
        row["name"],
        "fell" if row["fell"] else "failed" if row["failure"] else outcome,
        f"{row['seconds']:.2f}",
        "-" if row["progress"] is None else f"{math.floor(round(row['progress'] * 100, 6))}%",
        _format_metric("joint_rms", row["joint_rms"]),
        *("-" if row[metric] is None else f"{row[metric] * 1000:.0f}" for metric in ("mpjpe", "mpjpe_world")),
        " ".join(f"{round(error, 2) + 0.0:+.2f}" for error in row["velocity_error"] or ()) or "-",
        f"{row['torque_saturation']:.1%}",
    )


def list_diagnostics(row: Row) -> list[str]:
    """Return the run's failure reason, if any, followed by its termination and the guards' other messages."""
    messages = [row["termination"], *row["guards"].values()]
    other_messages = [message for message in messages if message and message not in row["failure"]]
    if row["halted"] and row["halted"] == row["guards"].get(START_GUARD) and row["command"] is None:
        other_messages.append("for a clip that does not begin standing, use --start clip")
    return [row["failure"], *other_messages] if row["failure"] else other_messages


def compute_severity(row: Row) -> tuple[bool, bool, float]:
    """Return a sort key: whether the run failed, whether it terminated, and its largest error."""
    errors = [row["joint_rms"] or 0, *map(abs, row["velocity_error"] or ())]
    return not row["success"], bool(row["termination"]), max(errors)


def describe_tracking(tracking: Mapping[str, Any]) -> str:
    """Return a sentence with the rates of a summary's `tracking`, which must have a run."""
    return (
        f"By upstream's termination rule, {tracking['success_rate']:.1%} of {tracking['run_count']} clip runs "
        f"succeeded, with a mean progress of {tracking['progress']:.1%}."
    )


def format_tracking_cells(tracking: Mapping[str, Any]) -> list[Cells]:
    """Return the rows of a summary's `tracking` under `TRACKING_COLUMNS`."""
    return [
        (f"{group} runs", *(_format_metric(metric, tracking[group][metric]) for metric in TRACKING_ERRORS))
        for group in ("all", "successful")
    ]


def describe_comparison(comparison: Mapping[str, Any]) -> str:
    """Return a sentence with the models of a comparison, and the number of goals that changed."""
    return (
        f"{comparison['model']} against the baseline {comparison['baseline']}: "
        f"{comparison['better_count']} better, {comparison['worse_count']} worse."
    )


def format_difference_cells(comparison: Mapping[str, Any]) -> list[Cells]:
    """Return the rows of a comparison under `DIFFERENCE_COLUMNS`."""
    return [
        (
            _METRIC_FORMATS[metric].label,
            _format_metric(metric, values["baseline"]),
            _format_metric(metric, values["mean"]),
            _format_metric(metric, values["difference"], "+"),
            " to ".join(_format_metric(metric, bound, "+") for bound in values["interval"] or [None]),
            str(values["count"]),
        )
        for metric, values in comparison["differences"].items()
    ]


def format_change_cells(change: GoalChange) -> Cells:
    """Return a changed goal's cells under `CHANGE_COLUMNS`."""
    return (
        change.name,
        "better" if change.is_better else "worse",
        _METRIC_FORMATS[change.metric].label,
        _format_metric(change.metric, change.baseline_value),
        _format_metric(change.metric, change.value),
        _format_metric(change.metric, change.value - change.baseline_value, "+"),
    )
