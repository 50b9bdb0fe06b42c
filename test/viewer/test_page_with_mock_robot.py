"""The viewer process of `sonic real` in Chromium. The test's node stands in for the controller and the drivers."""

import contextlib
import functools
import http.server
import math
import select
import socket
import sys
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, TransformStamped, Twist
from rclpy.action import ActionServer
from sensor_msgs.msg import Image, JointState, PointCloud2, PointField
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from sonic_ros.action import PlayMotion
from sonic_ros.launching.options import Options
from sonic_ros.launching.options_file import remove_options_file, write_options_file
from sonic_ros.msg import Capabilities, Locomotion, PlanRequest, Status
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.srv import Prepare
from support.browser import ViewerPage, find_free_port, find_url, launch_chromium

MARKUP = '<img src=x id="injected"> **bold** [link](/x)'
CLIP_NAMES = [*(f"clip_{index:04}" for index in range(1999)), MARKUP]
SILENCE_DURATION = 1.0  # s without a command, after which a stream counts as ended
DRIVE_BY_SOCKET_SCRIPT = """() => {
    const socket = new WebSocket(`ws://${location.host}/input`);
    socket.onmessage = (event) => socket.send(JSON.stringify(
        {time: JSON.parse(event.data).time, axes: [1, 0, 0], is_visible: true, is_space_pressed: false}));
}"""
OPEN_SOCKET_SCRIPT = """(url) => new Promise((resolve) =>
    Object.assign(new WebSocket(url), {onopen: () => resolve("open"), onerror: () => resolve("refused")}))"""
MOVE_FOCUS_SCRIPT = "document.body.appendChild(document.createElement('iframe')).contentWindow.focus()"
ARROW_PIXEL_SCRIPT = """(name) => {
    const {nodeRefFromName, camera, canvas} = window.__viserMutable;
    const node = nodeRefFromName[name];
    const point = node?.localToWorld(node.position.clone().set(0, 0, 0.2)).project(camera);
    return point && [canvas.clientWidth * (1 + point.x) / 2, canvas.clientHeight * (1 - point.y) / 2];
}"""
CAMERA_POSITION_SCRIPT = "window.__viserMutable.camera.position.toArray()"


class PortForwarder:
    """Forwards another loopback port to `port`, as `ssh -L` does.

    Attributes:
        url: The forwarded URL.
        is_frozen: Keep the connections open, and hold back their data.
    """

    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://localhost:{self._listener.getsockname()[1]}"
        self.is_frozen = False
        self._is_closed = False
        self._thread = threading.Thread(target=self._forward_data, daemon=True)
        self._thread.start()

    def _forward_data(self):
        peers = {}
        while not self._is_closed:
            for source in select.select([] if self.is_frozen else [self._listener, *peers], [], [], 0.05)[0]:
                if source is self._listener:
                    client = source.accept()[0]
                    peers[client] = socket.create_connection(("127.0.0.1", self._port))
                    peers[peers[client]] = client
                elif source in peers and not self._copy_data(source, peers[source]):
                    peers.pop(peers[source]).close()
                    peers.pop(source).close()
        for connection in (self._listener, *peers):
            connection.close()

    def _copy_data(self, source, destination):
        with contextlib.suppress(ConnectionError):
            data = source.recv(1 << 20)
            destination.sendall(data)
            return bool(data)
        return False

    def close(self):
        self._is_closed = True
        self._thread.join()


