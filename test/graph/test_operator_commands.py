"""`sonic status`, `prepare`, `start`, `halt`, `resume`, `damp`, `reset` and `play`, run as subprocesses."""

import os
import pty
import secrets
import signal
import subprocess
import sys

import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import Trigger

from sonic_ros.cli.commands.status import format_status
from sonic_ros.msg import Status
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.nodes.tools.teleop import format_screen_lines
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.srv import Prepare
from support.graph import TIMEOUT


@pytest.fixture
def start_command(tmp_path):
    processes = []

    def start_process(namespace, command, *arguments, stdin=subprocess.DEVNULL):
        options = ["--namespace", namespace, "--timeout", str(TIMEOUT)]
        process = subprocess.Popen(
            [sys.executable, "-m", "sonic_ros", command, *options, *arguments],
            cwd=tmp_path,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


def wait_for_exit(process, expected_status=0):
    output, _ = process.communicate(timeout=3 * TIMEOUT)
    assert process.returncode == expected_status, output
    assert "Traceback" not in output
    return output


def answer_prepare_prompt(start_command, namespace, answer, expected_status):
    master_fd, terminal_fd = pty.openpty()
    try:
        os.write(master_fd, answer)
        return wait_for_exit(start_command(namespace, "prepare", stdin=terminal_fd), expected_status)
    finally:
        os.close(master_fd)
        os.close(terminal_fd)


def test_commands_drive_simulation_through_life_cycle(launch, start_command, tmp_path):
    graph = launch("sim", "--headless", "--lockstep", "--autostart", "false", "--output", "none")
    graph.wait_for_state("waiting")

    def run_command(*arguments, expected_status=0):
        return wait_for_exit(start_command(graph.namespace, *arguments), expected_status)

    assert "must be ready" in run_command("start", expected_status=2)
    assert "--supported" in run_command("prepare", expected_status=2)
    assert "hoisted" in answer_prepare_prompt(start_command, graph.namespace, b"\n", 2)
    assert {status.state for status in graph.statuses} == {"waiting"}
    answer_prepare_prompt(start_command, graph.namespace, b"yes\n", 0)
    run_command("start")
    graph.wait_for_state("active")

    assert run_command("play", "squat").endswith("100 %\nplayed squat\n")
    assert str(tmp_path / "missing") in run_command("play", "missing", expected_status=2)

    def start_long_clip():
        process = start_command(graph.namespace, "play", "standing.csv", "--fps", "1")
        assert "Playing" in process.stdout.readline()
        graph.wait_until(lambda: graph.status.source == "clip", "the start of playback")
        return process

    frame = [0, 0, 0.765, 1, 0, 0, 0, *DEFAULT_POSE]
    (tmp_path / "standing.csv").write_text((",".join(map(str, frame)) + "\n") * 120)
    play_process = start_long_clip()
    play_process.send_signal(signal.SIGINT)
    assert "100 %" not in wait_for_exit(play_process, 130)
    graph.wait_until(lambda: graph.status.source != "clip", "the end of playback")

    run_command("halt")
    run_command("resume")
    play_process = start_long_clip()
    assert graph.call_service("sonic/damp").success
    assert "damping was requested" in wait_for_exit(play_process, 1)
    fields = dict(map(str.strip, line.split(":", 1)) for line in run_command("status").splitlines())
    assert fields["state"] == "damping"
    assert fields["fault"] == "operator: damping was requested"

    run_command("reset")
    graph.wait_for_state("waiting")
    run_command("damp")
    graph.wait_for_state("damping")
    assert "reset" in run_command("prepare", "--supported", expected_status=2)


@pytest.fixture
def mock_node():
    context = rclpy.Context()
    rclpy.init(context=context)
    node = rclpy.create_node("mock", namespace=f"/test_{secrets.token_hex(4)}", context=context)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    yield node
    node.destroy_node()
    rclpy.shutdown(context=context)


def serve_until_exit(node, process):
    while process.poll() is None:
        node.executor.spin_once(timeout_sec=0.05)


@pytest.mark.parametrize("command", ["damp", "halt"])
def test_stop_command_is_resent_after_lost_request(mock_node, start_command, command):
    service = mock_node.create_service(Trigger, f"sonic/{command}", lambda *_: Trigger.Response(success=True))
    process = start_command(mock_node.get_namespace(), command)
    while service.handle.service_take_request(Trigger.Request)[0] is None:  # discards the first request
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.05)
    serve_until_exit(mock_node, process)
    wait_for_exit(process)


def test_prepare_fails_when_ramp_ends_in_damping(mock_node, start_command):
    publisher = mock_node.create_publisher(Status, "sonic/status", LATCHED_QOS)
    publisher.publish(Status(state="waiting"))

    def handle_prepare(request, _response):
        publisher.publish(Status(state="damping", fault="follow", cause="left_knee_joint is blocked"))
        return Prepare.Response(success=request.supported)

    mock_node.create_service(Prepare, "sonic/prepare", handle_prepare)
    process = start_command(mock_node.get_namespace(), "prepare", "--supported")
    serve_until_exit(mock_node, process)
    assert "left_knee_joint is blocked" in wait_for_exit(process, 1)


def test_missing_controller_is_reported(start_command):
    output = wait_for_exit(start_command("/nonexistent", "damp", "--timeout", "0.2"), 1)
    assert "No controller answered on sonic/damp in the namespace /nonexistent" in output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--namespace", "a b"], "letters"),
        (["--timeout", "nan"], "positive"),
        (["--interface", "none0"], "none0"),
    ],
)
def test_invalid_option_exits_with_status_2(start_command, arguments, expected_message):
    assert expected_message in wait_for_exit(start_command("", "status", *arguments), 2)


def test_status_fields_are_escaped_in_status_and_teleop_output():
    text = "a\x1b[2J\x00\r\x9bb"
    fields = [
        name for name, field_type in Status.get_fields_and_field_types().items() if field_type == "string"
    ]
    status = Status(warnings=[text], **dict.fromkeys(fields, text))
    for lines in (
        format_status(status).split("\n"),
        format_screen_lines(status, f"{text}\n\nw\t{text}", 200),
    ):
        assert all(line.isprintable() for line in lines)
        assert sum(r"a\x1b[2J\x00\r\x9bb" in line for line in lines) >= 6


@pytest.mark.parametrize(
    ("state", "command"), [("waiting", "prepare"), ("ready", "start"), ("damping", "reset")]
)
def test_teleop_hint_includes_next_command(state, command):
    lines = format_screen_lines(Status(state=state), "", 200, " --namespace g1")
    assert f"`sonic {command} --namespace g1`" in "\n".join(lines)
