"""Interpreter selection by `make`, with an isolated PATH and mock downloaders."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.interpreters import get_legacy_python
from support.paths import ROOT

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
INTERPRETER = os.path.realpath(sys.executable)
UTILITIES = ("bash", "cat", "dirname", "ls", "make", "mkdir", "mktemp", "mv")


class MockMachine:
    """A home directory and a PATH without any Python, where nothing can be downloaded."""

    def __init__(self, home):
        self.home = home
        self.bin_directory = home / "bin"
        self.bin_directory.mkdir()
        for name in UTILITIES:
            (self.bin_directory / name).symlink_to(shutil.which(name))

    def add_script(self, name, body):
        path = self.bin_directory / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def run_command(self, *command):
        environment = {"HOME": str(self.home), "PATH": str(self.bin_directory), "PIP_NO_INDEX": "1"}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    def find_python(self):
        return self.run_command("scripts/find_python", VERSION)


@pytest.fixture
def machine(tmp_path):
    return MockMachine(tmp_path)


def test_unselected_pyenv_version_is_found_behind_failing_shim(machine):
    machine.add_script(f"python{VERSION}", "exit 127")
    (machine.bin_directory / "python3").symlink_to(get_legacy_python().resolve())
    pyenv_python = machine.home / f".pyenv/versions/{VERSION}.1/bin/python"
    pyenv_python.parent.mkdir(parents=True)
    pyenv_python.symlink_to(INTERPRETER)
    assert machine.find_python().stdout == f"{INTERPRETER}\n"


def test_missing_version_is_installed_with_uv(machine):
    machine.add_script(
        "uv",
        f'case "$*" in "python install "*{VERSION}) echo {INTERPRETER} > ~/downloaded;;\n'
        f'"python find "*{VERSION}) cat ~/downloaded;; esac',
    )
    assert machine.find_python().stdout == f"{INTERPRETER}\n"


def test_unavailable_version_is_reported_in_one_line(machine):
    machine.add_script("uv", "echo 'error: cannot connect' >&2; exit 1")
    result = machine.find_python()
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert f"uv python install {VERSION}" in message
    log_file = Path(message.partition("(")[2].partition(")")[0])
    assert "cannot connect" in log_file.read_text()


def test_make_replaces_environment_of_other_version_once_and_keeps_backup(machine):
    venv = machine.home / "venv"
    subprocess.run([get_legacy_python().resolve(), "-m", "venv", "--without-pip", venv], check=True)
    (venv / "bin/pip").touch(0o755)
    (venv / "installed").touch()
    (machine.bin_directory / f"python{VERSION}").symlink_to(INTERPRETER)
    default_version = (ROOT / ".python-version").read_text().strip()
    override = [] if default_version == VERSION else [f"PYTHON={INTERPRETER}"]
    for _ in range(2):
        result = machine.run_command("make", f"VENV={venv}", *override, f"{venv}/pyvenv.cfg")
        assert result.returncode == 0, result.stderr
    assert f"version = {VERSION}." in (venv / "pyvenv.cfg").read_text()
    assert not (venv / "installed").exists()
    (backup_directory,) = machine.home.glob("venv.old-*")
    assert (backup_directory / "installed").exists()


def test_directory_with_other_files_is_rejected(machine):
    result = machine.run_command("make", f"VENV={machine.home}", "sim")
    assert result.returncode != 0
    assert "is not a virtual environment" in result.stderr
