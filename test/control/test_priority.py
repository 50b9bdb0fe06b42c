"""Scheduling of the threads that share the GIL with the control loop."""

import hashlib
import os
import subprocess
import sys
import threading
import time

import pytest

from sonic_ros.nodes.support.priority import prevent_priority_inversion

TIMEOUT = 90.0  # s


def wait_for_priority(thread, expected_priority):
    deadline = time.monotonic() + TIMEOUT
    while os.sched_getparam(thread.native_id).sched_priority != expected_priority:
        assert time.monotonic() < deadline, f"{thread.name} did not reach priority {expected_priority}"
        time.sleep(0.02)


def check_background_thread():
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(11))
    stop_event = threading.Event()
    busy_event = threading.Event()

    def run_worker():
        payload = bytes(1 << 22)
        while not stop_event.wait(0.0 if busy_event.is_set() else 0.01):
            if busy_event.is_set():
                hashlib.sha256(payload)  # releases the GIL, as a network does

    prevent_priority_inversion(stop_event)
    # Created afterwards, as an action goal's thread is.
    worker = threading.Thread(target=run_worker, daemon=True)
    worker.start()
    wait_for_priority(worker, 9)
    busy_event.set()
    wait_for_priority(worker, 0)
    busy_event.clear()
    wait_for_priority(worker, 9)
    assert os.sched_getparam(0).sched_priority == 11


def test_background_thread_has_real_time_priority_unless_it_saturates_a_core():
    # In a subprocess, since it changes the priority of every thread.
    process = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    if "PermissionError" in process.stderr:
        pytest.skip("this user may not use SCHED_FIFO")
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    check_background_thread()
