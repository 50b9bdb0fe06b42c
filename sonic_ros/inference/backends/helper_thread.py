"""The thread that shares a perceptron's rows with its caller. `kernel` describes their protocol."""

import contextlib
import ctypes
import os
import threading
import weakref

from sonic_ros.inference.backends import kernel
from sonic_ros.inference.backends.quantised import QuantisedPerceptron

THREAD_NAME = "kernel_helper"
_STOP_TIMEOUT = 1.0  # s

_Semaphore = ctypes.c_int64 * 8  # at least the size and the alignment of a `sem_t`
_libc = ctypes.PyDLL(None)  # keeps the GIL, since none of these calls blocks


def _serve_jobs(perceptron: QuantisedPerceptron, workspace: kernel.Workspace, _semaphore: object) -> None:
    """Run the helper. Its arguments keep the memory that it uses alive."""
    kernel.load_kernel().serve_jobs(perceptron, workspace)


def _stop_thread(thread: threading.Thread, workspace: kernel.Workspace, semaphore: object) -> None:
    workspace.signals[kernel.STOP_INDEX] = 1
    _libc.sem_post(semaphore)
    if thread is not threading.current_thread():
        thread.join(_STOP_TIMEOUT)


class HelperThread:
    """Starts the thread, which runs until this object is collected or the interpreter exits.

    It is a Python thread, so a controller schedules it like its other background threads: below the control loop.
    """

    def __init__(self, perceptron: QuantisedPerceptron, workspace: kernel.Workspace) -> None:
        self._semaphore = _Semaphore()
        _libc.sem_init(self._semaphore, 0, 0)
        workspace.signals[kernel.SEMAPHORE_INDEX] = ctypes.addressof(self._semaphore)
        self._cores = os.sched_getaffinity(0)
        self._caller_core = -1
        self._thread = threading.Thread(
            target=_serve_jobs, args=(perceptron, workspace, self._semaphore), name=THREAD_NAME, daemon=True
        )
        self._thread.start()
        weakref.finalize(self, _stop_thread, self._thread, workspace, self._semaphore)

    def avoid_caller_core(self) -> None:
        """Exclude the calling thread's core from the helper's. Linux would often wake it there."""
        core = _libc.sched_getcpu()
        if core != self._caller_core:
            self._caller_core = core
            if self._thread.is_alive():  # not in a forked process
                with contextlib.suppress(OSError):  # the process has lost its other cores
                    os.sched_setaffinity(self._thread.native_id or 0, self._cores - {core})
