"""The files of `sonic eval` and `sonic convert` on a full disk."""

import numpy as np
import pytest

from sonic_ros.cli.main import main
from sonic_ros.errors import InputError
from sonic_ros.viewer.video import FRAME_SIZE, encode_video
from support.disks import fill_disk, mount_small_disk
from support.recordings import FORMAT_2


@pytest.fixture
def small_disk(tmp_path):
    with mount_small_disk(tmp_path / "disk", 2**16) as disk:
        yield disk


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_report_on_a_full_disk_keeps_the_previous_file(small_disk, capsys):
    path = small_disk / "report.html"
    path.write_text("previous")
    fill_disk(small_disk)
    arguments = ["--model", "starter", "--motion", "wave", "--seconds", "0.1", "--jobs", "1"]
    assert main(["eval", *arguments, "--report", str(path)]) == 2
    assert "the report cannot be written (No space left on device)" in capsys.readouterr().err
    assert path.read_text() == "previous"
    assert list_file_names(small_disk) == ["filler", "report.html"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_video_on_a_full_disk_keeps_the_previous_file(small_disk, suffix):
    path = small_disk / f"video{suffix}"
    path.write_text("previous")
    frames = np.random.default_rng(0).integers(0, 256, (2, FRAME_SIZE[1], FRAME_SIZE[0], 3), np.uint8)
    with pytest.raises(InputError, match="No space left on device"):
        encode_video(path, frames)
    assert path.read_text() == "previous"
    assert list_file_names(small_disk) == [path.name]


def test_convert_on_a_full_disk_leaves_no_file(small_disk, capsys):
    assert main(["convert", str(FORMAT_2), str(small_disk / "logs")]) == 2
    assert "No space left on device" in capsys.readouterr().err
    assert not list_file_names(small_disk)
