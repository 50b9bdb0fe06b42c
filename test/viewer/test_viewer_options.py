"""The selection of the viewer, and of its port."""

import socket

import pytest

from sonic_ros.errors import InputError
from sonic_ros.launching.options import Options
from sonic_ros.launching.viewer_options import VIEWER_VARIABLE, describe_viewer_processes
from sonic_ros.viewer.browser import listener as listener_module
from sonic_ros.viewer.browser.listener import format_url_hint, open_listener

DISPLAY = {"DISPLAY": ":0"}


def plan_viewer(monkeypatch, arguments, environment):
    monkeypatch.delenv(VIEWER_VARIABLE)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    options = Options(namespace="g1", **arguments)
    return describe_viewer_processes(options), options.viewer


@pytest.mark.parametrize(
    ("arguments", "environment", "expected_viewer"),
    [
        ({}, {}, "browser"),
        ({}, DISPLAY, "window"),
        ({}, {"WAYLAND_DISPLAY": "wayland-0"}, "window"),
        ({}, DISPLAY | {VIEWER_VARIABLE: "browser"}, "browser"),
        ({"headless": True}, {VIEWER_VARIABLE: "browser"}, "none"),
        ({"headless": True}, DISPLAY, "none"),
        ({"external_simulator": True}, {}, "none"),
        ({"viewer": "browser"}, DISPLAY | {VIEWER_VARIABLE: "none"}, "browser"),
        ({"command": "real"}, {VIEWER_VARIABLE: "browser"}, "none"),
        ({"command": "real", "viewer": "browser", "viewer_control": True}, {}, "browser"),
    ],
)
def test_viewer_selection(monkeypatch, arguments, environment, expected_viewer):
    processes, viewer = plan_viewer(monkeypatch, arguments, environment)
    assert viewer == expected_viewer
    descriptions = [(process.name, process.namespace, process.is_essential) for process in processes]
    assert descriptions == ([("viewer", "/g1", False)] if expected_viewer == "browser" else [])


@pytest.mark.parametrize(
    ("arguments", "environment", "expected_message"),
    [
        ({"headless": True, "viewer": "browser"}, {}, "headless runs without a viewer"),
        ({"headless": True, "viewer": "window"}, DISPLAY, "headless runs without a viewer"),
        ({"viewer": "window"}, {}, "neither DISPLAY nor WAYLAND_DISPLAY"),
        ({"command": "real", "viewer": "window"}, DISPLAY, "belongs to the built-in simulator"),
        ({"external_simulator": True, "viewer": "window"}, DISPLAY, "belongs to the built-in simulator"),
        ({"command": "real", "viewer_control": True}, {}, "viewer_control applies to the browser viewer"),
        ({"viewer_port": 8080}, DISPLAY, "viewer_port applies to the browser viewer"),
        ({}, {VIEWER_VARIABLE: "rviz"}, "SONIC_VIEWER is 'rviz'"),
    ],
)
def test_contradictory_arguments_are_rejected(monkeypatch, arguments, environment, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_viewer(monkeypatch, arguments, environment)


def test_explicit_port_in_use_is_rejected_at_launch(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other_listener:
        port = other_listener.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: it is in use. Set viewer_port"):
            plan_viewer(monkeypatch, {"viewer_port": port}, {})


def test_second_viewer_takes_next_free_loopback_port(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as first_listener:
        first_port = first_listener.getsockname()[1]
        monkeypatch.setattr(listener_module, "DEFAULT_PORT", first_port)
        with open_listener() as listener:
            address, port = listener.getsockname()
            hint = format_url_hint(listener)
    assert address == "127.0.0.1"
    assert port > first_port
    assert f"http://127.0.0.1:{port} " in hint
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in hint
