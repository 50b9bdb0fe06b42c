"""The error for a file that holds no motion."""

from sonic_ros.errors import InputError


class NotAMotionError(InputError):
    """The file is in no known motion format. Among other clips in a directory, it is skipped."""
