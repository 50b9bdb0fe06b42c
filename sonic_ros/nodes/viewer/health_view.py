"""Plots the control loop's latency, and lists the motors' temperatures, from `/diagnostics`."""

import math
from collections import deque
from typing import Any

import numpy as np
import viser
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from viser import uplot

from sonic_ros.nodes.viewer.subscriptions import SHARED_TOPIC_DEPTH, OnDemandSubscription, get_stamp_seconds
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.viewer.browser.status_panel import escape_html, format_panel

_SAMPLE_COUNT = 120
_MIN_PERIOD = 0.8  # s
_LATENCY_COLORS = {"p50": "#69db7c", "p99": "#fcc419", "max": "#ff8787"}
_TEMPERATURE_COLORS = {"casing": "#74c0fc", "winding": "#ffa94d"}
_LEVEL_CLASSES = {DiagnosticStatus.WARN: "warning", DiagnosticStatus.ERROR: "error"}


def _read_number(item: Any, key: str) -> float:
    try:
        return float({pair.key: pair.value for pair in item.values}[key])
    except (KeyError, ValueError):
        return math.nan


class _HistoryPlot:
    """The last `_SAMPLE_COUNT` values of some series, against their age in s."""

    def __init__(self, gui: viser.GuiApi, title: str, colors: dict[str, str]) -> None:
        self._rows: deque[list[float]] = deque(maxlen=_SAMPLE_COUNT)
        gui.add_html(format_panel(f"<b>{escape_html(title)}</b>"))
        self._plot = gui.add_uplot(
            data=tuple(np.zeros((1 + len(colors), 1))),
            series=(
                uplot.Series(label="s"),
                *(uplot.Series(label=name, stroke=color, width=1.5) for name, color in colors.items()),
            ),
            scales={"x": uplot.Scale(time=False)},
            height=130,
        )

    def add_sample(self, stamp: float, values: list[float]) -> None:
        if self._rows and stamp <= self._rows[-1][0]:
            self._rows.clear()
        if np.isfinite(values).all():
            self._rows.append([stamp, *values])
            stamps, *columns = np.array(self._rows).T.copy()
            self._plot.data = (stamps - stamp, *columns)


class HealthView:
    """Adds its plots at the current position of `gui`.

    Args:
        node: The node that owns the subscription.
        gui: The page's GUI.
        name_prefix: Of this robot's diagnostic items.
        guard_settings: The temperature limits.
    """

    def __init__(
        self, node: Node, gui: viser.GuiApi, name_prefix: str, guard_settings: GuardSettings
    ) -> None:
        self._name_prefix = name_prefix
        self._temperature_limits = (guard_settings.casing_limit, guard_settings.winding_limit)
        # The zero is the last byte of the name's length, so that another namespace's prefix does not match.
        item_name = f"\0{self._name_prefix}control loop".encode()
        self._reports = OnDemandSubscription(
            node,
            DiagnosticArray,
            "/diagnostics",
            min_period=_MIN_PERIOD,
            depth=SHARED_TOPIC_DEPTH,
            required_bytes=item_name,
        )
        self._summary_block = gui.add_html("")
        self._latency_plot = _HistoryPlot(gui, "Loop latency (ms)", _LATENCY_COLORS)
        self._temperature_plot = _HistoryPlot(gui, "Hottest motor (°C)", _TEMPERATURE_COLORS)
        self._motor_block = gui.add_html("")

    def set_enabled(self, is_enabled: bool) -> None:
        """Create or destroy the subscription."""
        self._reports.set_enabled(is_enabled)

    def _show_motors(self, stamp: float, motors: dict[str, Any]) -> None:
        temperatures = np.array(
            [[_read_number(item, f"{part} (°C)") for part in _TEMPERATURE_COLORS] for item in motors.values()]
        )
        self._temperature_plot.add_sample(stamp, temperatures.max(axis=0).tolist())
        fractions = (temperatures / self._temperature_limits).max(axis=1)
        rows = "".join(
            f'<span class="{_LEVEL_CLASSES.get(item.level, "")}">{escape_html(name)}</span>'
            f'<meter low="0.75" high="0.9" optimum="0" value="{fraction:.2f}"></meter>'
            f"<span>{casing:.0f} / {winding:.0f} °C</span>"
            for (name, item), (casing, winding), fraction in zip(
                motors.items(), temperatures, fractions, strict=True
            )
        )
        self._motor_block.content = format_panel(
            f'<b>Casing / winding</b><div class="sonic-motors">{rows}</div>'
        )

    def _show_report(self, report: Any) -> None:
        stamp = get_stamp_seconds(report.header.stamp)
        items = {item.name.removeprefix(self._name_prefix): item for item in report.status}
        rows = "".join(
            f"<dt>{name.capitalize()}</dt><dd>{escape_html(items[name].message)}</dd>"
            for name in ("control loop", "robot state", "battery")
            if name in items
        )
        self._summary_block.content = format_panel(f"<dl>{rows}</dl>")
        loop = items.get("control loop")
        if loop is None or loop.level == DiagnosticStatus.STALE:
            return
        self._latency_plot.add_sample(
            stamp, [_read_number(loop, f"latency {name} (ms)") for name in _LATENCY_COLORS]
        )
        motors = {
            name.removeprefix("motor ").removesuffix("_joint"): item
            for name, item in items.items()
            if name.startswith("motor ")
        }
        if motors:
            self._show_motors(stamp, motors)

    def update(self) -> None:
        """Show this robot's newest report."""
        for report in self._reports.take_messages():
            self._show_report(report)
