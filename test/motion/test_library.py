"""Selecting among the clips of a directory, which are loaded on demand."""

import threading
import time

import pytest
from motion.clips import assert_clip_matches, create_walk_qpos, write_csv

from sonic_ros.errors import InputError
from sonic_ros.motion import library as library_module
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.limits import MAX_CLIP_COUNT
from sonic_ros.motion.load import read_clips
from sonic_ros.motion.reader_process import ReaderProcess
from support.rig import Rig, create_stub_controller

TIMEOUT = 60


@pytest.fixture
def clip_directory(tmp_path):
    """Clips 0 to 6, whose heading is their index. Clip 2 is corrupt."""
    for index in range(7):
        write_csv(tmp_path / f"{index}.csv", create_walk_qpos(index))
    (tmp_path / "2.csv").write_text("1,2,3")
    return tmp_path


def open_library(directory, *, lockstep, validate_clip=lambda clip: None):
    return ClipLibrary.open(directory, 50, validate_clip, lockstep=lockstep)


def wait_until_loaded(library):
    deadline = time.monotonic() + TIMEOUT
    while library.selected_clip is None and not library.selected_error:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def create_rig(library):
    return Rig(create_stub_controller(clips=library))


def test_open_reads_only_first_file(tmp_path):
    write_csv(tmp_path / "0.csv", create_walk_qpos())
    for index in range(1, MAX_CLIP_COUNT):
        (tmp_path / f"{index}.csv").touch()
    library = open_library(tmp_path, lockstep=False)
    assert (len(library), library.selected_name) == (MAX_CLIP_COUNT, "0")


def test_open_rejects_invalid_first_file(clip_directory):
    (clip_directory / "0.csv").write_text("1,2,3")
    with pytest.raises(InputError, match=r"0\.csv"):
        open_library(clip_directory, lockstep=False)


def test_lockstep_selection_is_immediate_and_wraps_around(clip_directory):
    library = open_library(clip_directory, lockstep=True)
    for offset, expected_index in [(1, 1), (2, 3), (-3, 0), (-1, 6), (2, 1)]:
        library.move_selection(offset)
        assert library.selected_index == expected_index
        assert_clip_matches(library.selected_clip, create_walk_qpos(expected_index))


def test_only_nearby_clips_stay_in_memory(clip_directory):
    library = open_library(clip_directory, lockstep=True)
    library.move_selection(3)
    clip = library.selected_clip
    for offset, is_cached in [(1, True), (2, False)]:
        library.move_selection(offset)
        library.move_selection(-offset)
        assert (library.selected_clip is clip) == is_cached


def test_clip_that_model_rejects_is_not_selectable(clip_directory):
    def validate_clip(clip):
        if clip.name == "1":
            raise InputError("1: the model cannot track it")

    library = open_library(clip_directory, lockstep=True, validate_clip=validate_clip)
    library.move_selection(1)
    assert library.selected_clip is None
    assert "cannot track" in library.selected_error


def test_corrupt_clip_is_reported_and_can_be_skipped(clip_directory):
    library = open_library(clip_directory, lockstep=False)
    rig = create_rig(library)
    rig.step("n")
    rig.step("n")
    wait_until_loaded(library)
    rig.step("t")
    assert "2.csv" in rig.input_router.notice
    assert any("2.csv" in warning for warning in rig.controller.get_warnings())
    assert rig.reference.motion.name == "stand"
    rig.step("n")
    wait_until_loaded(library)
    rig.step()
    assert_clip_matches(rig.reference.motion, create_walk_qpos(3))
    assert not rig.controller.get_warnings()
    library.close()


@pytest.mark.parametrize("is_halted", [False, True])
def test_ticks_continue_while_clip_loads_and_halt_cancels_it(clip_directory, monkeypatch, is_halted):
    read_event = threading.Event()

    class BlockedReader(ReaderProcess):
        def read_first_file(self, source, fps):
            assert read_event.wait(TIMEOUT)
            return read_clips(source, fps)

    monkeypatch.setattr(library_module, "ReaderProcess", BlockedReader)
    library = open_library(clip_directory, lockstep=False)
    rig = create_rig(library)
    rig.step("n")
    rig.step("t")
    rig.run(0.1)
    assert rig.reference.motion.name == "stand"
    assert rig.controller.commands.get_clip_selection() == ("1", 1, 7)
    if is_halted:
        rig.controller.halt()
    read_event.set()
    wait_until_loaded(library)
    rig.step()
    library.close()
    assert (rig.reference.motion.name, rig.reference.cursor) == ("stand" if is_halted else "1", 0)
    assert rig.reference.is_playing != is_halted
