"""Standard output and error that cannot raise, so that printing never terminates a process that drives the robot."""

import io
import sys
from typing import Any, TextIO


class _DiscardingFile(io.FileIO):
    """A file that ignores write errors, such as a closed pipe, a terminal hangup or a full disk."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content) or len(content)
        except OSError:
            return len(content)


def _wrap_stream(stream: TextIO) -> TextIO:
    file = _DiscardingFile(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(file, encoding=stream.encoding, errors="backslashreplace", write_through=True)


def ignore_output_errors() -> None:
    """Make `sys.stdout` and `sys.stderr` unbuffered and infallible, unless a caller has redirected them."""
    if sys.__stdout__ is not None and sys.stdout is sys.__stdout__:
        sys.stdout = _wrap_stream(sys.__stdout__)
    if sys.__stderr__ is not None and sys.stderr is sys.__stderr__:
        sys.stderr = _wrap_stream(sys.__stderr__)