class MockController:
    """Records the viewer's commands, rejects `sonic/start`, and reports a robot at x = 2 m."""

    def __init__(self, graph):
        self.graph = graph
        node = graph.node
        self.requests = []
        self.velocities = graph.collect_messages("cmd_vel", Twist)
        self.locomotions = graph.collect_messages("sonic/locomotion", Locomotion)
        self.wrist_targets = graph.collect_messages("sonic/targets/left_wrist", PoseStamped)
        for name in ("halt", "damp", "start", "reset", "prepare"):
            self._create_service(Prepare if name == "prepare" else Trigger, name)
        self._action_server = ActionServer(node, PlayMotion, "sonic/play_motion", self._play_clip)
        status = Status(state="active", source="none", motion=MARKUP, warnings=[f"heat: {MARKUP}"])
        capabilities = Capabilities(
            clips=CLIP_NAMES, planner_modes=["walk", "squat"], accepts_velocity=True, accepts_targets=True
        )
        self.status_publisher = node.create_publisher(Status, "sonic/status", LATCHED_QOS)
        self.status_publisher.publish(status)
        node.create_publisher(Capabilities, "sonic/capabilities", LATCHED_QOS).publish(capabilities)
        self._streams = {
            topic: (node.create_publisher(type(message), topic, 1), message)
            for topic, message in self._create_streamed_messages().items()
        }
        self.stopped_topics = set()
        node.create_timer(0.1, self._publish_streams)

    def _publish_streams(self):
        for topic, (publisher, message) in self._streams.items():
            if topic not in self.stopped_topics:
                publisher.publish(message)
        # As the driver of a third-party hand does.
        self._streams["joint_states"][0].publish(JointState(name=["gripper_joint"], position=[0.1]))

    def _create_streamed_messages(self):
        transform = TransformStamped(child_frame_id=f"{self.graph.namespace[1:]}/base_link")
        transform.header.frame_id = f"{self.graph.namespace[1:]}/odom"
        transform.transform.translation.x = 2.0
        transform.transform.translation.z = 0.8
        fields = [
            PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32)
            for index, name in enumerate("xyz")
        ]
        return {
            "/tf": TFMessage(transforms=[transform]),
            "joint_states": JointState(name=["left_knee_joint"], position=[0.5]),
            "sonic/plan_request": PlanRequest(facing=[0.0, 1.0, 0.0]),
            "livox/lidar": PointCloud2(fields=fields, point_step=12, data=np.float32([0, 0, 1]).tobytes()),
            "camera/camera/color/image_raw": Image(
                height=3, width=4, step=12, encoding="rgb8", data=bytes(36)
            ),
        }

    def _create_service(self, service_type, name):
        def handle_request(request, response):
            self.requests.append(f"{name} supported={request.supported}" if name == "prepare" else name)
            response.success = name != "start"
            response.message = MARKUP
            return response

        self.graph.node.create_service(service_type, f"sonic/{name}", handle_request)

    def _play_clip(self, goal_handle):
        self.requests.append(f"play {goal_handle.request.clip}")
        goal_handle.succeed()
        return PlayMotion.Result(success=True)

    def has_subscriber(self, topic):
        return self._streams[topic][0].get_subscription_count() > 0

    def wait_for_silence(self, messages):
        """Wait until nothing is appended to `messages` for `SILENCE_DURATION`."""

        def is_silent():
            message_count = len(messages)
            time.sleep(SILENCE_DURATION)
            return len(messages) == message_count

        self.graph.wait_until(is_silent, "the end of the commands")


@pytest.fixture
def start_viewer(launch):
    """A factory that takes launch options, and returns the `MockController`, the page and its `PortForwarder`."""
    with contextlib.ExitStack() as cleanup:

        def start(**arguments):
            port = find_free_port()
            options = Options(
                command="real", viewer="browser", viewer_port=port, namespace=f"g{port}", **arguments
            )
            options_path = write_options_file(options)
            cleanup.callback(remove_options_file, options_path)
            graph = launch(
                lambda _: ["--ros-args", "--params-file", options_path],
                program=(sys.executable, "-m", "sonic_ros.nodes.viewer"),
                namespace=options.absolute_namespace,
            )
            controller = MockController(graph)
            url = graph.wait_until(lambda: find_url(graph.read_output()), "the URL")
            forwarder = cleanup.enter_context(contextlib.closing(PortForwarder(urlsplit(url).port)))
            page = cleanup.enter_context(ViewerPage(cleanup.enter_context(launch_chromium()), forwarder.url))
            page.wait_for_text(f"heat: {MARKUP}")
            return controller, page, forwarder

        yield start


def start_driving(controller, page, messages=None, is_moving=lambda twist: twist.linear.x > 0):
    messages = controller.velocities if messages is None else messages
    messages.clear()
    page.hold_key_until("w", lambda: messages and is_moving(messages[-1]))


def wait_for_stop(controller, messages=None, is_stop=lambda twist: twist == Twist()):
    """Wait until the commands have ended with a stop. Silence alone could be a viewer that the load has stalled."""
    messages = controller.velocities if messages is None else messages
    controller.graph.wait_until(lambda: is_stop(messages[-1]), "the stop command")
    controller.wait_for_silence(messages)
    assert is_stop(messages[-1])


