"""The `--output` directory's `results.jsonl`, and the manifest that says what may be appended to it."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError
from sonic_ros.evaluation.task import Row, Task, TaskResult
from sonic_ros.files import read_text, write_atomically
from sonic_ros.sim.config import FLAT_SCENE

RESULTS_FILENAME = "results.jsonl"
MANIFEST_FILENAME = "evaluation.json"
_LOCK_FILENAME = ".lock"
_SYNC_PERIOD = 1.0  # s
_ROW_KEYS = {"model", "task", *TaskResult.from_task(Task("", None)).to_dict()}
# An older version's manifest lacks these keys. Its first resume adds them.
_MANIFEST_DEFAULTS = {"conditions.scene": FLAT_SCENE, "conditions.self_collision": False}
_PLUGIN_HASHES_KEY = "plugin_hashes"
_HINT = "Specify another --output directory."


def _flatten_manifest(manifest: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in manifest.items():
        if isinstance(value, dict):
            yield from _flatten_manifest(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class ResultsFile:
    """An append-only file of rows, which one process at a time may open.

    Args:
        directory: Created if it does not exist.
        manifest: Everything that the rows depend on. It must be serializable as JSON.

    Raises:
        InputError: The directory is in use, or has the results of another manifest.
        OSError: It cannot be written.
    """

    def __init__(self, directory: Path, manifest: Mapping[str, Any]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / RESULTS_FILENAME
        self._lock_file = (directory / _LOCK_FILENAME).open("w")
        try:
            self._acquire_lock()
            manifest_text = json.dumps(manifest, indent=2, default=str) + "\n"
            if self.path.exists() and self.path.stat().st_size:
                self._compare_manifest(json.loads(manifest_text))
            with write_atomically(directory / MANIFEST_FILENAME) as temporary_path:
                temporary_path.write_text(manifest_text)
            self._file = self.path.open("ab")
        except BaseException:
            self._lock_file.close()
            raise
        self._sync_time = time.monotonic()

    def _acquire_lock(self) -> None:
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self.path}: another `sonic eval` is writing to it. {_HINT}") from None

    def _compare_manifest(self, manifest: Mapping[str, Any]) -> None:
        path = self.path.with_name(MANIFEST_FILENAME)
        text = read_text(path, f"the manifest of {RESULTS_FILENAME}", _HINT)
        try:
            stored_manifest = json.loads(text)
            stored_conditions = stored_manifest.get("conditions", {})
            stored_conditions.setdefault(
                _PLUGIN_HASHES_KEY, manifest.get("conditions", {}).get(_PLUGIN_HASHES_KEY, {})
            )
            stored_values = _MANIFEST_DEFAULTS | dict(_flatten_manifest(stored_manifest))
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{path}: it is not the manifest of an evaluation. {_HINT}") from None
        values = _MANIFEST_DEFAULTS | dict(_flatten_manifest(manifest))
        differences = [
            f"{key} is {json.dumps(values.get(key))}, and was {json.dumps(stored_values.get(key))}"
            for key in stored_values | values
            if values.get(key) != stored_values.get(key)
        ]
        if differences:
            raise InputError(
                f"{self.path}: it has the results of another model or of other conditions: "
                f"{'; '.join(differences)}. Repeat the original command to resume, or specify another --output."
            )

    def read_rows(self) -> Iterator[Row]:
        """Yield the stored rows, and remove a last line that was only partly written. Call before `append_row`.

        Raises:
            InputError: A complete line is not a row.
        """
        valid_size = 0
        with self.path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    self._file.truncate(valid_size)
                    return
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    row = None
                if not (isinstance(row, dict) and row.keys() >= _ROW_KEYS):
                    raise InputError(
                        f"{self.path}: line {line_number} is not the row of a run. Delete that line, and its "
                        "run is repeated."
                    )
                valid_size += len(line)
                yield row

    def remove_rows(self, should_remove: Callable[[Row], object]) -> None:
        """Rewrite the file without the rows for which `should_remove` is true."""
        with write_atomically(self.path) as temporary_path, temporary_path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in self.read_rows() if not should_remove(row))
            file.flush()
            os.fsync(file.fileno())
        self._file.close()
        self._file = self.path.open("ab")

    def append_row(self, row: Row) -> None:
        """Append `row`. It survives the death of this process as soon as the call returns."""
        self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()
        if time.monotonic() - self._sync_time > _SYNC_PERIOD:
            os.fsync(self._file.fileno())
            self._sync_time = time.monotonic()

    def close(self) -> None:
        """Write the file to the disk, and release the lock."""
        with self._lock_file, self._file:
            os.fsync(self._file.fileno())
