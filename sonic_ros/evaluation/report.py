"""The report of an evaluation, as one self-contained HTML page."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.evaluation import tables
from sonic_ros.evaluation.comparison import MIN_RELATIVE_CHANGE, iter_changes
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.html_table import HtmlRow, escape_html, render_table
from sonic_ros.evaluation.results import Results
from sonic_ros.evaluation.task import Row, TaskResult
from sonic_ros.evaluation.trace import SETTLE_TIME
from sonic_ros.files import write_atomically
from sonic_ros.text import escape_text

MAX_PLOTTED_RUNS = 20  # failures first, then the largest errors
_STYLESHEET = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0; font-size: 1.5rem } h2 { margin: 2.5rem 0 0; font-size: 1.15rem }
.note { color: #556070 } .failure { color: #c2352b } .success { color: #17794a }
.tiles { display: flex; flex-wrap: wrap; gap: .75rem; margin: 1.25rem 0 }
.tiles div { flex: 1 1 9rem; padding: .6rem 1rem; background: #f1f4f8; border-radius: 6px }
.tiles b { display: block; font-size: 1.5rem }
.wide { overflow-x: auto } img { width: 100%; min-width: 48rem }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #dde2e9; text-align: right }
.text { text-align: left } td.text { max-width: 28rem; overflow: hidden; text-overflow: ellipsis }
.controls { display: flex; flex-wrap: wrap; gap: .5rem; align-items: center; margin: .75rem 0 }
.controls input { flex: 1 1 12rem; font: inherit; padding: .25rem .5rem }
th button { font: inherit; color: inherit; background: none; border: 0; padding: 0; cursor: pointer }
th[aria-sort=ascending] button::after { content: " \\25b2" }
th[aria-sort=descending] button::after { content: " \\25bc" }
"""
_METRIC_DEFINITIONS = (
    "Progress is the fraction of a clip before upstream's termination rule applies. Joint RMS is measured minus "
    "reference angle, over the played frames. MPJPE is the mean distance of 14 bodies from the reference's, each "
    "relative to its pelvis; world is that distance with the drift. Velocity error is the mean vx, vy (m/s) and wz "
    f"(rad/s) after the first {SETTLE_TIME:g} s, minus the command. Saturated is the fraction of ticks on which "
    "a commanded torque exceeds its motor's limit."
)
_CHANGE_DEFINITION = (
    "Differences are the model minus the baseline, for the same clip and seed. A run is better or worse if its "
    f"success changes, or else if one of its errors changes by more than {MIN_RELATIVE_CHANGE:.0%}."
)


def _render_summary(summary: Mapping[str, Any]) -> Iterator[str]:
    css_class = "success" if summary["success_count"] == summary["run_count"] else "failure"
    tiles = [f'<b class="{css_class}">{summary["success_count"]} of {summary["run_count"]}</b>runs succeeded']
    if summary["error_count"]:
        tiles.append(f'<b class="failure">{summary["error_count"]}</b>could not be run')
    if summary["joint_rms"] is not None:
        tiles.append(f"<b>{summary['joint_rms']:.3f} rad</b>mean joint RMS")
    for metric, label in (("mpjpe", "mean MPJPE"), ("mpjpe_world", "mean world MPJPE")):
        if summary[metric] is not None:
            tiles.append(f"<b>{summary[metric] * 1000:.0f} mm</b>{label}")
    if summary["torque_saturation"] is not None:
        tiles.append(f"<b>{summary['torque_saturation']:.1%}</b>of ticks saturated")
    yield '<div class="tiles">' + "".join(f"<div>{tile}</div>" for tile in tiles) + "</div>"
    tracking = summary["tracking"]
    if tracking["run_count"]:
        yield f"<p>{escape_html(tables.describe_tracking(tracking))}</p>"
        yield from render_table(tables.TRACKING_COLUMNS, map(HtmlRow, tables.format_tracking_cells(tracking)))
    provenance = f"SHA-256 {summary['model_hash'][:16]}; sonic_ros {summary['version']}"
    yield f'<p class="note">{escape_html("; ".join([provenance, *summary["backends"]]))}</p>'


