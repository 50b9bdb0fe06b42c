"""Run models in closed loop without ROS or real-time pacing, and report their performance metrics.

Without --motion or --velocity, the tasks are the model's embedded motion, or else the bundled clips and three
velocities. The exit status is 1 if a model's success rate is below --min-success.
"""

import argparse
import functools
import logging
import sqlite3
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from sonic_ros.cli import eval_options, eval_setup
from sonic_ros.errors import InputError
from sonic_ros.evaluation.conditions import Conditions
from sonic_ros.evaluation.provenance import compute_clip_hash
from sonic_ros.evaluation.report import MAX_PLOTTED_RUNS, write_report
from sonic_ros.evaluation.results import Results
from sonic_ros.evaluation.results_file import ResultsFile
from sonic_ros.evaluation.run_table import RunTable
from sonic_ros.evaluation.session import Session
from sonic_ros.evaluation.task import Row
from sonic_ros.evaluation.terminal import print_results
from sonic_ros.files import write_atomically

SUMMARY_FILENAME = "summary.json"
REPORT_FILENAME = "report.html"
MAX_VIDEO_RUNS = 100  # their traces are held in memory
_CACHED_HASH_COUNT = 1024  # the rows of one clip file are close together

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sonic eval` to `parser`."""
    eval_options.add_arguments(parser)


def _remove_edited_clips(results_file: ResultsFile) -> None:
    """Remove the rows of each clip that has changed since its run, so that it runs again."""
    get_clip_hash = functools.lru_cache(_CACHED_HASH_COUNT)(compute_clip_hash)

    def is_edited(row: Row) -> bool:
        stored_hash = row.get("clip_hash")  # there is none if the worker died, or in an older version's row
        return bool(stored_hash) and get_clip_hash(Path(str(row.get("clip_path")))) not in ("", stored_hash)

    edited_count = sum(map(is_edited, results_file.read_rows()))
    if edited_count:
        logger.warning(
            "%s: %d rows are of clips that were edited since, and are removed.",
            results_file.path,
            edited_count,
        )
        results_file.remove_rows(is_edited)


def _open_results_file(
    args: argparse.Namespace, manifest: Mapping[str, Any], table: RunTable, stack: ExitStack
) -> ResultsFile:
    """Open `--output`, and add the rows of an earlier invocation to `table`."""
    results_file = stack.enter_context(closing(ResultsFile(args.output, manifest)))
    if args.retry_errors:
        results_file.remove_rows(lambda row: row["error"])
    _remove_edited_clips(results_file)
    for row in results_file.read_rows():
        table.add_row(row)
    finished_count = table.count_runs() - table.count_pending_runs()
    if finished_count:
        logger.warning(
            "%s: resuming after %d of %d runs.", results_file.path, finished_count, table.count_runs()
        )
    return results_file


def _run_session(session: Session) -> None:
    results_file = session.results_file
    try:
        session.run_pending()
    except KeyboardInterrupt:
        if results_file:
            logger.warning("%s has the finished runs. Repeat the command to resume.", results_file.path)
        raise
    unlisted_count = session.table.count_unlisted_rows()
    if results_file and unlisted_count:
        logger.warning(
            "%s: %d rows are of tasks that this command does not name. They are kept, and are not in the summary.",
            results_file.path,
            unlisted_count,
        )


def _write_files(
    args: argparse.Namespace, session: Session, results: Results, conditions: Conditions
) -> None:
    report_paths = [args.report] if args.report else []
    if args.output:
        with write_atomically(args.output / SUMMARY_FILENAME) as path, path.open("w") as file:
            results.write_json(file, include_runs=False)
        report_paths.append(args.output / REPORT_FILENAME)
    for path in report_paths:
        worst_rows = results.find_worst_runs(MAX_PLOTTED_RUNS)
        write_report(path, results, conditions, worst_rows, session.collect_traces(list(worst_rows)))
    if args.video:
        from sonic_ros.evaluation.video import write_video  # slow to import

        if session.table.count_runs() > MAX_VIDEO_RUNS:
            logger.warning("%s shows only the %d worst runs.", args.video, MAX_VIDEO_RUNS)
        rows = results.find_worst_runs(MAX_VIDEO_RUNS)
        runs = [
            replace(run, name=f"{rows[run_id]['model']}: {run.name}") if results.comparisons else run
            for run_id, run in session.collect_traces(sorted(rows)).items()
        ]
        write_video(args.video, runs, conditions.world)


def _evaluate_models(args: argparse.Namespace, stack: ExitStack) -> int:
    velocities = list(map(eval_options.parse_velocity, args.velocity))
    model_specs = eval_setup.load_models(args)
    sources = eval_setup.list_goals(args, model_specs.values(), velocities)
    evaluations = eval_setup.create_evaluations(args, model_specs)
    manifest = eval_setup.build_manifest(args, evaluations)
    seeds = range(args.seed, args.seed + args.repeats)
    table = RunTable(
        sources, list(model_specs), seeds, seconds=args.seconds, from_standing=args.start == "standing"
    )
    stack.callback(table.close)
    run_count = table.count_runs() // len(evaluations)
    session = Session(
        table=table,
        evaluations={
            name: replace(evaluation, run_count=run_count) for name, evaluation in evaluations.items()
        },
        results_file=_open_results_file(args, manifest, table, stack) if args.output else None,
        process_count=args.jobs,
        scheduler_address=args.scheduler,
        max_trace_count=MAX_VIDEO_RUNS if args.report or args.output or args.video else 0,
    )
    _run_session(session)

    labels = {name: name if len(model_specs) > 1 else spec.label for name, spec in model_specs.items()}
    results = Results(table, manifest, labels)
    summaries = results.summaries.values()
    if all(summary["error_count"] == summary["run_count"] for summary in summaries):
        _, first_row = next(results.iter_rows())
        suffix = f" None of the {table.count_runs()} runs could start." if table.count_runs() > 1 else ""
        raise InputError(first_row["error"] + suffix)
    conditions = next(iter(evaluations.values())).conditions
    if args.json:
        results.write_json(sys.stdout, include_runs=True)
    else:
        print_results(results, conditions)
    _write_files(args, session, results, conditions)
    return int(any(summary["success_rate"] < args.min_success for summary in summaries))


def run(args: argparse.Namespace) -> int:
    """Run all tasks and write the outputs. Return 1 if a success rate is too low, else 0."""
    eval_options.validate_options(args)
    if args.video:
        from sonic_ros.viewer.video import require_renderer  # slow to import

        require_renderer()
    try:
        with ExitStack() as stack:
            return _evaluate_models(args, stack)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"The temporary table of runs cannot be written ({error}). Free some space, or set TMPDIR to a "
            "directory on another disk."
        ) from None
