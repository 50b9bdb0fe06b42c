"""The robot is damped whenever the controller exits or hangs. In real time, with long timeouts."""

import os
import shutil
import signal
import time

import pytest
from rclpy.serialization import serialize_message
from unitree_hg.msg import LowCmd, LowState

from sonic_ros import Controller
from sonic_ros.cli.main import main
from sonic_ros.msg import Tick, Watchdog
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.policy.model import STARTER_DIRECTORY
from sonic_ros.recording.log import LogReader
from sonic_ros.robot import serialization
from sonic_ros.robot.state import DAMPING
from sonic_ros.safety.state_machine import Severity
from sonic_ros.srv import Prepare
from support.graph import TIMEOUT
from support.robots import (
    CRASH_SIGNAL,
    CRASH_THREAD_SIGNAL,
    FAULT_INJECTION_ENVIRONMENT,
    HANG_SIGNAL,
    SLOW_DOWN_SIGNAL,
    is_damping,
)

CRASH_REPORTER_SIGNAL = signal.SIGRTMIN + 4  # as in support/fault_injection
RELAXED_FALL_PARAMETERS = {"guards.fall_tilt": 4.0, "guards.joint_speed": 1000.0, "guards.action_time": 600.0}


def launch_active_graph(launch, *arguments, **params):
    """Launch a simulation and wait until it sends targets. `graph.lowcmds` collects its serialised commands."""
    graph = launch(
        "sim",
        "--planner",
        "none",
        *arguments,
        params={"guards.stall_timeout": 1.0} | params,
        env=FAULT_INJECTION_ENVIRONMENT,
    )
    graph.lowcmds = graph.collect_messages("sim/lowcmd", LowCmd, QUEUED_QOS, raw=True)
    graph.wait_until(
        lambda: graph.status.state in ("ramping", "active") and len(graph.lowcmds) > 50,
        "LowCmds with targets",
    )
    assert graph.status.watchdog
    assert not is_damping(graph.lowcmds[-1])
    assert len({graph.find_child(name) for name in ("controller", "simulator", "monitor", "watchdog")}) == 4
    return graph


def wait_for_repeated_damping(graph):
    graph.wait_until(lambda: all(map(is_damping, graph.lowcmds[-10:])), "repeated damping")


def wait_for_children_to_exit(graph):
    """Unlike `graph.wait_until`, allow the full timeout after the launcher's exit: the watchdog alone may take 4 s."""
    deadline = time.monotonic() + TIMEOUT
    while graph.get_running_children():
        assert time.monotonic() < deadline, f"{graph.get_running_children()}\n{graph.read_output()[-3000:]}"
        time.sleep(0.05)


def count_targets_after_damping(graph):
    damping_flags = list(map(is_damping, graph.lowcmds[:]))
    return damping_flags[damping_flags.index(True) :].count(False)


@pytest.mark.parametrize(
    ("process_name", "signal_number", "expected_status"),
    [
        ("launcher", signal.SIGINT, 0),
        ("launcher", signal.SIGKILL, -signal.SIGKILL),
        ("controller", signal.SIGTERM, 0),
        ("controller", CRASH_SIGNAL, 1),
        ("controller", CRASH_THREAD_SIGNAL, 1),
        ("controller", CRASH_REPORTER_SIGNAL, 1),
    ],
)
def test_termination_damps_robot_and_ends_all_processes(launch, process_name, signal_number, expected_status):
    graph = launch_active_graph(launch)
    process = graph.process if process_name == "launcher" else graph.find_child(process_name)
    process.send_signal(signal_number)
    assert graph.wait_for_exit() == expected_status, graph.read_output()
    wait_for_children_to_exit(graph)
    wait_for_repeated_damping(graph)
    assert count_targets_after_damping(graph) == 0
    expected_fault = {0: "shutdown", 1: "crash", -signal.SIGKILL: "launcher"}[expected_status]
    assert (graph.status.state, graph.status.fault) == ("damping", expected_fault)
    assert len(graph.list_recordings()) == (expected_fault != "shutdown")


