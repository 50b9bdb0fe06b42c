"""Reads clips in a subprocess, because parsing would hold the GIL and stall the control loop."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.motion.load import find_clips, iter_motion_files
from sonic_ros.motion.motion import Motion

_READ_TIMEOUT = 60  # s, after which the file is assumed to be a device or an unresponsive mount
_MIN_NICENESS = 3


class ReaderProcess:
    """A subprocess that starts on the first request, and serves requests until `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def _start_process(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        inherited_niceness = os.getpriority(os.PRIO_PROCESS, process.pid)  # the control loop's
        os.setpriority(os.PRIO_PROCESS, process.pid, max(inherited_niceness, _MIN_NICENESS))
        return process

    def read_first_file(self, source: str | Path, fps: float | None) -> list[Motion]:
        """Return the clips of the first motion file in `source`. The arrays are received without the GIL.

        Args:
            source: A path, or the name of a bundled clip.
            fps: The frame rate, as for `load_clips`.

        Raises:
            InputError: The file is invalid, or could not be read within 60 s.
        """
        try:
            self._process = self._process or self._start_process()
            assert self._process.stdin and self._process.stdout
            pickle.dump((source, fps), self._process.stdin)
            self._process.stdin.flush()
            clips_or_error: list[Motion] | str = pickle.load(self._process.stdout)
        except (EOFError, OSError, MemoryError, pickle.UnpicklingError):
            self.close()
            clips_or_error = (
                f"{source}: reading it failed, or took over {_READ_TIMEOUT} s. "
                "Run `sonic check --motion` on it."
            )
        if isinstance(clips_or_error, str):
            raise InputError(clips_or_error)
        return clips_or_error

    def close(self) -> None:
        """End the subprocess. A later request starts another."""
        if self._process:
            with contextlib.suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None


def _read_contiguous_clips(source: str | Path, fps: float | None) -> list[Motion]:
    _, clips = next(iter_motion_files(find_clips(source), fps))
    for clip in clips:
        for name, value in vars(clip).items():
            if isinstance(value, np.ndarray):
                setattr(clip, name, np.ascontiguousarray(value))  # otherwise unpickling would copy it
    return clips


def _serve_requests() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches the whole process group
    result_pipe = sys.stdout.buffer
    sys.stdout = sys.stderr
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            source, fps = pickle.load(sys.stdin.buffer)
            signal.alarm(_READ_TIMEOUT)
            try:
                pickle.dump(_read_contiguous_clips(source, fps), result_pipe, protocol=5)
            except InputError as error:
                pickle.dump(str(error), result_pipe)
            result_pipe.flush()
            signal.alarm(0)


if __name__ == "__main__":
    _serve_requests()
