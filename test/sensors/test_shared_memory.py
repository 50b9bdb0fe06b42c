"""The removal of leaked Fast DDS segments."""

import fcntl
import os

from sonic_ros.launching.fast_dds import SHARED_MEMORY_BYTES
from sonic_ros.nodes.sensors.shared_memory import remove_stale_segments


def test_only_segments_of_exited_sensors_processes_are_removed(tmp_path):
    sizes = {
        "stale": SHARED_MEMORY_BYTES,
        "locked": SHARED_MEMORY_BYTES,
        "new": SHARED_MEMORY_BYTES,
        "foreign": 549408,
    }
    for name, size in sizes.items():
        with (tmp_path / f"fastrtps_{name}").open("wb") as segment_file:
            segment_file.truncate(size)
        (tmp_path / f"fastrtps_{name}_el").touch()
        if name != "new":
            os.utime(tmp_path / f"fastrtps_{name}_el", (0, 0))
    paths = set(tmp_path.iterdir())
    with (tmp_path / "fastrtps_locked_el").open("rb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        remove_stale_segments(tmp_path)
    assert {path.name for path in paths - set(tmp_path.iterdir())} == {"fastrtps_stale", "fastrtps_stale_el"}
