import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from inference import networks
from inference.networks import list_cache_entries

from sonic_ros.errors import InputError
from sonic_ros.inference import cache
from sonic_ros.inference.backends import kernel


def read_files(directories):
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in paths}


def get_modification_times(directories):
    return {path: path.stat().st_mtime_ns for path in read_files(directories)}


def test_copied_model_reuses_cache_entries(model_paths):
    networks.open_policy(model_paths, backend="cpu")
    initial_times = get_modification_times(list_cache_entries())
    copied_paths = [shutil.copy(path, path.with_suffix(".copy")) for path in model_paths]
    networks.open_policy(copied_paths, backend="cpu")
    assert initial_times
    assert get_modification_times(list_cache_entries()) == initial_times


def test_changed_weights_invalidate_cache_entries(model_paths):
    networks.open_policy(model_paths, backend="cpu")
    for role, path in zip(networks.ROLES, model_paths, strict=True):
        networks.save_model(networks.build_small_model(role, seed=1), path)
    networks.assert_matches_reference(networks.open_policy(model_paths, backend="cpu"), model_paths)


@pytest.mark.parametrize("corruption", ["truncation", "bit_flip", "deletion"])
def test_corrupt_entries_are_rebuilt(model_paths, corruption):
    networks.open_policy(model_paths, backend="cpu")
    entry_types = ("pruned", "int16", "reference_outputs")
    directories = [directory for entry_type in entry_types for directory in list_cache_entries(entry_type)]
    original_files = read_files(directories)
    for directory in directories:
        largest_path = max(directory.iterdir(), key=lambda path: path.stat().st_size)
        content = original_files[largest_path]
        largest_path.unlink()
        if corruption == "truncation":
            largest_path.write_bytes(content[:-9])
        elif corruption == "bit_flip":
            largest_path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    networks.open_policy(model_paths, backend="cpu")
    assert len(directories) == 4
    assert read_files(directories) == original_files


def test_kernel_loads_from_cache_before_and_after_corruption():
    assert all(function.stats.cache_hits for function in kernel.load_kernel.__wrapped__())
    code_path = min(list_cache_entries("kernel")[0].rglob("*.nbc"))
    code_path.write_bytes(code_path.read_bytes()[:100])
    assert all(function.stats.cache_hits for function in kernel.load_kernel.__wrapped__())


def test_interrupted_build_leaves_no_entry():
    def build_partially(directory):
        (directory / "partial").write_text("content")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.get_or_build_entry("example", [1], build_partially)
    assert not list_cache_entries("example")


def test_concurrent_loads_build_once():
    build_directories = []
    second_build_started = threading.Event()

    def record_build(directory):
        build_directories.append(directory)
        if len(build_directories) > 1:
            second_build_started.set()
        else:
            second_build_started.wait(0.2)

    with ThreadPoolExecutor(2) as executor:
        entries = set(
            executor.map(lambda _: cache.get_or_build_entry("example", [1], record_build), range(2))
        )
    assert len(build_directories) == len(entries) == 1


def test_unwritable_cache_is_reported_with_hint(model_paths, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(model_paths[0]))
    with pytest.raises(InputError, match=r"cannot write to the cache.*XDG_CACHE_HOME"):
        networks.open_policy(model_paths, backend="cpu")