def _render_comparison(results: Results, comparison: Mapping[str, Any]) -> Iterator[str]:
    yield f"<h2>{escape_html(tables.describe_comparison(comparison))}</h2>"
    yield f'<p class="note">{_CHANGE_DEFINITION}</p>'
    yield from render_table(
        tables.DIFFERENCE_COLUMNS, map(HtmlRow, tables.format_difference_cells(comparison))
    )
    if comparison["better_count"] or comparison["worse_count"]:
        changes = iter_changes(results.table.iter_row_pairs(comparison["baseline"], comparison["model"]))
        rows = (
            HtmlRow(tables.format_change_cells(change), "success" if change.is_better else "failure")
            for change in changes
        )
        yield "<h2>Better and worse</h2>"
        yield from render_table(tables.CHANGE_COLUMNS, rows, text_columns=(0, 1, 2))


def _render_runs(results: Results, anchors: Mapping[int, str]) -> Iterator[str]:
    def create_row(run_id: int, row: Row) -> HtmlRow:
        name, outcome, *metrics = tables.format_run_cells(row)
        cells = (name, outcome, *([row["model"]] if results.comparisons else []), *metrics)
        cause = row["failure"] or row["termination"] or ""
        return HtmlRow(cells, "failure" if cause else "success", cause, anchors.get(run_id, ""))

    text_labels = (*tables.RUN_COLUMNS[:2], *(["model"] if results.comparisons else []))
    rows = (create_row(run_id, row) for run_id, row in results.iter_rows())
    yield "<h2>Runs</h2>"
    yield from render_table(
        (*text_labels, *tables.RUN_COLUMNS[2:]), rows, text_columns=range(len(text_labels))
    )


def _render_page(
    results: Results,
    conditions: Conditions,
    worst_rows: Mapping[int, Row],
    traced_runs: Mapping[int, TaskResult],
) -> Iterator[str]:
    title = escape_html(", ".join(results.labels.values()))
    anchors = {run_id: f"run{index}" for index, run_id in enumerate(worst_rows)}
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>sonic eval: {title}</title><style>{_STYLESHEET}</style>"
    yield f'<h1>{title}</h1><p class="note">On the G1 in MuJoCo, with {escape_html(str(conditions))}.</p>'
    for model, summary in results.summaries.items():
        if results.comparisons:
            yield f"<h2>{escape_html(model)}</h2>"
        yield from _render_summary(summary)
    for comparison in results.comparisons:
        yield from _render_comparison(results, comparison)
    yield from _render_runs(results, anchors)
    yield f'<p class="note">{_METRIC_DEFINITIONS}'
    yield f"Below, worst first: {len(worst_rows)} of the {results.table.count_runs()} runs.</p>"
    for run_id, row in worst_rows.items():
        name = escape_html(f"{row['model']}: {row['name']}" if results.comparisons else row["name"])
        yield f'<h2 id="{anchors[run_id]}">{name}</h2>'
        for message in tables.list_diagnostics(row):
            yield f'<p class="failure">{escape_html(message)}</p>'
        run = traced_runs.get(run_id)
        if run and run.trace:
            from sonic_ros.evaluation.plots import render_plots  # matplotlib is slow to import

            yield f'<div class="wide"><img alt="Plots of {name}" src="{render_plots(run, run.trace)}"></div>'
    yield "</html>"


def write_report(
    path: Path,
    results: Results,
    conditions: Conditions,
    worst_rows: Mapping[int, Row],
    traced_runs: Mapping[int, TaskResult],
) -> None:
    """Write the summaries, the comparisons and a table of all runs. On failure any previous file is unchanged.

    Args:
        path: The HTML file.
        results: What to report.
        conditions: The world and the disturbances.
        worst_rows: The runs that get a section of their own, by `run_id`, worst first.
        traced_runs: The traces to plot in those sections, by `run_id`.

    Raises:
        InputError: The file cannot be written.
    """
    try:
        # `resolve`, so that a symbolic link's target is replaced.
        with (
            write_atomically(path.resolve()) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            file.writelines(
                f"{line}\n" for line in _render_page(results, conditions, worst_rows, traced_runs)
            )
    except OSError as error:
        raise InputError(
            f"{escape_text(str(path))}: the report cannot be written ({error.strerror}); any previous file is "
            "unchanged. Free some space, or name a file on another disk."
        ) from None
