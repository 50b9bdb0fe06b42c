"""Checks that a fault recording could be written, before one is needed."""

import shutil
import tempfile
import threading
from pathlib import Path

from sonic_ros.files import get_data_directory
from sonic_ros.text import escape_text

WARNING_PREFIX = "recording: "  # of the entry in sonic/status
CHECK_PERIOD = 2.0  # s
MIN_FREE_BYTES = 256 * 2**20


def get_recordings_directory() -> Path:
    """Return the directory of fault recordings, and of whole-run recordings without a path."""
    return get_data_directory() / "recordings"


def get_output_directories(record: str) -> list[Path]:
    """Return each directory to which a run records.

    Args:
        record: The `record` launch argument: "", "true" or a file path.
    """
    directories = [get_recordings_directory()]
    if record not in ("", "true"):
        directories.append(Path(record).expanduser().absolute().parent)
    return list(dict.fromkeys(directories))


def check_directory(directory: Path) -> str:
    """Create `directory`, and return a warning if it is unwritable or nearly full, or else ""."""
    display_name = escape_text(str(directory))
    setting_name = "XDG_DATA_HOME" if directory == get_recordings_directory() else "record"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe_file:
            probe_file.write(b"\0")
        free_bytes = shutil.disk_usage(directory).free
    except OSError as error:
        return (
            f"{display_name} cannot be written ({error.strerror}); "
            f"correct that, or point {setting_name} to another disk"
        )
    if free_bytes < MIN_FREE_BYTES:
        return (
            f"the disk of {display_name} is nearly full (less than {MIN_FREE_BYTES // 2**20} MiB free); "
            f"free some space, or point {setting_name} to another disk"
        )
    return ""


class DiskMonitor:
    """Repeats `check_directory` in a thread, so that reading the result never blocks.

    Attributes:
        warnings: The result of the latest check.
    """

    def __init__(self, record: str) -> None:
        """Monitor the directories that the `record` launch argument selects."""
        self._directories = get_output_directories(record)
        self.warnings: list[str] = []

    def check_directories(self) -> None:
        """Update `warnings`. Blocks on file system calls."""
        self.warnings = list(filter(None, map(check_directory, self._directories)))

    def get_status_warnings(self) -> list[str]:
        """Return the entries for `sonic/status`."""
        return [WARNING_PREFIX + warning for warning in self.warnings]

    def run_checks(self, stop_event: threading.Event) -> None:
        """Check now and then every `CHECK_PERIOD`, until `stop_event` is set."""
        self.check_directories()
        while not stop_event.wait(CHECK_PERIOD):
            self.check_directories()
