"""The clips that an operator steps through. Opening a directory reads only its first file."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.motion.load import find_clips, iter_motion_files, read_clips
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reader_process import ReaderProcess
from sonic_ros.text import escape_text

# The files that are kept in memory besides the first, relative to the selected one, in order of loading.
_CACHED_FILE_OFFSETS = (0, 1, -1, 2)


@dataclass(eq=False)
class _ClipFile:
    """A file or clip directory. `clip_count` is 1 until it has been read: a pickle or a Parquet file can hold more."""

    path: Path
    name: str
    clips: Sequence[Motion] = ()
    clip_count: int = 1
    error: str = ""


class ClipLibrary:
    """A cyclic list of clips with one selected. Unless `lockstep`, no method but `open` waits for a file.

    Args:
        initial_clips: At least one clip. These stay in memory.
        paths: The files that follow them. A thread loads those around the selection, and frees the others.
        fps: Frame rate of files that store none.
        validate_clip: Raises `InputError` if a clip that was read from `paths` cannot be tracked.
        lockstep: Read a file when it is selected, so that the result does not depend on timing.
    """

    def __init__(
        self,
        initial_clips: Sequence[Motion],
        paths: Sequence[Path] = (),
        *,
        fps: float | None = None,
        validate_clip: Callable[[Motion], object] = lambda clip: None,
        lockstep: bool = False,
    ) -> None:
        self.initial_clips = list(initial_clips)
        stem_counts = Counter([clip.name for clip in initial_clips] + [path.stem for path in paths])
        self._files = [_ClipFile(Path(), "", self.initial_clips, len(initial_clips))]
        self._files += [
            _ClipFile(path, escape_text(path.name if stem_counts[path.stem] > 1 else path.stem))
            for path in paths
        ]
        self._fps = fps
        self._validate_clip = validate_clip
        self._lockstep = lockstep
        self._file_index = 0
        self._index_in_file = 0  # -1 after a step backwards into a file, whose clip count may be unknown
        self._load_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    @classmethod
    def open(
        cls,
        source: str | Path,
        fps: float | None,
        validate_clip: Callable[[Motion], object],
        *,
        lockstep: bool = False,
    ) -> "ClipLibrary":
        """List `source`, which is as for `load_clips`, and read and validate its first file.

        Raises:
            InputError: `source` cannot be listed, or its first file is invalid.
        """
        paths = find_clips(source)
        first_path, initial_clips = next(iter_motion_files(paths, fps))
        del paths[: paths.index(first_path) + 1]
        for clip in initial_clips:
            validate_clip(clip)
        return cls(initial_clips, paths, fps=fps, validate_clip=validate_clip, lockstep=lockstep)

    def start_loading(self) -> None:
        """Start the thread that loads the files around the selection, if one is required."""
        if len(self._files) > 1 and not self._lockstep and self._thread is None:
            self._thread = threading.Thread(target=self._run_loader, name="clip_library", daemon=True)
            self._load_event.set()
            self._thread.start()

    def close(self) -> None:
        """Stop the thread, after the file that it is reading."""
        self._is_closed = True
        self._load_event.set()
        if self._thread:
            self._thread.join()

    def list_sources(self) -> dict[str, Motion | Path]:
        """Return, by name, the initial clips and the paths of the other files. Of equal names the last remains."""
        sources: dict[str, Motion | Path] = {clip.name: clip for clip in self.initial_clips}
        return sources | {file.name: file.path for file in self._files[1:]}

    def __len__(self) -> int:
        return sum(file.clip_count for file in self._files)

    @property
    def selected_index(self) -> int:
        """The index of the selected clip among all."""
        preceding_count = sum(file.clip_count for file in self._files[: self._file_index])
        return preceding_count + self._index_in_file % self._files[self._file_index].clip_count

    @property
    def selected_clip(self) -> Motion | None:
        """The selected clip, or None if it is being loaded or is invalid."""
        clips = self._files[self._file_index].clips
        return clips[self._index_in_file % len(clips)] if clips else None

    @property
    def selected_name(self) -> str:
        """The name of the selected clip, or of its file until that has been read."""
        clip = self.selected_clip
        return self._files[self._file_index].name if clip is None else clip.name

    @property
    def selected_error(self) -> str:
        """Why the selected file cannot be used, with its path; otherwise ""."""
        return self._files[self._file_index].error

    def move_selection(self, offset: int) -> None:
        """Move the selection by `offset` clips, with wraparound."""
        step = 1 if offset > 0 else -1
        for _ in range(abs(offset)):
            clip_count = self._files[self._file_index].clip_count
            self._index_in_file = self._index_in_file % clip_count + step
            if not 0 <= self._index_in_file < clip_count:
                self._file_index = (self._file_index + step) % len(self._files)
                self._index_in_file = min(step, 0)
        if self._lockstep:
            self._evict_cached_files()
            file = self._files[self._file_index]
            if not (file.clips or file.error):
                self._load_file(file, read_clips)
        elif self._thread:
            self._load_event.set()

    def _get_files_to_cache(self) -> list[_ClipFile]:
        file_index = self._file_index
        return [self._files[(file_index + offset) % len(self._files)] for offset in _CACHED_FILE_OFFSETS]

    def _evict_cached_files(self) -> None:
        """Drop their errors too, so that a file that has been corrected is read again."""
        for file in [file for file in self._files[1:] if file.clips or file.error]:
            if file not in self._get_files_to_cache():
                file.clips = ()
                file.error = ""

    def _load_file(self, file: _ClipFile, read_file: Callable[[Path, float | None], list[Motion]]) -> None:
        try:
            clips = read_file(file.path, self._fps)
            for clip in clips:
                if clip.name == escape_text(file.path.stem):
                    clip.name = file.name
                self._validate_clip(clip)
        except InputError as error:
            file.error = escape_text(str(error))
        else:
            file.clip_count = len(clips)
            file.clips = clips

    def _run_loader(self) -> None:
        while not self._is_closed:
            self._load_event.wait()
            self._load_event.clear()
            with closing(ReaderProcess()) as reader:
                while not self._is_closed:
                    self._evict_cached_files()
                    missing_files = [
                        file for file in self._get_files_to_cache() if not (file.clips or file.error)
                    ]
                    if not missing_files:
                        break
                    self._load_file(missing_files[0], reader.read_first_file)