def test_sigkill_of_controller_and_launcher_leaves_watchdog_damping_and_replayable_recording(launch, capsys):
    graph = launch_active_graph(launch, "--record")
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    graph.wait_until(lambda: sum(tick.policy_ran for tick in ticks[:]) > 100, "two seconds of the policy")
    for process in (graph.find_child("controller"), graph.find_child("monitor"), graph.process):
        process.kill()
    wait_for_repeated_damping(graph)
    wait_for_children_to_exit(graph)
    (recording_path,) = graph.list_recordings()
    assert sum(tick.policy_ran for tick in LogReader(recording_path).read_ticks()) > 30
    assert main(["replay", str(recording_path)]) == 0
    assert "truncated" in capsys.readouterr().out


def test_suspended_controller_sends_no_stale_target_after_resuming(launch):
    graph = launch_active_graph(launch)
    graph.find_child("controller").suspend()
    wait_for_repeated_damping(graph)
    graph.find_child("controller").resume()
    assert graph.wait_for_state("damping").fault == "stall"
    time.sleep(0.3)
    # One message may have been inside DDS's write when the process was suspended, and cannot be cancelled.
    assert count_targets_after_damping(graph) <= 1
    assert is_damping(graph.lowcmds[-1])
    graph.wait_until(graph.list_recordings, "a recording of the fault")


def get_robot_tick(lowstate):
    return int.from_bytes(lowstate[16:20], "little")  # ms


def has_warning(graph, guard):
    return any(warning.startswith(f"{guard}:") for warning in graph.status.warnings)


def test_paused_controller_resumes_from_a_fresh_state_until_the_pauses_repeat(launch):
    # The thresholds are scaled up so that load does not matter. The robot falls in such a pause, which is ignored.
    graph = launch_active_graph(
        launch,
        **{
            "guards.stall_timeout": 0.5,
            "guards.pause_timeout": 20.0,
            "guards.pause_count": 3,
            "guards.pause_window": 600.0,
        },
        **RELAXED_FALL_PARAMETERS,
    )
    ticks = graph.collect_messages("sonic/tick", Tick, QUEUED_QOS)
    states = graph.collect_messages("sim/lowstate", LowState, raw=True)
    reports = graph.collect_messages("sonic/watchdog", Watchdog)
    graph.wait_until(lambda: ticks, "a tick")
    controller = graph.find_child("controller")
    for state in ("ramping", "active"):
        graph.wait_for_state(state)
        # Otherwise a tick that the pause interrupts would carry the previous pause's warning.
        graph.wait_until(lambda: "stall" not in ticks[-1].guards, "the previous warning to end")
        controller.suspend()
        wait_for_repeated_damping(graph)
        last_tick = ticks[-1]
        robot_tick_at_resume = get_robot_tick(states[-1]) - 50
        controller.resume()
        graph.wait_until(lambda: not any(map(is_damping, graph.lowcmds[-50:])), "targets again")
        graph.wait_until(lambda: has_warning(graph, "stall"), "the warning")
        graph.wait_until(
            lambda last_tick=last_tick: ticks[-1].tick > last_tick.tick + 1, "ticks after the pause"
        )
        first_resumed_tick = next(
            tick
            for tick in ticks[:]
            if tick.tick > last_tick.tick and "stall" in tick.guards and tick.latency < 0.5
        )
        assert get_robot_tick(first_resumed_tick.lowstate) >= robot_tick_at_resume
    assert not any(report.tripped for report in reports)
    assert not graph.list_recordings()
    controller.suspend()
    wait_for_repeated_damping(graph)
    controller.resume()
    assert "paused 3 times" in graph.wait_for_state("damping").cause


def test_paused_watchdog_does_not_damp_a_running_controller(launch):
    graph = launch_active_graph(launch)
    watchdog = graph.find_child("watchdog")
    watchdog.suspend()
    graph.wait_until(lambda: not graph.status.watchdog, "the watchdog to time out")
    time.sleep(0.3)  # with the 1 s above, longer than stall_timeout
    watchdog.resume()
    graph.wait_until(lambda: graph.status.watchdog, "the watchdog to reconnect")
    assert graph.status.state != "damping"
    assert not any(map(is_damping, graph.lowcmds[:]))


