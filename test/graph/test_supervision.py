"""Process supervision under SIGHUP, closed pipes and a different interpreter."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from sonic_ros.launching import interpreter
from sonic_ros.launching.options import Options
from sonic_ros.launching.options_file import write_options_file
from support.graph import TIMEOUT
from support.paths import ROOT


def launch_watchdog(launch, **options):
    graph = launch("watchdog", "--interface", "lo", "--robot-prefix", "sim", **options)
    graph.wait_until(lambda: graph.node.count_publishers(f"{graph.namespace}/sonic/watchdog"), "the watchdog")
    return graph


def test_watchdog_ignores_hangup_under_nohup(launch):
    graph = launch_watchdog(launch, prefix=["nohup"])
    watchdog = graph.find_child("watchdog")
    assert os.getsid(watchdog.pid) == watchdog.pid  # so the terminal's Ctrl-Z does not reach it
    graph.process.send_signal(signal.SIGHUP)
    watchdog.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        graph.process.wait(2.0)
    assert graph.wait_for_exit(signal.SIGTERM) == 0


def test_watchdog_runs_when_cache_and_log_directories_are_unwritable(launch, tmp_path):
    regular_file = tmp_path / "file"
    regular_file.touch()
    variables = {"XDG_CACHE_HOME": str(regular_file), "ROS_HOME": str(regular_file), "TMPDIR": str(tmp_path)}
    graph = launch_watchdog(launch, env=variables)
    assert graph.wait_for_exit(signal.SIGTERM) == 0
    assert "Traceback" not in graph.read_output()


def test_executable_leaves_the_session_and_handles_early_sigint(tmp_path):
    options = Options(command="watchdog", namespace=f"test_{secrets.token_hex(4)}", robot_prefix="sim")
    executable = shutil.copy(ROOT / "scripts/run_node", tmp_path / "watchdog")
    options_path = write_options_file(options)
    command = [sys.executable, executable, "--ros-args", "--params-file", options_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and "-m" not in psutil.Process(process.pid).cmdline():
                time.sleep(0.01)
            assert os.getsid(process.pid) == process.pid
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=TIMEOUT)[1] == ""
            assert process.returncode == 0
        finally:
            process.kill()
            options_path.unlink()


def test_executable_without_options_file_is_rejected():
    result = subprocess.run(
        [sys.executable, "-m", "sonic_ros.nodes.watchdog"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "launch file" in result.stderr


def test_closed_pipe_does_not_terminate_simulation(launch):
    closed_pipe_prefix = ["bash", "-c", '"$@" 2>&1 | head -1; exit "${PIPESTATUS[0]}"', "-"]
    graph = launch("sim", "--lockstep", "--planner", "none", "--duration", 0.2, prefix=closed_pipe_prefix)
    graph.wait_for_state("active")
    assert graph.wait_for_exit() == 0


def test_build_interpreter_takes_precedence_over_system_interpreter(tmp_path, monkeypatch):
    build_interpreter = tmp_path / "python3"
    interpreter_file = tmp_path / "build_interpreter.txt"
    interpreter_file.write_text(f"{build_interpreter}\n")
    monkeypatch.setattr(interpreter, "BUILD_INTERPRETER_FILE", interpreter_file)
    monkeypatch.setattr(sys, "prefix", sys.base_prefix)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    assert interpreter.find_interpreter() == sys.executable
    build_interpreter.touch(mode=0o755)
    assert interpreter.find_interpreter() == str(build_interpreter)
