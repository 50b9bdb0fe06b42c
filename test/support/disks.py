"""A small file system that a test can fill."""

import contextlib
import subprocess

import pytest


@contextlib.contextmanager
def mount_small_disk(directory, size_bytes):
    """Create `directory`, mount a tmpfs on it and yield it. Skips the test if mounting is not permitted."""
    directory.mkdir()
    result = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size_bytes}", "tmpfs", directory], check=False
    )
    if result.returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    """Use up the free space of the file system of `directory`."""
    with contextlib.suppress(OSError), (directory / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass
