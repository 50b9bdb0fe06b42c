"""Defects in a model's files that do not prevent it from loading."""

from collections.abc import Iterable
from typing import NamedTuple


class ModelIssue(NamedTuple):
    """A value that is ignored or implausible. Loading a model logs each issue as a warning.

    Attributes:
        message: Names the file, the key and the fix.
        is_error: The model probably does not run as it was trained, so `sonic check` fails.
    """

    message: str
    is_error: bool = False


def append_errors(message: str, issues: Iterable[ModelIssue]) -> str:
    """Return the `message` of a failed load, followed by the errors among `issues`, which may be its cause."""
    return "\n".join([message, *(issue.message for issue in issues if issue.is_error)])
