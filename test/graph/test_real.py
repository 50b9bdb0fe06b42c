"""`sonic real`, each test in its own network namespace."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
from geometry_msgs.msg import Twist, Vector3
from std_msgs.msg import Bool
from unitree_api.msg import Request, Response
from unitree_hg.msg import LowCmd, LowState

from sonic_ros.cli.main import main
from sonic_ros.launching import dds
from sonic_ros.launching.remappings import PAUSE_TOPIC
from sonic_ros.msg import Step, Tick, Watchdog
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.robot import serialization
from sonic_ros.robot.joints import DEFAULT_POSE
from sonic_ros.robot.remote import Button, Remote
from sonic_ros.robot.state import DAMPING
from sonic_ros.srv import Prepare
from support.browser import ViewerPage, find_url, launch_chromium
from support.interpreters import start_sdk_robot
from support.netns import LOCAL_INTERFACE, REMOTE_INTERFACE, EmulatedLink, run_in_network_namespace
from support.paths import ROOT
from support.robots import is_damping, write_modified_starter

# The mock robots ignore their commands, so the policy's actions saturate.
MOCK_ROBOT_PARAMETERS = {"guards.action_time": 600.0}
# Unitree's values, independent of the product's constants.
CHECK_MODE_API_ID = 1001
RELEASE_MODE_API_ID = 1003


class MockRobot:
    """Publishes `lowstate` as the test sets it, and has a motion switcher that can reject a release."""

    def __init__(self, graph, has_bad_crc=False):
        self.lowstate = serialization.LowState()
        self.lowstate.state.q[:] = DEFAULT_POSE
        self.lowstate.state.quat[0] = 1
        self.lowstate.mode_machine[...] = 5
        self.has_bad_crc = has_bad_crc
        self.should_reject_release = False
        self.mode = "ai"
        self.received_api_ids = []
        self.response_delay = 0.0  # s, for every request but the first check
        self._graph = graph
        self._ticks = graph.collect_messages("sonic/tick", Tick)
        self.commands = graph.collect_messages("/lowcmd", LowCmd, raw=True)
        self._state_publisher = graph.node.create_publisher(LowState, "/lowstate", 1)
        self._response_publisher = graph.node.create_publisher(Response, "/api/motion_switcher/response", 10)
        graph.node.create_subscription(Request, "/api/motion_switcher/request", self._handle_request, 10)
        threading.Thread(target=self._publish_states, daemon=True).start()

    def _publish_states(self):
        while self._graph.process.poll() is None:
            self.lowstate.tick += 4
            serialized = self.lowstate.serialize()
            self._state_publisher.publish(serialized[:-4] + bytes(4) if self.has_bad_crc else serialized)
            time.sleep(0.004)

    def wait_until_state_received(self):
        """Block until the controller has run a tick on the current `lowstate`."""
        min_robot_tick = int(self.lowstate.tick) + 8
        self._graph.wait_until(
            lambda: self._ticks and int.from_bytes(self._ticks[-1].lowstate[16:20], "little") > min_robot_tick
        )

    def _handle_request(self, request):
        api_id = request.header.identity.api_id
        self.received_api_ids.append(api_id)
        if api_id == RELEASE_MODE_API_ID and not self.should_reject_release:
            self.mode = ""
        response = Response(data=f'{{"form": "0", "name": "{self.mode}"}}')
        response.header.identity = request.header.identity
        delay = 0.0 if self.received_api_ids == [CHECK_MODE_API_ID] else self.response_delay
        timer = threading.Timer(delay, self._response_publisher.publish, [response])
        timer.daemon = True
        timer.start()


def launch_real(launch, tmp_path, *arguments, params=None, **launch_options):
    model_directory = tmp_path / "model"
    if not model_directory.exists():
        write_modified_starter(model_directory)
    params = MOCK_ROBOT_PARAMETERS | (params or {})
    return launch(
        "real", "--interface", "lo", "--model", model_directory, *arguments, params=params, **launch_options
    )


def call_prepare(graph):
    return graph.call_service("sonic/prepare", Prepare, supported=True)


def wait_for_state_and_watchdog(graph):
    graph.wait_until(lambda: graph.status.watchdog and not graph.status.warnings, "state and a watchdog")


@run_in_network_namespace
def test_unitree_sdk_exchanges_5000_messages_each_way_without_bad_crc(launch, tmp_path):
    sdk_process = start_sdk_robot(tmp_path / "sdk.txt")
    try:
        graph = launch_real(launch, tmp_path)
        ticks = graph.collect_messages("sonic/tick", Tick)
        commands = graph.collect_messages("/lowcmd", LowCmd, raw=True)
        graph.wait_until(lambda: ticks and graph.status.watchdog, "state and a watchdog")
        assert not commands
        assert call_prepare(graph).success
        graph.wait_for_state("ready")
        assert graph.call_service("sonic/start").success
        graph.wait_until(
            lambda: min(ticks[-1].states, ticks[-1].commands_sent) > 5000, "5,000 messages each way"
        )
        assert (graph.status.state, ticks[-1].bad_crc) == ("active", 0)
        assert commands[-1][5] == 11  # mode_machine, echoed
        check_result = subprocess.run(
            [sys.executable, "-m", "sonic_ros", "check", "--interface", "lo"], capture_output=True, text=True
        )
        assert "CRC         0 bad" in check_result.stdout
        assert "mode_machine 11" in check_result.stdout
        assert graph.wait_for_exit(signal.SIGINT) == 0
    finally:
        sdk_process.kill()
    sdk_output = (tmp_path / "sdk.txt").read_text()
    assert "CRC" not in sdk_output
    gain_lines = [line for line in sdk_output.splitlines() if line.startswith("knee")]
    assert gain_lines == ["knee kp 0.0 kd 0.0", "knee kp 99.1 kd 6.3", "knee kp 0.0 kd 8.0"]


@run_in_network_namespace
def test_handover_succeeds_only_once_every_precondition_holds(launch, tmp_path):
    params = {"robot.release_attempts": 2, "gains.kp_scale.left_knee_joint": 0.5}
    graph = launch_real(launch, tmp_path, params=params)
    assert "no robot state" in call_prepare(graph).message
    robot = MockRobot(graph, has_bad_crc=True)
    graph.wait_until(lambda: "bad CRC" in " ".join(graph.status.warnings), "the CRC warning")
    assert re.search("bad CRC.*--external-simulator", call_prepare(graph).message)
    robot.has_bad_crc = False
    wait_for_state_and_watchdog(graph)
    assert "Hoist" in graph.call_service("sonic/prepare", Prepare, supported=False).message
    assert not graph.call_service("sonic/start").success
    for mode_machine, expected_text in (
        (4, "23 joints"),
        (6, "locked waist"),
        (99, "robot.accept_variant"),
        (0, "--external-simulator"),
    ):
        robot.lowstate.mode_machine[...] = mode_machine
        robot.wait_until_state_received()
        assert expected_text in call_prepare(graph).message
    robot.lowstate.mode_machine[...] = 5
    assert not robot.received_api_ids

    second_graph = launch_real(launch, tmp_path, namespace=graph.namespace)
    assert second_graph.wait_for_exit() == 1
    assert "another controller" in second_graph.read_output()

    robot.should_reject_release = True
    assert "still in mode 'ai' after 2 requests" in call_prepare(graph).message
    assert robot.received_api_ids.count(RELEASE_MODE_API_ID) == 2
    assert not robot.commands

    robot.should_reject_release = False
    conflicting_publisher = graph.node.create_publisher(LowCmd, "/lowcmd", 1)
    conflicting_command = serialization.LowCmd().encode_command(DAMPING, 5)
    timer = graph.node.create_timer(0.01, lambda: conflicting_publisher.publish(conflicting_command))
    assert "another program is sending on lowcmd" in call_prepare(graph).message
    timer.cancel()

    assert call_prepare(graph).success
    assert not graph.call_service("sonic/start").success  # rejected during the ramp, and not queued
    graph.wait_for_state("ready")
    command = serialization.LowCmd()
    assert command.deserialize(robot.commands[-1])
    assert command.kp[[3, 9]] == pytest.approx([99.098 / 2, 99.098], abs=0.01)
    robot.lowstate.state.q[3] = 2.0
    robot.wait_until_state_received()
    assert "left_knee_joint is 1.33 rad from the reference" in graph.call_service("sonic/start").message
    assert graph.status.state == "ready"

    robot.lowstate.remote[:] = list(Remote(Button.SELECT).to_bytes())
    assert "Select" in graph.wait_for_state("damping").cause
    graph.wait_until(lambda: is_damping(robot.commands[-1]), "damping")


@run_in_network_namespace
def test_cancelling_pending_prepare_damps_released_robot(launch, tmp_path):
    graph = launch_real(launch, tmp_path)
    robot = MockRobot(graph)
    client = graph.node.create_client(Prepare, "sonic/prepare")
    wait_for_state_and_watchdog(graph)
    graph.wait_until(client.service_is_ready, "sonic/prepare")

    def start_prepare(request_count):
        """Return the futures, once the controller waits for the response to its release request."""
        robot.mode = "ai"
        robot.received_api_ids.clear()
        robot.commands.clear()
        futures = [client.call_async(Prepare.Request(supported=True)) for _ in range(request_count)]
        graph.wait_until(lambda: RELEASE_MODE_API_ID in robot.received_api_ids, "the release request")
        return futures

    def is_lowcmd_idle():
        message_count = len(robot.commands)
        time.sleep(0.3)
        return len(robot.commands) == message_count

    robot.response_delay = 600.0
    for service_names in (["damp", "reset"], ["reset"]):
        futures = start_prepare(request_count=2)
        for service_name in service_names:
            assert graph.call_service(f"sonic/{service_name}").success
            graph.wait_until(lambda: robot.commands, "damping")
        graph.wait_until(lambda futures=futures: all(future.done() for future in futures), "the responses")
        assert all("cancelled" in future.result().message for future in futures)
        graph.wait_until(is_lowcmd_idle, "lowcmd to stop")
        assert all(map(is_damping, robot.commands[:]))
        graph.wait_for_state("waiting")
    assert "ramping" not in [status.state for status in graph.statuses]

    start_prepare(request_count=1)
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert is_damping(robot.commands[-1])


@run_in_network_namespace
def test_prepare_requires_robot_subscriber_and_waits_for_slow_switcher(launch, tmp_path):
    graph = launch_real(launch, tmp_path, params={"robot.release_attempts": 1})
    graph.collect_messages("/lowcmd", LowCmd, raw=True)  # as rosbag2 would, with no robot
    graph.wait_until(lambda: graph.node.count_subscribers("/lowcmd") >= 3, "the subscribers")
    graph.wait_until(lambda: graph.node.count_publishers("sonic/watchdog") and graph.statuses, "the watchdog")
    time.sleep(1.0)  # five report periods
    assert not any(status.watchdog for status in graph.statuses)

    robot = MockRobot(graph)
    wait_for_state_and_watchdog(graph)
    robot.response_delay = 1.5
    assert call_prepare(graph).success


@run_in_network_namespace
def test_onboard_watchdog_damps_on_link_loss(launch, tmp_path):
    link = EmulatedLink()
    os.environ.update(dds.get_environment(LOCAL_INTERFACE))  # this network namespace is the robot's
    hostname_prefix = ["unshare", "--uts", "sh", "-c", 'hostname robot; exec "$@"', "-"]
    watchdog_graph = launch(
        "watchdog",
        "--interface",
        LOCAL_INTERFACE,
        params={"guards.stall_timeout": 2.0},
        prefix=hostname_prefix,
    )
    model_directory = write_modified_starter(tmp_path / "model")
    arguments = ("real", "--interface", REMOTE_INTERFACE, "--model", model_directory)
    graph = launch(*arguments, namespace=watchdog_graph.namespace, prefix=link.remote_command_prefix)
    robot = MockRobot(graph)
    graph.wait_until(
        lambda: "robot" in graph.status.watchdog.split(", ") and not graph.status.warnings, "the watchdog"
    )
    assert call_prepare(graph).success
    graph.wait_for_state("ready")
    assert not any(map(is_damping, robot.commands[:]))
    reports = graph.collect_messages("sonic/watchdog", Watchdog)
    link.loss_fraction = 1.0
    graph.wait_until(lambda: is_damping(robot.commands[-1]), "damping")
    graph.wait_until(lambda: any(report.tripped for report in reports[:]), "the watchdog to latch")
    link.loss_fraction = 0.0
    graph.wait_for_state("damping")


@run_in_network_namespace
def test_robot_watchdog_does_not_damp_for_killed_simulation(launch):
    watchdog_graph = launch("watchdog", "--interface", "lo", params={"guards.stall_timeout": 0.08})
    parameters = {"guards.stall_timeout": 2.0}
    graph = launch("sim", "--planner", "none", namespace=watchdog_graph.namespace, params=parameters)
    real_commands = graph.collect_messages("/lowcmd", LowCmd, raw=True)
    reports = graph.collect_messages("sonic/watchdog", Watchdog)
    graph.wait_until(lambda: graph.node.count_publishers("/lowcmd") and reports, "both watchdogs")
    graph.wait_for_state("active")
    graph.find_child("controller").kill()
    graph.wait_for_exit()
    assert any(report.tripped for report in reports[:])  # the simulation's own watchdog
    assert not real_commands


@run_in_network_namespace
def test_dry_run_runs_policy_without_publishing_to_robot(launch, tmp_path):
    graph = launch_real(launch, tmp_path, "--dry-run")
    robot = MockRobot(graph)
    ticks = graph.collect_messages("sonic/tick", Tick)
    graph.wait_until(lambda: ticks, "state")
    assert call_prepare(graph).success
    graph.wait_for_state("ready")
    assert graph.call_service("sonic/start").success
    graph.wait_until(lambda: ticks[-1].policy_ran, "the policy")
    assert graph.node.count_publishers("/lowcmd") == 0
    assert graph.wait_for_exit(signal.SIGINT) == 0
    assert not robot.commands
    assert not robot.received_api_ids


@run_in_network_namespace
def test_real_without_robot_interface_lists_interfaces(capsys):
    assert dds.get_addresses() == {"lo": "127.0.0.1"}
    assert main(["real"]) == 2
    assert "lo (127.0.0.1)" in capsys.readouterr().err


@run_in_network_namespace
def test_link_check_without_robot_reports_configuration_and_hints(capsys):
    assert main(["check", "--interface", "lo"]) == 1
    output = capsys.readouterr().out
    for expected_text in (
        "127.0.0.1",
        "domain      0",
        "rmw_fastrtps_cpp",
        "no state on /lowstate",
        "192.168.123.99/24",
    ):
        assert expected_text in output


@pytest.mark.parametrize("model", ["starter", "zero", "random", ROOT / "sonic_ros/starter"])
def test_simulation_only_model_is_rejected(model, capsys):
    assert main(["real", "--interface", "lo", "--model", str(model)]) == 2
    assert "simulation only" in capsys.readouterr().err


@run_in_network_namespace
def test_simulator_topics_do_not_suspend_guards_or_watchdog(launch, tmp_path):
    graph = launch_real(launch, tmp_path, params={"guards.state_timeout": 2.0})
    robot = MockRobot(graph)
    robot.lowstate.fields["version"][0] = serialization.SIMULATOR_VERSION
    graph.node.create_publisher(Bool, PAUSE_TOPIC, LATCHED_QOS).publish(Bool(data=True))
    graph.node.create_publisher(Step, "sim/step", LATCHED_QOS).publish(Step(time=1))
    wait_for_state_and_watchdog(graph)
    assert call_prepare(graph).success
    graph.wait_for_state("ramping")
    for topic in (PAUSE_TOPIC, "sim/step", "sim/clock_limit", "sim/world_state"):
        assert graph.node.count_subscribers(f"{graph.namespace}/{topic}") == 0, topic
    robot.has_bad_crc = True
    assert graph.wait_for_state("damping").fault == "state"
    graph.wait_until(lambda: is_damping(robot.commands[-1]), "a damping command")


@contextlib.contextmanager
def open_viewer(launch, tmp_path, *arguments):
    """Yield the graph of `sonic real --viewer browser`, its `MockRobot` and its page."""
    graph = launch_real(launch, tmp_path, "--viewer", "browser", *arguments)
    robot = MockRobot(graph)
    url = graph.wait_until(lambda: find_url(graph.read_output()), "the URL")
    with launch_chromium() as browser, ViewerPage(browser, url) as page:
        wait_for_state_and_watchdog(graph)
        yield graph, robot, page
        assert not page.errors
    assert "Traceback" not in graph.read_output()


@run_in_network_namespace
def test_viewer_only_watches_and_halts_by_default(launch, tmp_path):
    with open_viewer(launch, tmp_path) as (graph, _, page):
        page.wait_for_text("this page can only watch and halt")
        page.wait_until(lambda: 0.7 < page.get_robot_position()[2] < 0.78, "the height of the default pose")
        assert call_prepare(graph).success
        graph.wait_for_state("ready")
        assert graph.call_service("sonic/start").success
        page.wait_until(lambda: page.get_node_position("/world/reference/1"), "the reference model")
        assert not {"Prepare", "Start", "Damp", "Reset", "Play", "Pause"} & set(page.read_text().split())
        command_topics = ("cmd_vel", "sonic/locomotion", "sonic/targets/left_wrist")
        assert not any(map(graph.node.count_publishers, command_topics))

        publisher = graph.node.create_publisher(Twist, "cmd_vel", 1)
        graph.node.create_timer(0.1, lambda: publisher.publish(Twist(linear=Vector3(x=0.2))))
        page.wait_for_text("cmd_vel")
        page.click_button("Halt")
        page.wait_for_text("blocked: cmd_vel")
        assert (graph.status.state, graph.status.source) == ("active", "none")
        page.page.get_by_role("tab", name="Health").click()
        page.wait_for_text("left_knee")


@run_in_network_namespace
def test_viewer_control_allows_whole_life_cycle(launch, tmp_path):
    with open_viewer(launch, tmp_path, "--viewer-control") as (graph, robot, page):
        page.click_button("Prepare")
        page.find_input("The robot is supported").click()
        page.click_button("Take over the motors")
        graph.wait_for_state("ready")
        assert RELEASE_MODE_API_ID in robot.received_api_ids
        page.click_button("Start")
        graph.wait_for_state("active")
        page.hold_key_until("w", lambda: graph.status.source == "cmd_vel")
        page.page.keyboard.up("w")
        graph.wait_until(lambda: graph.status.source == "none", "the end of cmd_vel")
        page.click_button("Damp")
        page.click_button("Damp the robot")
        page.wait_for_text("Fault (operator)")
        graph.wait_until(lambda: is_damping(robot.commands[-1]), "a damping command")
        page.click_button("Reset")
        graph.wait_for_state("waiting")
        assert "Restart" not in page.read_text()