def check_confirmations(controller, page):
    page.click_button("Damp")
    page.wait_for_text("A standing robot collapses")
    page.click_button("Cancel")
    page.click_button("Prepare")
    assert page.page.get_by_role("button", name="Take over the motors").is_disabled()
    page.find_input("The robot is supported").click()
    page.click_button("Take over the motors")
    page.wait_until(lambda: controller.requests)
    assert controller.requests == ["prepare supported=True"]
    page.click_button("Damp")
    page.click_button("Damp the robot")
    page.wait_until(lambda: "damp" in controller.requests)


def check_text_stays_text(controller, page):
    page.click_button("Start")
    page.wait_for_text(f"sonic/start was rejected: {MARKUP}")
    page.wait_for_text("the first 100 of 2000")
    page.find_input("Filter").fill("IMG bold")
    page.select_option("Clip", MARKUP)
    page.click_button("Play")
    page.wait_until(lambda: f"play {MARKUP}" in controller.requests)
    assert page.page.locator("#injected, a[href='/x']").count() == 0


def drag_left_wrist_up(page):
    """Drag the vertical arrow of the wrist's handle. Return False if the page does not have the handle yet."""
    pixel = page.page.evaluate(ARROW_PIXEL_SCRIPT, "/world/bodies/1/left_wrist_handle")
    if pixel:
        page.page.mouse.move(*pixel)
        page.page.mouse.down()
        page.page.mouse.move(pixel[0], pixel[1] - 30, steps=3)
        page.page.mouse.up()
        page.page.wait_for_timeout(500)
    return bool(pixel)


def check_planner_mode_and_wrists(controller, page):
    locomotions = controller.locomotions
    page.select_option("Mode", "walk")
    start_driving(controller, page, locomotions, lambda command: command.direction.y)
    page.page.keyboard.up("w")
    command = next(command for command in locomotions if command.direction.y)
    assert (command.mode, command.direction.y) == ("walk", pytest.approx(1))  # along the planner's facing
    wait_for_stop(controller, locomotions, lambda command: command.mode == "idle")
    page.select_option("Mode", "squat")
    page.find_input("Drag the wrists").click()
    page.wait_until(lambda: locomotions[-1].mode == "squat" and controller.wrist_targets)
    position = controller.wrist_targets[-1].pose.position
    assert (position.x, position.y) == pytest.approx((0.38, 0.13), abs=0.02)  # the hand, with the arm at zero
    page.wait_until(
        lambda: drag_left_wrist_up(page) and controller.wrist_targets[-1].pose.position.z > position.z + 0.05
    )
    page.click_button("Halt")
    controller.wait_for_silence(locomotions)
    controller.wait_for_silence(controller.wrist_targets)
    assert locomotions[-1].mode == "squat"  # a halt does not make the robot stand up


def check_space_halts_unless_it_is_text(controller, page):
    dropdown = page.find_input("Clip")
    dropdown.click()
    dropdown.press("Space")
    assert dropdown.input_value().count(" ") == MARKUP.count(" ") + 1
    dropdown.press("Escape")
    for field in (dropdown, page.find_input("Speed (%)")):
        controller.requests.clear()
        field.press("Space")
        page.wait_until(lambda: "halt" in controller.requests)
        field.blur()


def check_driving_stops(controller, page, forwarder):
    camera_position = page.page.evaluate(CAMERA_POSITION_SCRIPT)
    start_driving(controller, page)
    page.page.keyboard.up("w")
    wait_for_stop(controller)

    start_driving(controller, page)
    page.click_button("Halt")  # with the key still held
    wait_for_stop(controller)
    page.page.keyboard.up("w")

    start_driving(controller, page)
    halted_status = Status(
        state="active", source="none", warnings=["blocked: cmd_vel, by another client's halt"]
    )
    controller.status_publisher.publish(halted_status)
    wait_for_stop(controller)
    page.page.keyboard.up("w")

    bounds = page.page.locator("#sonic-joystick").bounding_box()

    def push_joystick():
        page.page.mouse.up()
        page.page.mouse.move(bounds["x"] + bounds["width"] / 4, bounds["y"] + bounds["height"] / 4)
        page.page.mouse.down()
        page.page.wait_for_timeout(300)
        return controller.velocities[-1].linear.x > 0 and controller.velocities[-1].angular.z > 0

    page.wait_until(push_joystick, "a left turn")
    page.page.mouse.up()
    wait_for_stop(controller)

    start_driving(controller, page)
    page.page.evaluate(MOVE_FOCUS_SCRIPT)
    wait_for_stop(controller)
    assert math.dist(page.page.evaluate(CAMERA_POSITION_SCRIPT), camera_position) < 1e-3
    page.page.evaluate("window.focus()")

    start_driving(controller, page)
    forwarder.is_frozen = True
    wait_for_stop(controller)
    page.wait_for_text("No connection to the viewer")
    forwarder.is_frozen = False

    start_driving(controller, page)
    forwarder.close()
    wait_for_stop(controller)


