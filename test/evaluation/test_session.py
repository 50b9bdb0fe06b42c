"""The status line and the exit status of `sonic sim`."""

import types

from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.session import Session


def test_output_escapes_control_characters(capsys):
    session = Session(SimulatedG1(), 1.0, expects_start=True)
    session.record_status("active", "", "", "a\x1b[2J\udc80b")
    stop_results = iter([False, True])
    session.print_status(types.SimpleNamespace(wait=lambda timeout: next(stop_results)))
    session.record_status("damping", "crash", "c\x1b]0;d", "")
    assert session.report_result() == 1
    output = capsys.readouterr().out
    assert r"a\x1b[2J\udc80b" in output
    assert r"The run failed: c\x1b]0;d." in output


def test_divergence_ends_and_fails_run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log to the working directory
    robot = SimulatedG1()
    session = Session(robot, 0.0, expects_start=True)
    robot.advance_time(0.02)
    assert not session.update(True)
    robot.data.qvel[0] = 1e12
    robot.advance_time(0.02)
    assert session.update(True)
    assert session.report_result() == 1
    assert "the physics diverged" in capsys.readouterr().out
