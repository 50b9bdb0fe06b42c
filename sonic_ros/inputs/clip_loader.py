"""Loads the clip that a command names, without stalling the control loop."""

from contextlib import closing

from sonic_ros.errors import InputError
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reader_process import ReaderProcess

_MAX_NAME_LENGTH = 4096


def load_clip_in_subprocess(clip: str, fps: float | None) -> Motion:
    """Return the first clip that `load_clips` would return. The calling thread waits without the GIL.

    Args:
        clip: A path, or the name of a bundled clip.
        fps: The frame rate, as for `load_clips`.

    Raises:
        InputError: The clip is invalid, or could not be read within 60 s.
    """
    if not 0 < len(clip) <= _MAX_NAME_LENGTH:
        raise InputError(
            f"clip has {len(clip)} characters; expected 1 to {_MAX_NAME_LENGTH}. "
            "Name a clip: a path on the controller's host, or a bundled clip."
        )
    with closing(ReaderProcess()) as reader:
        return reader.read_first_file(clip, fps)[0]
