"""The browser viewer's CPU time with and without a page, and its effect on the time from launch to standing."""

import statistics
import time

from geometry_msgs.msg import Twist, Vector3

from benchmarks.common import launch_graph, print_row
from support.browser import ViewerPage, find_url, launch_chromium

DURATION = 5  # s for each measurement
LAUNCH_COUNT = 2
CIRCLE_TWIST = Twist(linear=Vector3(x=0.3), angular=Vector3(z=0.6))  # it fits between the furniture


def measure_cpu_usage(process, on_poll=lambda: None):
    process.cpu_percent()
    deadline = time.monotonic() + DURATION
    while time.monotonic() < deadline:
        on_poll()
        time.sleep(0.1)
    return f"{process.cpu_percent():.1f} % of a core, {process.memory_info().rss / 1e6:.0f} MB"


def benchmark_cpu_usage():
    arguments = ("--viewer", "browser", "--scene", "room", "--sensors", "lidar,camera")
    with launch_graph("sim", *arguments) as graph, launch_chromium() as browser:
        graph.wait_for_state("active")
        url = graph.wait_until(lambda: find_url(graph.read_output()))
        viewer = graph.find_child("nodes.viewer")
        print_row("Viewer, before the first page", measure_cpu_usage(viewer))
        start_time = time.monotonic()
        with ViewerPage(browser, url) as page:
            page.get_robot_position()
            print_row(
                "Viewer, first page load", f"{time.monotonic() - start_time:.1f} s", "until it has the robot"
            )
            page.wait_for_text("Head camera")

            def walk_in_circle():
                graph.publish_message("cmd_vel", CIRCLE_TWIST)

            print_row("Viewer, walking, with lidar and camera", measure_cpu_usage(viewer, walk_in_circle))
            page.page.get_by_role("tab", name="View").click()
            for label in ("Lidar", "Camera"):
                page.find_input(label).click()
            print_row("Viewer, walking, without sensors", measure_cpu_usage(viewer, walk_in_circle))
        time.sleep(1)
        print_row("Viewer, after the page is closed", measure_cpu_usage(viewer))
        assert graph.status.state == "active", graph.status


def measure_startup_time(viewer):
    start_time = time.monotonic()
    with launch_graph("sim", "--viewer", viewer) as graph:
        graph.wait_for_state("active")
        return time.monotonic() - start_time


def benchmark_startup():
    durations = [(measure_startup_time("browser"), measure_startup_time("none")) for _ in range(LAUNCH_COUNT)]
    with_viewer, without_viewer = map(statistics.mean, zip(*durations, strict=True))
    print_row(
        "Launch to standing, with the viewer", f"{with_viewer:.2f} s", f"without: {without_viewer:.2f} s"
    )


if __name__ == "__main__":
    benchmark_cpu_usage()
    benchmark_startup()
