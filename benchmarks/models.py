"""Measures the time to only read a model's weights."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np


@numba.njit(nogil=True)
def _read_words(words):
    """Read four streams at once, which is faster than one."""
    stream0 = words[0]
    stream1 = words[1]
    stream2 = words[2]
    stream3 = words[3]
    checksum = 0
    for index in range(words.shape[1]):
        checksum ^= stream0[index] ^ stream1[index] ^ stream2[index] ^ stream3[index]
    return checksum


class MemoryReader:
    """Reads `byte_count` bytes and computes nothing, on `thread_count` threads that each have a core."""

    def __init__(self, byte_count, thread_count):
        self._parts = np.ones((thread_count, 4, byte_count // (thread_count * 4 * 8)), np.int64)
        self._executors = [
            ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {core}))
            for core in sorted(os.sched_getaffinity(0))[:thread_count]
        ]
        self.read_memory()

    def read_memory(self):
        """Return the time that the slowest thread spent reading, in s. It excludes waking the threads."""
        futures = [
            executor.submit(_time_read, part)
            for executor, part in zip(self._executors, self._parts, strict=True)
        ]
        return max(future.result() for future in futures)


def _time_read(words):
    start_time = time.perf_counter()
    _read_words(words)
    return time.perf_counter() - start_time
