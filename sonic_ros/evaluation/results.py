"""The results of a finished evaluation: its summaries, its comparisons, and their JSON form."""

import heapq
import json
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from sonic_ros.evaluation.comparison import compare_rows
from sonic_ros.evaluation.run_table import RunTable
from sonic_ros.evaluation.summary import summarise_rows
from sonic_ros.evaluation.tables import compute_severity
from sonic_ros.evaluation.task import Row


class Results:
    """Summarises a table in which every run has its row.

    Args:
        table: The runs.
        manifest: Has `version`, `conditions`, and in `models` each model's hash by its name.
        labels: Each model's display name, by its name.

    Attributes:
        summaries: By model name.
        comparisons: Of each model but the first with the first.
    """

    def __init__(self, table: RunTable, manifest: Mapping[str, Any], labels: Mapping[str, str]) -> None:
        self.table = table
        self.labels = labels
        self.summaries = {
            model: {
                "model": model,
                **summarise_rows(row for _, row in table.iter_rows(model)),
                "model_hash": manifest["models"][model],
                "version": manifest["version"],
                "conditions": manifest["conditions"],
            }
            for model in table.models
        }
        baseline, *other_models = table.models
        self.comparisons = [
            {"baseline": baseline, "model": model, **compare_rows(table.iter_row_pairs(baseline, model))}
            for model in other_models
        ]

    def iter_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield the `run_id` and the row of every run, model by model."""
        for model in self.table.models:
            yield from self.table.iter_rows(model)

    def find_worst_runs(self, max_count: int) -> dict[int, Row]:
        """Return the rows of the worst runs that have no error, by `run_id`, worst first."""
        rows = (item for item in self.iter_rows() if not item[1]["error"])
        return dict(heapq.nlargest(max_count, rows, key=lambda item: compute_severity(item[1])))

    def _write_summary(self, file: TextIO, model: str, *, include_runs: bool) -> None:
        text = json.dumps(self.summaries[model], default=str)
        if not include_runs:
            file.write(text)
            return
        file.write(text.removesuffix("}") + ', "runs": [')  # streamed, since the rows may not fit in memory
        for index, (_, row) in enumerate(self.table.iter_rows(model)):
            file.write((", " if index else "") + json.dumps(row))
        file.write("]}")

    def write_json(self, file: TextIO, *, include_runs: bool) -> None:
        """Write one line: a single model's summary, or an object with `models` and `comparisons`."""
        if self.comparisons:
            file.write('{"models": [')
        for index, model in enumerate(self.summaries):
            file.write(", " if index else "")
            self._write_summary(file, model, include_runs=include_runs)
        if self.comparisons:
            file.write(f'], "comparisons": {json.dumps(self.comparisons)}}}')
        file.write("\n")
