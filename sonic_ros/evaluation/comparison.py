"""Compares a model with a baseline that ran the same goals with the same seeds."""

import itertools
import math
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

from sonic_ros.evaluation.summary import TRACKING_ERRORS
from sonic_ros.evaluation.task import Row

CONFIDENCE_LEVEL = 0.95
MIN_RELATIVE_CHANGE = 0.1  # of an error, for a goal to count as better or worse
MAX_LISTED_NAME_COUNT = 100
_RATES = ("success", "tracking_success")
# The errors that decide whether a goal has changed, with the least change that counts, in their own units.
_MIN_ERROR_CHANGES = {"velocity_error": 0.01, "mpjpe": 0.001, "mpjpe_world": 0.01}
_COMPARED_METRICS = (*_RATES, "progress", *TRACKING_ERRORS, "joint_rms", "velocity_error")

RowPair = tuple[str, Row, Row]  # the goal's name, the baseline's row, and the other model's
_Values = dict[str, tuple[float, float]]  # by metric: the baseline's and the other model's


class GoalChange(NamedTuple):
    """A goal that became better or worse, with the metric that decides it, averaged over the seeds."""

    name: str
    is_better: bool
    metric: str
    baseline_value: float
    value: float


class _PairedSample:
    """The running means of pairs, and the variance of their difference by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self._baseline_sum = 0.0
        self._mean_difference = 0.0
        self._squared_deviation_sum = 0.0

    def add_pair(self, baseline_value: float, value: float) -> None:
        self.count += 1
        self._baseline_sum += baseline_value
        deviation = value - baseline_value - self._mean_difference
        self._mean_difference += deviation / self.count
        self._squared_deviation_sum += deviation * (value - baseline_value - self._mean_difference)

    def to_dict(self) -> dict[str, Any]:
        from scipy.special import stdtrit  # type: ignore[import-untyped]  # slow to import

        difference = self._mean_difference
        interval = None
        if self.count > 1:
            standard_error = math.sqrt(self._squared_deviation_sum / (self.count - 1) / self.count)
            margin = float(stdtrit(self.count - 1, (1 + CONFIDENCE_LEVEL) / 2)) * standard_error
            interval = [difference - margin, difference + margin]
        baseline_mean = self._baseline_sum / self.count
        return {
            "count": self.count,
            "baseline": baseline_mean,
            "mean": baseline_mean + difference,
            "difference": difference,
            "interval": interval,
        }


def _get_scalar(value: Any) -> float:
    return float(max(map(abs, value)) if isinstance(value, list) else value)


def _iter_goal_values(pairs: Iterable[RowPair]) -> Iterator[tuple[str, list[_Values]]]:
    """Yield each goal's name, and for each of its seeds the metrics that both models have."""
    for (name, _), goal_pairs in itertools.groupby(pairs, lambda pair: (pair[0], pair[1]["task"])):
        seed_values = [
            {
                metric: (_get_scalar(baseline_row[metric]), _get_scalar(row[metric]))
                for metric in _COMPARED_METRICS
                if baseline_row[metric] is not None and row[metric] is not None
            }
            for _, baseline_row, row in goal_pairs
        ]
        yield name, seed_values


def _average_seeds(seed_values: list[_Values]) -> _Values:
    if len(seed_values) == 1:
        return seed_values[0]
    means = {}
    for metric in _COMPARED_METRICS:
        pairs = [values[metric] for values in seed_values if metric in values]
        if pairs:
            means[metric] = (fmean(pair[0] for pair in pairs), fmean(pair[1] for pair in pairs))
    return means


def _classify_change(name: str, values: _Values) -> GoalChange | None:
    for metric in (*_RATES, *_MIN_ERROR_CHANGES):
        if metric in values:
            baseline_value, value = values[metric]
            is_rate = metric in _RATES
            threshold = (
                0 if is_rate else max(MIN_RELATIVE_CHANGE * baseline_value, _MIN_ERROR_CHANGES[metric])
            )
            if abs(value - baseline_value) > threshold:
                return GoalChange(name, (value > baseline_value) == is_rate, metric, baseline_value, value)
            if is_rate and value == 0:  # the errors of two failures cover different frames
                return None
    return None


def iter_changes(pairs: Iterable[RowPair]) -> Iterator[GoalChange]:
    """Yield the goals that became better or worse. The pairs of one goal must be consecutive."""
    for name, seed_values in _iter_goal_values(pairs):
        change = _classify_change(name, _average_seeds(seed_values))
        if change:
            yield change


def compare_rows(pairs: Iterable[RowPair]) -> dict[str, Any]:
    """Return each metric's mean paired difference with its Student's t interval, and the goals that changed.

    The samples are the goals, each averaged over its seeds, since those are not independent of each other. If
    there is only one goal, the samples are its seeds.
    """
    goal_samples = {metric: _PairedSample() for metric in _COMPARED_METRICS}
    seed_samples = {metric: _PairedSample() for metric in _COMPARED_METRICS}
    names: dict[str, list[str]] = {"better": [], "worse": []}
    counts = {"better_count": 0, "worse_count": 0}
    for goal_index, (name, seed_values) in enumerate(_iter_goal_values(pairs)):
        goal_values = _average_seeds(seed_values)
        for metric, pair in goal_values.items():
            goal_samples[metric].add_pair(*pair)
        if goal_index == 0:
            for values in seed_values:
                for metric, pair in values.items():
                    seed_samples[metric].add_pair(*pair)
        change = _classify_change(name, goal_values)
        if change:
            direction = "better" if change.is_better else "worse"
            counts[f"{direction}_count"] += 1
            if len(names[direction]) < MAX_LISTED_NAME_COUNT:
                names[direction].append(name)
    samples = goal_samples if goal_samples["success"].count > 1 else seed_samples
    differences = {metric: sample.to_dict() for metric, sample in samples.items() if sample.count}
    return {"differences": differences, **counts, **names}
