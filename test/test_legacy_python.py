"""Smoke and parity tests on Python 3.10, which the G1's onboard computer has with ROS Humble."""

import subprocess

import pytest

from support.interpreters import get_legacy_python, get_secondary_environ
from support.paths import ROOT


@pytest.mark.parametrize("path", ["test/test_smoke.py", "test/parity/test_parity.py"])
def test_suite_passes_on_python_3_10(path, tmp_path):
    result = subprocess.run(
        [get_legacy_python(), "-m", "pytest", "-x", "-pno:cacheprovider", f"--basetemp={tmp_path}", path],
        cwd=ROOT,
        env=get_secondary_environ(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    assert "Python 3.10." in result.stdout
    assert "skipped" not in result.stdout
