"""Prints the page's URL, and loads the viewer only when a browser first connects."""

import select

from sonic_ros.nodes.support.process import Runtime
from sonic_ros.viewer.browser.listener import format_url_hint, open_listener

_STOP_POLL_PERIOD = 0.2  # s


def main(runtime: Runtime) -> None:
    """Run the viewer until the process is asked to stop."""
    listener = open_listener(runtime.options.viewer_port)
    print(format_url_hint(listener), flush=True)
    while not select.select([listener], [], [], _STOP_POLL_PERIOD)[0]:
        if runtime.stop_event.is_set():
            return
    from sonic_ros.nodes.viewer.node import Viewer

    Viewer(runtime, listener).run(runtime.stop_event)
