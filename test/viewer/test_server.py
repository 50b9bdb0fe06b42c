"""The page's server, from clients that are not browsers: whom it accepts, and which input counts."""

import http.client
import json
import socket
import threading
import time

import msgpack
import psutil
import pytest
import viser
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sonic_ros.viewer.browser import input_channel
from sonic_ros.viewer.browser.input_channel import DriveAxes
from sonic_ros.viewer.browser.server import PageServer
from support.browser import TIMEOUT

FORWARD = [1, 0, 0]


@pytest.fixture(scope="module")
def server():
    page_server = PageServer(socket.create_server(("127.0.0.1", 0)), "test")
    yield page_server
    page_server.stop()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fetch_page(server, path="/", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.get_port(), timeout=TIMEOUT)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    response.read()
    return response


def open_websocket(server, path, host="localhost:9", origin="http://localhost:9"):
    """Connect to `server`. `host` is only the header, as after `ssh -L` from another port."""
    return connect(
        f"ws://{host}{path}",
        sock=socket.create_connection(("127.0.0.1", server.get_port())),
        origin=origin,
        subprotocols=[f"viser-v{viser.__version__}"],
        open_timeout=TIMEOUT,
        max_size=None,
    )


def format_report(poll_time, axes, **fields):
    return json.dumps(
        {"time": poll_time, "axes": axes, "is_visible": True, "is_space_pressed": False} | fields
    )


def send_report(server, websocket, poll_time, axes, **fields):
    """Send a report, and wait until the server has stored it."""
    is_received = threading.Event()
    server.inputs.space_callback = is_received.set
    websocket.send(format_report(poll_time, axes, is_space_pressed=True, **fields))
    assert is_received.wait(TIMEOUT)


def test_server_opens_no_other_listener():
    def list_listeners():
        connections = psutil.Process().net_connections("tcp")
        return {tuple(connection.laddr) for connection in connections if connection.status == "LISTEN"}

    listener = socket.create_server(("127.0.0.1", 0))
    expected_listeners = list_listeners()
    page_server = PageServer(listener, "test")
    listeners = list_listeners()
    page_server.stop()
    assert listeners == expected_listeners


@pytest.mark.parametrize("path", ["/", "/input"])
@pytest.mark.parametrize("host", ["localhost:9", "127.0.0.1:18080", "[::1]:8080"])
def test_own_origin_is_accepted_on_any_forwarded_port(server, host, path):
    with open_websocket(server, path, host, f"http://{host}") as websocket:
        assert websocket.recv(TIMEOUT)


@pytest.mark.parametrize("path", ["/", "/input"])
@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("localhost:9", "https://site.invalid"),
        ("localhost:9", "http://localhost:10"),  # another local server's page
        ("localhost:9", "http://localhost:9.site.invalid"),
        ("localhost:9", "null"),  # a file, or a sandboxed frame
        ("localhost:9", None),
        ("site.invalid:9", "http://site.invalid:9"),  # DNS rebinding
        ("localhost.site.invalid:9", "http://localhost.site.invalid:9"),
    ],
)
def test_foreign_websocket_is_refused(server, host, origin, path):
    with pytest.raises(InvalidStatus, match="403"):
        open_websocket(server, path, host, origin)


def test_page_is_served_only_to_loopback_names_and_cannot_be_framed(server):
    response = fetch_page(server)
    assert response.status == 200
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert fetch_page(server, Host="site.invalid").status == 403
    assert fetch_page(server, Origin="https://site.invalid").status == 403
    assert fetch_page(server, "/server.py").status == 404


def test_query_cannot_select_another_scene_source(server):
    response = fetch_page(server, "/?playbackPath=data:,")
    assert (response.status, response.headers["Location"]) == (303, "/")


def test_share_request_opens_no_tunnel(server, monkeypatch):
    tunnel_arguments = []
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *arguments: tunnel_arguments.append(arguments))
    is_handled = threading.Event()
    request_share_url = server.request_share_url

    def handle_request():
        try:
            request_share_url()
        finally:
            is_handled.set()

    monkeypatch.setattr(server, "request_share_url", handle_request)
    with open_websocket(server, "/") as websocket:
        websocket.send(msgpack.packb({"type": "ShareUrlRequest"}))
        assert is_handled.wait(TIMEOUT)
    assert not tunnel_arguments


def test_input_counts_only_while_fresh_visible_and_connected(server, monkeypatch):
    monkeypatch.setattr(input_channel, "INPUT_TIMEOUT", 1000.0)
    inputs = server.inputs
    with open_websocket(server, "/input") as idle_page, open_websocket(server, "/input") as page:
        poll_time = json.loads(page.recv(TIMEOUT))["time"]
        send_report(server, page, poll_time - 1001, FORWARD)  # delayed by a frozen connection
        assert inputs.get_axes() is None
        send_report(server, page, poll_time, FORWARD, is_visible=False)
        assert (inputs.get_axes(), inputs.has_visible_page) == (None, False)
        send_report(server, idle_page, poll_time, [0, 0, 0])
        send_report(server, page, poll_time, FORWARD)
        assert inputs.get_axes() == DriveAxes(forward=1)
        page.close()
        wait_until(lambda: inputs.get_axes() == DriveAxes())
    wait_until(lambda: not inputs.has_visible_page)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        pytest.param("[" * 50_000, id="nested"),
        format_report(0, [2, 0, 0]),
        format_report(0, [float("nan"), 0, 0]),
        format_report(0, [0, 0, 0, 0]),
        format_report(float("inf"), FORWARD),
    ],
)
def test_invalid_report_closes_connection(server, text):
    with open_websocket(server, "/input") as websocket:
        websocket.send(text)
        deadline = time.monotonic() + TIMEOUT
        with pytest.raises(ConnectionClosed, match="invalid report"):
            while time.monotonic() < deadline:
                websocket.recv(TIMEOUT)
    assert server.inputs.get_axes() is None
