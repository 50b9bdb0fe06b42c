"""`scripts/install_test_packages`, with a PATH that has only mock programs."""

import shutil
import subprocess

from support.paths import ROOT


def run_installer(directory, user_id, has_packages=False):
    """Return the script's result, and the arguments of each call of apt-get or sudo."""
    log_path = directory / "calls"
    log_path.touch()
    programs = {
        "id": f"echo {user_id}",
        "ldconfig": "echo libOSMesa.so.8" if has_packages else "true",
        **dict.fromkeys(("apt-get", "sudo"), f'echo "${{0##*/}} $*" >> {log_path}'),
        **({"chromium": "true"} if has_packages else {}),
    }
    for name, body in programs.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)
    command = [shutil.which("bash"), ROOT / "scripts/install_test_packages"]
    result = subprocess.run(command, env={"PATH": str(directory)}, capture_output=True, text=True)
    return result, log_path.read_text().splitlines()


def test_root_installs_missing_packages(tmp_path):
    result, calls = run_installer(tmp_path, 0)
    assert result.returncode == 0
    assert calls[-1].startswith("apt-get install")
    assert "chromium" in calls[-1] and "libosmesa6" in calls[-1]


def test_other_user_is_given_command(tmp_path):
    result, calls = run_installer(tmp_path, 1000)
    assert (result.returncode, calls) == (1, [])
    assert "sudo apt-get install chromium" in result.stderr


def test_nothing_is_installed_twice(tmp_path):
    result, calls = run_installer(tmp_path, 0, has_packages=True)
    assert (result.returncode, calls) == (0, [])