def test_second_lowcmd_publisher_is_reported_in_every_state_only_while_it_sends(launch):
    graph = launch("sim", "--autostart", "false", params=RELAXED_FALL_PARAMETERS)
    ticks = graph.collect_messages("sonic/tick", Tick)
    publisher = graph.node.create_publisher(LowCmd, "sim/lowcmd", 1)
    message = serialization.LowCmd().encode_command(DAMPING, 99)  # the simulator ignores this mode_machine

    def wait_for_conflict(level):
        graph.wait_until(
            lambda: ("lowcmd_conflict", level) in zip(ticks[-1].guards, ticks[-1].levels, strict=True),
            f"a conflict of level {level}",
            lambda: publisher.publish(message),
        )
        graph.wait_until(lambda: has_warning(graph, "lowcmd_conflict"), "the warning")

    graph.wait_until(lambda: ticks and graph.status.watchdog, "a tick and a watchdog")
    wait_for_conflict(Severity.WARN)
    assert graph.call_service("sonic/prepare", Prepare, supported=True).success
    graph.wait_for_state("ready")
    assert not graph.status.warnings  # the publisher still exists
    assert graph.call_service("sonic/start").success
    graph.wait_for_state("active")
    wait_for_conflict(Severity.HALT)
    assert graph.status.state == "active"
    assert graph.call_service("sonic/damp").success
    graph.wait_for_state("damping")
    wait_for_conflict(Severity.WARN)


def test_invalid_text_is_escaped_and_does_not_end_the_control_loop(launch, tmp_path):
    clip_directory = tmp_path / os.fsdecode(b"caf\xe9\x1b[2J")
    shutil.copytree(STARTER_DIRECTORY / "clips/squat", clip_directory)
    graph = launch("sim", "--lockstep", "--motion", clip_directory)
    ticks = graph.collect_messages("sonic/tick", Tick)
    graph.wait_until(lambda: graph.status.playing and ticks, "the clip")
    assert graph.status.motion == "caf\\udce9\\x1b[2J"
    assert ticks[0].motion == graph.status.motion

    publisher = graph.node.create_publisher(Watchdog, "sonic/watchdog", 10)
    invalid_utf8_message = serialize_message(Watchdog(host="XXXX")).replace(b"XXXX", b"\xff\xfe\xfd\xfc")

    def publish_reports():
        publisher.publish(invalid_utf8_message)
        publisher.publish(Watchdog(host="\a" * 1000))

    graph.wait_until(lambda: "\\x07" * 255 in graph.status.watchdog.split(", "), "the host", publish_reports)
    graph.wait_sim_time(0.5, publish_reports)
    assert graph.status.state == "active"


def test_hung_control_loop_is_damped_without_watchdog_and_ends_without_launcher(launch):
    graph = launch_active_graph(launch)
    graph.find_child("watchdog").kill()
    graph.wait_until(lambda: not graph.status.watchdog, "the watchdog to time out")
    assert graph.status.state != "damping"
    graph.find_child("controller").send_signal(HANG_SIGNAL)
    wait_for_repeated_damping(graph)
    assert count_targets_after_damping(graph) == 0
    graph.wait_for_exit(signal.SIGKILL)
    wait_for_children_to_exit(graph)


def test_full_disk_stops_only_recording_and_later_overruns_halt_robot(launch):
    Controller.load("starter").close()  # fills the engine cache, whose files exceed the size limit below
    graph = launch(
        "sim",
        "--record",
        params={"guards.overrun_time": 0.5, "guards.fall_tilt": 4.0},
        env=FAULT_INJECTION_ENVIRONMENT,
        prefix=["prlimit", "--fsize=150000"],
    )
    ticks = graph.collect_messages("sonic/tick", Tick)
    graph.wait_until(lambda: "recording has stopped" in graph.read_output(), "the disk to fill")
    assert graph.wait_for_state("active")
    assert len(list(LogReader(graph.list_recordings()[0]).read_ticks())) > 50
    graph.find_child("controller").send_signal(SLOW_DOWN_SIGNAL)
    graph.wait_until(
        lambda: ticks and ("overrun", 3) in zip(ticks[-1].guards, ticks[-1].levels, strict=True), "a halt"
    )
    assert "longer than the control period of 20 ms" in " ".join(graph.status.warnings)
