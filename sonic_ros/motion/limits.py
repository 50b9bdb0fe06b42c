"""The limits on the size of motion files, which are checked before the data is processed."""

from sonic_ros.errors import InputError

MAX_CLIP_COUNT = 2000  # in one directory or file
MAX_CLIP_SECONDS = 2 * 3600
MAX_FILE_SECONDS = 6 * 3600  # of all clips in one file
MAX_FILE_BYTES = 1 << 30  # uncompressed
MIN_FPS = 1.0
MAX_FPS = 1000.0


def check_file_size(source: object, byte_count: int) -> None:
    """Raise an `InputError` that names `source` if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{source}: its size is {byte_count / MAX_FILE_BYTES:.1f} GiB, and the limit is 1 GiB. Split the clip."
        )


def check_fps(source: object, fps: float) -> None:
    """Raise an `InputError` that names `source` unless `fps` is between `MIN_FPS` and `MAX_FPS`."""
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(
            f"{source}: the frame rate is {fps:g}. Specify {MIN_FPS:g} to {MAX_FPS:g} frames per second."
        )


def check_duration(source: object, frame_count: int, fps: float) -> None:
    """Raise an `InputError` that names `source` if the clip is longer than `MAX_CLIP_SECONDS`."""
    if frame_count - 1 > MAX_CLIP_SECONDS * fps:
        raise InputError(
            f"{source}: {frame_count} frames at {fps:g} Hz last {frame_count / fps:.0f} s, and the limit is "
            f"{MAX_CLIP_SECONDS} s. Split the clip, or correct its frame rate."
        )


def check_clip_count(source: object, clip_count: int) -> None:
    """Raise an `InputError` that names `source` if `clip_count` exceeds `MAX_CLIP_COUNT`."""
    if clip_count > MAX_CLIP_COUNT:
        raise InputError(
            f"{source}: it contains at least {clip_count} clips, and the limit is {MAX_CLIP_COUNT}. "
            "Split it, or specify a part of it."
        )
