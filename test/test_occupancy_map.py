"""`sonic make-map`, and the bundled map of `room`."""

import math

import numpy as np
import pytest

from sonic_ros.cli.main import main
from support.maps import ROOM_MAP_PATH, read_map

SCENE_TEMPLATE = '<mujoco><worldbody><geom type="plane" size="0 0 1"/>{}</worldbody></mujoco>'


def make_map(directory, geoms, *arguments):
    (directory / "scene.xml").write_text(SCENE_TEMPLATE.format(geoms))
    return main(["make-map", str(directory / "scene.xml"), str(directory / "map.yaml"), *arguments])


def test_bundled_map_matches_room(tmp_path):
    assert main(["make-map", "room", str(tmp_path / "room.yaml")]) == 0
    hint = "remove config/maps/room.*, and run `sonic make-map room config/maps/room.yaml`"
    assert (tmp_path / "room.yaml").read_text() == ROOM_MAP_PATH.read_text(), hint
    room_map = read_map(ROOM_MAP_PATH)
    np.testing.assert_array_equal(read_map(tmp_path / "room.yaml").values, room_map.values, hint)
    assert room_map.get_value(3.5, 1.2) == 0  # the doorway, under its lintel
    assert room_map.get_value(3.5, -1.2) == 100  # the partition
    assert room_map.get_value(6.1, -0.45) == 100  # the table's overhanging top
    assert room_map.get_value(-1.8, 0) == -1  # outside


def test_map_is_in_start_frame_and_has_only_colliding_geoms_at_scan_height(tmp_path):
    geoms = """
        <geom type="box" pos="1 3 0.5" size="0.5 0.1 0.5"/>
        <geom type="box" pos="2 1 0.02" size="0.2 0.2 0.02"/>
        <geom type="box" pos="3 1 1.8" size="0.2 0.2 0.1"/>
        <geom type="box" pos="2 2 0.5" size="0.2 0.2 0.5" contype="0" conaffinity="0"/>"""
    assert make_map(tmp_path, geoms, f"--start-pose=1,1,{math.pi / 2}", "--resolution", "0.1") == 0
    grid = read_map(tmp_path / "map.yaml")
    assert np.count_nonzero(grid.values) == 20
    for x in (1.95, 2.05):
        assert [grid.get_value(x, y) for y in (-0.55, -0.45, 0.45, 0.55)] == [0, 100, 100, 0]


def test_map_has_objects_at_first_keyframe(tmp_path):
    body = '<body pos="1 0 0.2"><freejoint/><geom type="box" size="0.2 0.2 0.2"/></body>'
    keyframe = '<keyframe><key qpos="2 0 0.2 1 0 0 0"/></keyframe>'
    assert make_map(tmp_path, f"{body}</worldbody>{keyframe}<worldbody>") == 0
    grid = read_map(tmp_path / "map.yaml")
    assert (grid.get_value(1, 0), grid.get_value(2, 0)) == (0, 100)


@pytest.mark.parametrize(
    ("geoms", "arguments", "expected_text"),
    [
        ("", ["--resolution", "0"], "--resolution is 0"),
        ('<geom name="post" pos="0 0.3 1" size="0.2"/>', [], "intersects post"),
        ("", ["--resolution", "nan"], "--resolution is nan"),
        ('<geom pos="500 500 1" size="1"/>', [], "Increase --resolution"),
        ('<geom pos="0.8 0.8 1" size="0.1"/>', ["--resolution", "1"], "start is occupied"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, capsys, geoms, arguments, expected_text):
    assert make_map(tmp_path, geoms, *arguments) == 2
    assert expected_text in capsys.readouterr().err
    assert not list(tmp_path.glob("map.*"))


def test_existing_image_is_not_replaced(tmp_path, capsys):
    (tmp_path / "map.pgm").write_text("a surveyed map")
    assert make_map(tmp_path, "") == 2
    assert "map.pgm: this file exists" in capsys.readouterr().err
    assert (tmp_path / "map.pgm").read_text() == "a surveyed map"
