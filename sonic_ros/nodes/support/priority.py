"""Real-time scheduling and memory locking, where the user has permission for them."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

# SCHED_FIFO priorities; the higher runs first.
_BACKGROUND_PRIORITY = 9  # of every Python thread without one of the others
_DDS_PRIORITY = 10
_CALLER_PRIORITY = 11
_HIGHEST_PRIORITY = 12

_NICE_VALUE = -15
_LOW_PRIORITY_NICE_INCREMENT = 10
_MAX_CPU_FRACTION = 0.75  # of a core; Linux throttles all real-time threads of a core at 0.95
_CHECK_PERIOD = 0.25  # s
_THREAD_CPU_CLOCK = 6  # Linux's CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED
_DDS_THREAD_PREFIXES = ("dds.", "recv", "tev", "dq.")  # of Fast DDS and Cyclone DDS
_MCL_CURRENT = 1
_MCL_ONFAULT = 4


def _set_realtime_priority(thread_id: int | None, priority: int) -> None:
    with contextlib.suppress(PermissionError, ProcessLookupError):
        os.sched_setscheduler(
            thread_id or 0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority)
        )


def raise_priorities(priority_threads: Iterable[threading.Thread]) -> None:
    """Request SCHED_FIFO for the calling thread, and for DDS's threads, which hold locks that it needs.

    Args:
        priority_threads: Threads to schedule above the calling thread.
    """
    for thread in threading.enumerate():
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, _NICE_VALUE)
    _set_realtime_priority(threading.get_native_id(), _CALLER_PRIORITY)
    for task_directory in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task_directory / "comm").read_text().startswith(_DDS_THREAD_PREFIXES):
                _set_realtime_priority(int(task_directory.name), _DDS_PRIORITY)
    for thread in priority_threads:
        _set_realtime_priority(thread.native_id, _HIGHEST_PRIORITY)


def set_session_nice_value(nice_value: int) -> None:
    """Set the nice value of this process's autogroup, since Linux compares those of threads only within one."""
    if os.getsid(0) == os.getpid():  # a shared session holds the controller too
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(nice_value))


def lower_priorities() -> None:
    """Raise the nice value of every thread of this process. Threads that start later inherit it."""
    nice_value = os.nice(_LOW_PRIORITY_NICE_INCREMENT)  # on Linux, only that of the calling thread
    for task_directory in Path("/proc/self/task").iterdir():
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(task_directory.name), nice_value)
    set_session_nice_value(nice_value)


def _get_cpu_time(thread_id: int) -> float:
    """Return a thread's CPU seconds. Raises `OSError` if it has ended, where `pthread_getcpuclockid` crashes."""
    return time.clock_gettime((~thread_id << 3) | _THREAD_CPU_CLOCK)


def _is_batch_thread(thread_id: int) -> bool:
    """Return whether a thread has chosen SCHED_BATCH, as the planner does while it shares work with its pool."""
    return os.sched_getscheduler(thread_id) & ~os.SCHED_RESET_ON_FORK == os.SCHED_BATCH


def _schedule_background_threads(stop_event: threading.Event) -> None:
    _set_realtime_priority(threading.get_native_id(), _DDS_PRIORITY)
    cpu_times: dict[int, float] = {}
    while True:
        previous_cpu_times = cpu_times
        cpu_times = {}
        for thread_id in filter(None, (thread.native_id for thread in threading.enumerate())):
            with contextlib.suppress(OSError):
                priority = os.sched_getparam(thread_id).sched_priority
                if priority > _BACKGROUND_PRIORITY:
                    continue
                cpu_time = _get_cpu_time(thread_id)
                cpu_times[thread_id] = cpu_time
                is_busy = (
                    cpu_time - previous_cpu_times.get(thread_id, cpu_time) > _MAX_CPU_FRACTION * _CHECK_PERIOD
                )
                if is_busy and priority:
                    os.sched_setscheduler(
                        thread_id, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0)
                    )
                elif not (is_busy or priority or _is_batch_thread(thread_id)):
                    _set_realtime_priority(thread_id, _BACKGROUND_PRIORITY)
        if stop_event.wait(_CHECK_PERIOD):
            return


def prevent_priority_inversion(stop_event: threading.Event) -> None:
    """Keep every Python thread, present or future, at SCHED_FIFO below the caller, until `stop_event` is set.

    The GIL has no priority inheritance: a thread that is preempted while it holds the GIL blocks the control
    loop until it runs again. A thread that nearly saturates a core is scheduled normally while it does, or
    the kernel's real-time throttling would suspend the control loop too.

    Call it after `raise_priorities`. It does nothing if the caller has no real-time priority.
    """
    if os.sched_getparam(0).sched_priority > _BACKGROUND_PRIORITY:
        threading.Thread(
            target=_schedule_background_threads, args=[stop_event], name="priority", daemon=True
        ).start()


def lock_memory() -> None:
    """Keep used pages resident, so that no tick waits for the disk. Does nothing without permission."""
    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)
