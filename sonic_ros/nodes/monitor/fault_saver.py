"""The recorder's disk thread: saves fault recordings, and checks the disk between them."""

import queue
from collections import deque
from collections.abc import Callable
from typing import Any

from sonic_ros.nodes.support.process import Runtime
from sonic_ros.recording.disk import CHECK_PERIOD, DiskMonitor, get_recordings_directory
from sonic_ros.recording.store import FaultStore, make_file_name
from sonic_ros.text import escape_text

_MAX_UNSAVED_COUNT = 8  # recordings held in memory while no directory accepts them


class FaultSaver:
    """Does all disk access for fault recordings, so that a slow disk cannot make the monitor miss a tick."""

    def __init__(self, runtime: Runtime, logger: Any) -> None:
        self._logger = logger
        self._disk_monitor = DiskMonitor(runtime.options.record)
        self._store = FaultStore(get_recordings_directory())
        self._requests: queue.SimpleQueue[tuple[str, Callable[[], bytes]] | None] = queue.SimpleQueue()
        self._unsaved_recordings: deque[tuple[str, bytes]] = deque()
        self._save_error = ""
        self._thread = runtime.start_thread(self._process_requests)

    def get_warnings(self) -> list[str]:
        """Return the warnings of the latest disk check."""
        return self._disk_monitor.warnings

    def get_error(self) -> str:
        """Return the reason that a fault recording is still unsaved, or ""."""
        return self._save_error

    def submit_recording(self, label: str, encode_recording: Callable[[], bytes]) -> None:
        """Save the result of `encode_recording` under a name that ends in `label`. Does not block."""
        self._requests.put((make_file_name(label), encode_recording))

    def close(self) -> None:
        """Wait until each submitted recording is saved or has failed."""
        self._requests.put(None)
        self._thread.join()

    def _check_disk(self) -> None:
        previous_warnings = self._disk_monitor.warnings
        self._disk_monitor.check_directories()
        self._store.reserve_space()
        for warning in self._disk_monitor.warnings:
            if warning not in previous_warnings:
                self._logger.warning(f"Recordings are at risk: {warning}.")

    def _save_recordings(self) -> None:
        directory_name = escape_text(str(self._store.directory))
        while self._unsaved_recordings:
            try:
                path = self._store.save_recording(*self._unsaved_recordings[0])
            except OSError as error:
                message = (
                    f"the fault recording cannot be written to {directory_name} ({error.strerror}) or to a "
                    "temporary directory; it is kept in memory, so free some space before you stop sonic"
                )
                if message != self._save_error:
                    self._logger.error(f"Not saved: {message}.")
                self._save_error = message
                return
            self._unsaved_recordings.popleft()
            if path.parent == self._store.directory:
                self._logger.info(f"Saved the fault recording {escape_text(str(path))}")
            else:
                self._logger.warning(
                    f"{directory_name} cannot be written, so the fault recording is in a temporary directory. "
                    f"Move it before a reboot: {escape_text(str(path))}"
                )
        self._save_error = ""

    def _log_lost_recording(self, file_name: str) -> None:
        self._logger.error(f"The fault recording {file_name} is lost: no disk has free space.")

    def _process_requests(self) -> None:
        while True:
            self._check_disk()
            try:
                request = self._requests.get(timeout=CHECK_PERIOD)
            except queue.Empty:
                self._save_recordings()
                continue
            if request is None:
                break
            file_name, encode_recording = request
            if len(self._unsaved_recordings) == _MAX_UNSAVED_COUNT:
                discarded_name, _ = self._unsaved_recordings.pop()
                self._log_lost_recording(discarded_name)
            self._unsaved_recordings.append((file_name, encode_recording()))
            self._save_recordings()
        self._save_recordings()
        self._store.release_space()
        for file_name, _ in self._unsaved_recordings:
            self._log_lost_recording(file_name)
