"""`sonic sim` without a display, operated from its page in Chromium."""

import math

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.time import Time

from sonic_ros.launching.viewer_options import VIEWER_VARIABLE
from sonic_ros.msg import ClockLimit
from support.browser import ViewerPage, find_url, launch_chromium

ROBOT_REGION = (100, 240, 220, 520)  # left, top, right and bottom in pixels, around the centre of the 3D view
STEP_DURATION = 0.15  # s of simulation per PACING_PERIOD
PACING_PERIOD = 0.1  # s of wall time
PROGRESS_SCRIPT = "Number(document.querySelector('[role=progressbar]').ariaValueNow)"


class ClockPacer:
    """Holds a lockstep simulation near real time, or still, so that it leaves CPU time for the browser."""

    def __init__(self, graph):
        self.is_running = False
        self._limit_ns = 0
        self._time_ns = 0
        graph.node.create_subscription(Odometry, "sim/ground_truth", self._store_time, 1)
        self._publisher = graph.node.create_publisher(ClockLimit, "sim/clock_limit", 1)
        graph.node.create_timer(PACING_PERIOD, self._publish_limit)

    def _store_time(self, ground_truth):
        self._time_ns = Time.from_msg(ground_truth.header.stamp).nanoseconds

    def _publish_limit(self):
        if self.is_running:
            self._limit_ns = self._time_ns + round(1e9 * STEP_DURATION)
        self._publisher.publish(ClockLimit(holder="probe", limit=Time(nanoseconds=self._limit_ns).to_msg()))


def get_true_position(graph):
    position = graph.get_ground_truth().pose.pose.position
    return [position.x, position.y, position.z]


def check_robot_is_drawn(page, pacer):
    page.get_robot_position()
    page.wait_until(lambda: page.get_node_position("/world/reference/1"), "the reference model")
    pacer.is_running = False
    pixels = np.asarray(page.take_screenshot().crop(ROBOT_REGION))
    pacer.is_running = True
    assert (pixels.min(axis=2) > 140).sum() > 1000  # the background and the grid are darker


def check_driving(graph, page):
    start_position = get_true_position(graph)
    page.hold_key_until("w", lambda: get_true_position(graph)[0] - start_position[0] > 1.0)
    page.page.keyboard.up("w")
    page.wait_until(lambda: graph.status.source == "none", "the end of cmd_vel")
    page.wait_until(
        lambda: math.dist(page.get_robot_position(), get_true_position(graph)) < 0.02, "the same pose"
    )


def check_planner_mode(graph, page):
    page.select_option("Mode", "squat")
    page.wait_until(lambda: get_true_position(graph)[2] < 0.65, "a squat")
    page.select_option("Mode", "automatic")
    page.wait_until(lambda: get_true_position(graph)[2] > 0.72 and graph.status.source == "none", "standing")


def check_clip_and_halt(graph, page, pacer):
    page.select_option("Clip", "walk")
    page.click_button("Play")
    graph.wait_until(lambda: graph.status.source == "clip", "the clip")
    graph.wait_sim_time(1.0)
    pacer.is_running = False
    page.wait_until(lambda: 0 < page.page.evaluate(PROGRESS_SCRIPT) < 100, "the clip's progress")
    page.click_button("Halt")
    pacer.is_running = True
    page.wait_for_text("walk was interrupted")
    assert (graph.status.state, graph.status.fault) == ("active", "")


def check_simulation_controls(graph, page):
    page.click_button("Pause")
    page.wait_for_text("The simulation is paused")
    page.click_button("Resume")
    page.wait_until(lambda: "The simulation is paused" not in page.read_text())
    page.find_input("Push (m/s)").fill("1.5")
    start_y = get_true_position(graph)[1]
    page.click_button("Left")
    page.wait_until(lambda: get_true_position(graph)[1] > start_y + 0.3, "the push")
    assert graph.call_service("sonic/damp").success
    page.wait_for_text(f"Fault (operator): {graph.wait_for_state('damping').cause}")
    page.click_button("Restart")
    page.wait_until(lambda: graph.status.state == "active", "the restart")
    page.wait_until(lambda: math.hypot(*page.get_robot_position()[:2]) < 0.2, "the start pose")


def test_default_page_shows_and_operates_simulation(launch):
    graph = launch("sim", "--lockstep", env={VIEWER_VARIABLE: ""})
    pacer = ClockPacer(graph)
    url = graph.wait_until(lambda: find_url(graph.read_output()), "the URL")
    with launch_chromium() as browser, ViewerPage(browser, url) as page:
        pacer.is_running = True
        page.wait_for_text("active")
        page.click_button("Start")
        page.wait_for_text("sonic/start was rejected: ")
        check_robot_is_drawn(page, pacer)
        check_driving(graph, page)
        check_planner_mode(graph, page)
        check_clip_and_halt(graph, page, pacer)
        check_simulation_controls(graph, page)
        page.page.get_by_role("tab", name="Health").click()
        page.wait_for_text("left_knee")
        assert not page.errors
    assert "Traceback" not in graph.read_output()
