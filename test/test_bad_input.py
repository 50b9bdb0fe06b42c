"""The `sonic` command reports oversized, unbounded and unwritable files with one error message."""

import os
import shutil
import subprocess
import sys

import pytest

from sonic_ros.cli.main import main
from sonic_ros.motion.load import BUNDLED_CLIPS_DIRECTORY, load_clips
from sonic_ros.policy.model import STARTER_DIRECTORY
from support.paths import get_data_path

SONIC_COMMAND = [sys.executable, "-m", "sonic_ros"]
GIB = 1 << 30
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60)
)


def write_sparse_file(path, content, size):
    path.write_bytes(content)
    os.truncate(path, size)
    return path


def run_failing_command(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("valid_row_count", [0, 2])
def test_csv_with_oversized_line_reports_line_number(tmp_path, capsys, valid_row_count):
    path = tmp_path / "clip.csv"
    path.write_text(("0.5," * 35 + "0.5\n") * valid_row_count + "0.5," * 5_000_000)
    error = run_failing_command(capsys, "convert", path, tmp_path / "output", "--fps", 30)
    assert f"line {valid_row_count + 1} is longer than the limit of 65536 characters" in error


def test_csv_of_text_is_rejected_after_its_first_rows(tmp_path, capsys):
    path = tmp_path / "clip.csv"
    path.write_text("a log line\n" * 100_000)
    assert "no frames in its first 1000 rows" in run_failing_command(
        capsys, "convert", path, tmp_path / "output"
    )


def test_oversized_yaml_is_rejected_by_size(tmp_path, capsys):
    path = write_sparse_file(tmp_path / "config.yaml", b"observations:", 10 * GIB)
    assert "10240.0 MiB" in run_failing_command(capsys, "check", "--model", "starter", "--obs-config", path)


def test_oversized_onnx_is_rejected_by_size(tmp_path, capsys):
    path = write_sparse_file(
        tmp_path / "planner.onnx", (STARTER_DIRECTORY / "planner.onnx").read_bytes(), 10 * GIB
    )
    assert "is 2048 MiB" in run_failing_command(capsys, "check", "--model", "starter", "--planner", path)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("observations: &self [*self]", "alias is recursive"),
        (EXPONENTIAL_ALIASES, "expands to more than"),
        ("[" * 5000, "nested too deeply"),
        ("observations: 2027-13-45", "not valid YAML"),
    ],
    ids=["recursive", "exponential", "deep", "date"],
)
@pytest.mark.parametrize("model", ["starter", "mjlab_velocity_unitree"])
def test_invalid_yaml_reports_one_error(tmp_path, capsys, text, expected_message, model):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    model = model if model == "starter" else get_data_path("policies", model)
    assert expected_message in run_failing_command(capsys, "check", "--model", model, "--obs-config", path)


def test_named_pipe_is_rejected_without_blocking(tmp_path, capsys):
    os.mkfifo(tmp_path / "config.yaml")
    error = run_failing_command(
        capsys, "check", "--model", "starter", "--obs-config", tmp_path / "config.yaml"
    )
    assert "a pipe or a device" in error


def test_closed_pipe_exits_with_status_141_without_output(tmp_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = subprocess.run(
        [*SONIC_COMMAND, "convert", "wave", tmp_path / "output"],
        stdout=write_fd,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (141, "")


def test_full_output_device_reports_one_error(tmp_path):
    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        command = [*SONIC_COMMAND, "convert", "wave", tmp_path / "output"]
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("sonic: the output: No space left on device.")
    assert len(result.stderr.splitlines()) == 1


def test_unwritable_cache_for_generated_model_reports_one_error(tmp_path, capsys, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert str(tmp_path / "file") in run_failing_command(capsys, "check", "--model", "zero")


def test_control_codes_and_invalid_utf8_in_clip_name_are_escaped(tmp_path, capsys):
    path = shutil.copytree(BUNDLED_CLIPS_DIRECTORY / "wave", tmp_path / os.fsdecode(b"\x1b[2Jcaf\xe9"))
    assert load_clips(path)[0].name == r"\x1b[2Jcaf\udce9"
    assert main(["check", "--model", "starter", "--planner", "none", "--motion", str(path)]) in (0, 1)
    (path / "joint_pos.csv").write_text("")
    assert main(["check", "--motion", str(path)]) == 2
    output = capsys.readouterr()
    for text in (output.out, output.err):
        assert r"\x1b[2J" in text
        assert "\x1b" not in text
