"""Prints the results of an evaluation as text."""

import heapq
from collections.abc import Sequence

from sonic_ros.evaluation import tables
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.results import Results
from sonic_ros.text import escape_text

MAX_PRINTED_RUN_COUNT = 200  # of one model; beyond that only the worst are printed
_WORST_RUN_COUNT = 20
_MAX_PRINTED_NAME_COUNT = 10


def _print_table(columns: tables.Cells, rows: Sequence[tables.Cells]) -> None:
    lines = [[escape_text(cell) for cell in row] for row in (columns, *rows)]
    column_widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, column_widths, strict=True)).rstrip())


def _print_model(results: Results, model: str, conditions: Conditions) -> None:
    summary = results.summaries[model]
    print(f"Model {results.labels[model]}\nWith {conditions}\n")
    all_rows = (row for _, row in results.table.iter_rows(model))
    if summary["run_count"] > MAX_PRINTED_RUN_COUNT:
        print(f"The {_WORST_RUN_COUNT} worst runs; --output, --report and --json have all.")
        rows = heapq.nlargest(_WORST_RUN_COUNT, all_rows, key=tables.compute_severity)
    else:
        rows = list(all_rows)
    _print_table(tables.RUN_COLUMNS, [tables.format_run_cells(row) for row in rows])
    for row in rows:
        for diagnostic in tables.list_diagnostics(row):
            print(escape_text(f"{row['name']}: {diagnostic}"))
    if summary["tracking"]["run_count"]:
        print(f"\n{tables.describe_tracking(summary['tracking'])}")
        _print_table(tables.TRACKING_COLUMNS, tables.format_tracking_cells(summary["tracking"]))
        print()
    if summary["error_count"]:
        print(f"{summary['error_count']} could not be run. With --output, --retry-errors repeats them.")
    print(
        f"{summary['success_count']} of {summary['run_count']} succeeded, "
        f"at {summary['realtime_factor']:.0f} times real time on each core."
    )


def print_results(results: Results, conditions: Conditions) -> None:
    """Print each model's runs and summary, and then the comparisons."""
    for index, model in enumerate(results.summaries):
        if index:
            print()
        _print_model(results, model, conditions)
    for comparison in results.comparisons:
        print(f"\n{escape_text(tables.describe_comparison(comparison))}")
        _print_table(tables.DIFFERENCE_COLUMNS, tables.format_difference_cells(comparison))
        for direction in ("better", "worse"):
            names = comparison[direction][:_MAX_PRINTED_NAME_COUNT]
            if names:
                ellipsis = ", ..." if comparison[f"{direction}_count"] > len(names) else ""
                print(escape_text(f"{direction.capitalize()}: {', '.join(names)}{ellipsis}"))
