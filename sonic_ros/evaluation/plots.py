"""The plots of one run in the report."""

import base64
import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sonic_ros.arrays import Floats
from sonic_ros.evaluation.task import TaskResult
from sonic_ros.evaluation.trace import Trace
from sonic_ros.robot.joints import CONTROL_RATE, NAMES, NUM_JOINTS

_MAX_POINTS_PER_LINE = 1500
_SMOOTHING_WINDOW_TICKS = CONTROL_RATE  # the pelvis sways with each stride
_ROBOT_COLOUR = "#1f62b8"
_REFERENCE_COLOUR = "#1f9d5c"
_LIMIT_COLOUR = "#c2352b"


def _plot_tracking(axes: Any, run: TaskResult, trace: Trace, rows: slice) -> None:
    """Plot the joint error of a clip, or the velocity of a velocity command, over time."""
    if run.command is None:
        errors = np.sqrt(np.mean((trace.qpos[:, 7:] - trace.reference_qpos[:, 7:]) ** 2, axis=1))
        axes.plot(trace.time[rows], errors[rows], color=_ROBOT_COLOUR)
        axes.set(title="Joint RMS, rad", xlabel="s", ylim=(0, None))
        return
    kernel = np.full(_SMOOTHING_WINDOW_TICKS, 1 / _SMOOTHING_WINDOW_TICKS)
    for name, measured, commanded in zip(run.command._fields, trace.velocity.T, run.command, strict=True):
        moving_average = np.convolve(measured, kernel)[: len(measured)]
        (line,) = axes.plot(trace.time[rows], moving_average[rows], label=name)
        axes.axhline(commanded, color=line.get_color(), linestyle="--", linewidth=1)
    axes.set(title="Mean velocity over 1 s; command dashed", xlabel="s", ylabel="m/s, rad/s")
    axes.legend(ncol=3)  # matplotlib 3.5 (Ubuntu 22.04) has no `ncols`


def _plot_pelvis(height_axes: Any, path_axes: Any, run: TaskResult, trace: Trace, rows: slice) -> None:
    series = [("robot", trace.qpos, _ROBOT_COLOUR)]
    if run.command is None:
        series.append(("reference", trace.reference_qpos, _REFERENCE_COLOUR))
    for label, qpos, colour in series:
        height_axes.plot(trace.time[rows], qpos[rows, 2], color=colour, label=label)
        path_axes.plot(qpos[rows, 0], qpos[rows, 1], color=colour, marker="o", markevery=[-1])
    height_axes.set(title="Pelvis height, m", xlabel="s", ylim=(0, max(1.0, height_axes.get_ylim()[1])))
    height_axes.legend(loc="lower left")
    path_axes.set(title="Path from above, to its end (dot)", xlabel="m")
    path_axes.set_aspect("equal", adjustable="datalim")


def _plot_joint_bars(axes: Any, values: Floats, title: str, limit: float = math.inf) -> None:
    colours = [_LIMIT_COLOUR if value > limit else _ROBOT_COLOUR for value in values]
    axes.bar(range(NUM_JOINTS), values, color=colours)
    axes.axhline(limit, color=_LIMIT_COLOUR, linewidth=0.8, linestyle="--")
    labels = [name.removesuffix("_joint") for name in NAMES]
    axes.set_xticks(range(NUM_JOINTS), labels, rotation=90, fontsize=8)
    axes.set(title=title, xlim=(-0.7, NUM_JOINTS - 0.3))


def render_plots(run: TaskResult, trace: Trace) -> str:
    """Return the plots of one run, as the data URL of an SVG image."""
    figure = Figure(figsize=(13, 6.2), layout="constrained")
    has_joint_errors = len(trace.joint_errors) > 0
    axes = figure.subplot_mosaic("aabbcc;dddeee" if has_joint_errors else "aabbcc;dddddd")
    rows = slice(None, None, len(trace.qpos) // _MAX_POINTS_PER_LINE + 1)
    _plot_tracking(axes["a"], run, trace, rows)
    _plot_pelvis(axes["b"], axes["c"], run, trace, rows)
    peak_effort_percent = 100 * trace.effort.max(axis=0)
    _plot_joint_bars(axes["d"], peak_effort_percent, "Peak commanded torque, % of the motor's limit", 100)
    if has_joint_errors:
        _plot_joint_bars(axes["e"], np.sqrt(np.mean(trace.joint_errors**2, axis=0)), "RMS of each joint, rad")
    svg_buffer = io.BytesIO()
    figure.savefig(svg_buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg_buffer.getvalue()).decode()}"
