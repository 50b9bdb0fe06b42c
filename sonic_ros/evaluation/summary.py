"""The summary of one model's rows, computed in one pass and in constant memory."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from sonic_ros.evaluation.episode_result import EpisodeResult
from sonic_ros.evaluation.task import Row
from sonic_ros.evaluation.tracking_metrics import TrackingMetrics

TRACKING_ERRORS = ("mpjpe_world", "mpjpe", "mpjpe_pa", "body_velocity_error", "body_acceleration_error")
_AVERAGED_METRICS = (
    *TRACKING_ERRORS,
    "joint_rms",
    "velocity",
    "velocity_error",
    "torque_saturation",
    "progress",
)
_METRIC_NAMES = [field.name for metrics in (EpisodeResult, TrackingMetrics) for field in fields(metrics)]


class _Means:
    """Weighted means of some keys of rows. A value of None is omitted."""

    def __init__(self, names: Iterable[str]) -> None:
        self._sums: dict[str, Any] = dict.fromkeys(names, 0.0)
        self._weights = dict.fromkeys(self._sums, 0)

    def add_row(self, row: Row, weight: int = 1) -> None:
        for name in self._sums:
            value = row[name]
            if value is not None:
                self._sums[name] += weight * (np.array(value) if isinstance(value, list) else value)
                self._weights[name] += weight

    def to_dict(self) -> dict[str, Any]:
        return {
            name: np.divide(self._sums[name], weight).tolist() if weight else None
            for name, weight in self._weights.items()
        }


class _TrackingSummary:
    """Upstream's summary: rates are means over the clips, and errors are means over all their frames."""

    def __init__(self) -> None:
        self._run_count = 0
        self._rates = _Means(("tracking_success", "progress"))
        self._all_errors = _Means(TRACKING_ERRORS)
        self._success_errors = _Means(TRACKING_ERRORS)

    def add_row(self, row: Row) -> None:
        if row["tracking_success"] is not None:
            self._run_count += 1
            self._rates.add_row(row)
            self._all_errors.add_row(row, row["frame_count"])
            if row["tracking_success"]:
                self._success_errors.add_row(row, row["frame_count"])

    def to_dict(self) -> dict[str, Any]:
        rates = self._rates.to_dict()
        return {
            "run_count": self._run_count,
            "success_rate": rates["tracking_success"],
            "progress": rates["progress"],
            "all": self._all_errors.to_dict(),
            "successful": self._success_errors.to_dict(),
        }


def summarise_rows(rows: Iterable[Row]) -> dict[str, Any]:
    """Return a single run's metrics, or the means of several. A row with an error counts only as a failure."""
    means = _Means(_AVERAGED_METRICS)
    tracking = _TrackingSummary()
    first_row: Row = {}
    backends: dict[str, None] = {}  # an ordered set
    counts = {"run_count": 0, "success_count": 0, "error_count": 0}
    has_single_command = True
    has_fall = False
    sim_time = 0.0
    wall_time = 0.0
    for row in rows:
        first_row = first_row or row
        counts["run_count"] += 1
        counts["success_count"] += row["success"]
        counts["error_count"] += bool(row["error"])
        has_single_command &= row["command"] == first_row["command"]
        if not row["error"]:
            means.add_row(row)
            tracking.add_row(row)
            backends[row["backend"]] = None
            has_fall |= row["fell"]
            sim_time += row["seconds"]
            wall_time += row["seconds"] / row["realtime_factor"]
    summary = {name: first_row[name] for name in _METRIC_NAMES} if counts["run_count"] == 1 else {}
    summary |= means.to_dict()
    if not has_single_command:
        summary |= {"velocity": None, "velocity_error": None}
    return summary | {
        "fell": has_fall,
        "seconds": sim_time,
        "realtime_factor": sim_time / wall_time if wall_time else 0.0,
        "success_rate": counts["success_count"] / counts["run_count"],
        **counts,
        "tracking": tracking.to_dict(),
        "backends": list(backends),
    }