def test_controls_with_viewer_control(start_viewer):
    controller, page, forwarder = start_viewer(viewer_control=True)
    page.wait_until(lambda: controller.has_subscriber("joint_states"))
    check_confirmations(controller, page)
    check_text_stays_text(controller, page)
    check_planner_mode_and_wrists(controller, page)
    check_space_halts_unless_it_is_text(controller, page)
    check_driving_stops(controller, page, forwarder)
    assert not page.errors


def check_sensors_on_demand(controller, page):
    topics = {"Lidar": "livox/lidar", "Camera": "camera/camera/color/image_raw"}
    assert not any(map(controller.has_subscriber, topics.values()))
    page.page.get_by_role("tab", name="View").click()
    for label in topics:
        page.find_input(label).click()
    page.wait_for_text("Head camera")
    # The lidar is upside down, 1.27 m above the floor.
    page.wait_until(
        lambda: (page.get_node_position("/world/points") or [0, 0, 0])[2] == pytest.approx(0.27, abs=0.02)
    )
    page.find_input("Lidar").click()
    page.wait_until(lambda: not controller.has_subscriber(topics["Lidar"]))
    assert controller.has_subscriber(topics["Camera"])


def check_stale_data_is_not_shown_as_live(controller, page):
    controller.stopped_topics = {"joint_states", "camera/camera/color/image_raw"}
    page.wait_for_text("The robot's pose is not arriving")
    page.wait_for_text("No recent image")
    page.wait_until(lambda: "Head camera" not in page.read_text())
    controller.stopped_topics = set()
    page.wait_for_text("Head camera")
    page.wait_until(lambda: "pose is not arriving" not in page.read_text())


def check_other_site_is_refused(page, url, directory):
    (directory / "index.html").write_text(f'<iframe src="{url}"></iframe>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        other_page = page.page.context.browser.new_page()
        other_page.goto(f"http://127.0.0.1:{other_site.server_port}/")
        other_site.shutdown()
    assert other_page.frames[1].url.startswith("chrome-error:")
    socket_url = url.replace("http:", "ws:") + "/input"
    assert other_page.evaluate(OPEN_SOCKET_SCRIPT, socket_url) == "refused"
    assert page.page.evaluate(OPEN_SOCKET_SCRIPT, socket_url) == "open"
    other_page.context.close()


def test_real_robot_is_watch_only_by_default(start_viewer, tmp_path):
    controller, page, forwarder = start_viewer()
    page.wait_until(
        lambda: page.get_robot_position() == pytest.approx([2, 0, 0.8]), "the robot at its odometry"
    )
    assert "Prepare" not in page.read_text()
    page.page.keyboard.press("Space")
    page.wait_until(lambda: controller.requests)
    check_sensors_on_demand(controller, page)
    check_stale_data_is_not_shown_as_live(controller, page)
    check_other_site_is_refused(page, forwarder.url, tmp_path)

    page.page.evaluate(DRIVE_BY_SOCKET_SCRIPT)  # the page itself offers no driving
    page.wait_for_text("Rejected: this page can only watch and halt")
    assert controller.graph.node.count_publishers("cmd_vel") == 0
    assert set(controller.requests) == {"halt"}
    assert not page.errors
    assert {urlsplit(url.removeprefix("blob:")).netloc for url in page.request_urls} == {
        urlsplit(forwarder.url).netloc
    }

    page.close()
    topics = ("joint_states", "camera/camera/color/image_raw")
    controller.graph.wait_until(lambda: not any(map(controller.has_subscriber, topics)), "unsubscription")
