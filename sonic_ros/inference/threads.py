"""The number of threads that one network may use on the CPU, and the scheduling of ONNX Runtime's pool."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.inference.network import Network, RunFunction

THREAD_LIMIT_VARIABLE = "SONIC_CPU_THREADS"
MAX_GRAPH_THREAD_COUNT = 4
GRAPH_THRESHOLD_BYTES = 32 << 20  # the operators of a smaller graph are too short to share
_POOL_THREAD_NAME = "onnx_pool"

_libc = ctypes.CDLL(None)  # releases the GIL


def get_thread_limit() -> int:
    """Return the number of cores that the process may run on, or `SONIC_CPU_THREADS` if that is lower.

    Raises:
        InputError: The variable is not a positive integer.
    """
    core_count = len(os.sched_getaffinity(0))
    value = os.environ.get(THREAD_LIMIT_VARIABLE, "")
    if not value:
        return core_count
    if not (value.isdecimal() and int(value) > 0):
        raise InputError(
            f"{THREAD_LIMIT_VARIABLE} is {value!r:.60}; expected a positive integer. Correct or unset it."
        )
    return min(int(value), core_count)


def select_thread_count(network: Network) -> int:
    """Return the number of threads for an ONNX Runtime session."""
    # A policy must not wait for a descheduled thread of the pool. The planner may.
    if network.role != "graph" or network.file_size <= GRAPH_THRESHOLD_BYTES:
        return 1
    thread_count = get_thread_limit()
    # Every operator waits for all threads, so one that shares a core with the control loop slows the whole run.
    if not (network.is_exclusive or os.environ.get(THREAD_LIMIT_VARIABLE)):
        thread_count = max(thread_count - 1, 1)
    return min(thread_count, MAX_GRAPH_THREAD_COUNT)


def _list_pool_threads() -> set[int]:
    thread_ids = set()
    for task_directory in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task_directory / "comm").read_text().strip() == _POOL_THREAD_NAME:
                thread_ids.add(int(task_directory.name))
    return thread_ids


@contextlib.contextmanager
def collect_pool_threads() -> Iterator[set[int]]:
    """Yield a set that receives, on exit, the IDs of the native threads that the caller has created."""
    name_path = Path("/proc/thread-self/comm")  # a new thread inherits this name
    original_name = name_path.read_text().removesuffix("\n")
    previous_thread_ids = _list_pool_threads()
    thread_ids: set[int] = set()
    name_path.write_text(_POOL_THREAD_NAME)
    try:
        yield thread_ids
    finally:
        name_path.write_text(original_name)
    thread_ids.update(_list_pool_threads() - previous_thread_ids)


def run_with_pool(run_function: RunFunction, pool_thread_ids: set[int]) -> None:
    """Run a session with the caller and the pool scheduled alike: at the caller's nice value, not in real time.

    The caller spins while it waits for the pool. At a higher priority it would starve the thread that it waits
    for, and at a real-time one Linux would then suspend every real-time thread of that core for up to 50 ms.
    """
    nice_value = os.getpriority(os.PRIO_PROCESS, threading.get_native_id())
    for thread_id in pool_thread_ids:
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread_id, nice_value)
    policy = os.sched_getscheduler(0)
    parameters = os.sched_getparam(0)
    # Through ctypes, since the caller may be preempted here and must not hold the GIL then.
    _libc.sched_setscheduler(
        0, os.SCHED_BATCH | (policy & os.SCHED_RESET_ON_FORK), ctypes.byref(ctypes.c_int(0))
    )
    try:
        run_function()
    finally:
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, policy, parameters)
