"""The flight recorder when processes are killed, the disk is unusable or the state is stale."""

import signal

import pytest

from sonic_ros.cli.main import main
from sonic_ros.msg import Tick
from sonic_ros.recording.log import LogReader
from sonic_ros.srv import Fault
from support.recordings import read_rows


@pytest.mark.parametrize(
    ("process_name", "expected_label"), [("launcher", "launcher"), ("controller", "controller_lost")]
)
def test_killed_process_leaves_a_fault_recording(launch, process_name, expected_label):
    graph = launch("sim", "--lockstep", "--planner", "none")
    ticks = graph.collect_messages("sonic/tick", Tick)
    graph.wait_until(
        lambda: ticks and "The controller is active" in graph.read_output(), "the monitor's log line"
    )
    graph.get_children()  # caches them, as they cannot be listed once the launcher is dead
    process = graph.process if process_name == "launcher" else graph.find_child(process_name)
    process.kill()
    graph.wait_until(
        lambda: graph.list_recordings() and not graph.get_running_children(),
        "a recording, and the exit of all processes",
    )
    (path,) = graph.list_recordings()
    assert path.stem.endswith(expected_label)
    log = LogReader(path)
    assert list(log.read_ticks())
    assert not log.is_truncated


def test_unwritable_recordings_directory_is_shown_in_the_status(launch, tmp_path):
    (tmp_path / "data").write_text("a file, where the directory must be")
    graph = launch("sim", "--lockstep", "--planner", "none", env={"XDG_DATA_HOME": str(tmp_path / "data")})
    graph.wait_until(
        lambda: any(warning.startswith("recording: ") for warning in graph.status.warnings), "the warning"
    )
    graph.wait_until(
        lambda: "The controller is" in graph.read_output() and "cannot be written" in graph.read_output(),
        "the monitor's log lines",
    )
    assert graph.read_output().count("cannot be written") == 1


def test_run_with_a_stale_state_is_reproduced(launch, tmp_path):
    path = tmp_path / "run.mcap"
    graph = launch("sim", "--lockstep", "--planner", "none", "--record", path)
    graph.wait_for_state("active")
    graph.wait_sim_time(0.5)
    assert graph.call_service("sim/fault", Fault, kind="state_loss", duration=0.15).success
    graph.wait_sim_time(0.6)
    assert graph.wait_for_exit(signal.SIGINT) == 0, graph.read_output()
    policy_ran = [tick.policy_ran for tick in LogReader(path).read_ticks() if tick.state == "active"]
    assert policy_ran.count(False) >= 3 and policy_ran[-1]
    assert main(["replay", str(path)]) == 0
    assert main(["convert", str(path), str(tmp_path / "logs")]) == 0
    assert len(read_rows(tmp_path / "logs/q.csv")) == policy_ran.count(True)
