"""Entry point of the browser viewer's process."""

import os
import threading

from sonic_ros.nodes.support.priority import set_session_nice_value

_STARTUP_NICE_VALUE = 10  # for the imports, which compete with the controller's start-up
_NICE_VALUE = 3  # below the controller, yet responsive enough on a busy machine to halt the robot


def _lower_priority(nice_value: int) -> None:
    """Lower the priority of the calling thread, and of the threads that it creates."""
    os.nice(nice_value)
    set_session_nice_value(nice_value)


def _preload_modules() -> None:
    _lower_priority(_STARTUP_NICE_VALUE)
    import sonic_ros.nodes.viewer.startup  # noqa: F401


if __name__ == "__main__":
    # In its own thread, since a thread's priority cannot be raised again without privileges.
    preload_thread = threading.Thread(target=_preload_modules, daemon=True)
    preload_thread.start()
    preload_thread.join()
    _lower_priority(_NICE_VALUE)

    from sonic_ros.nodes.support.process import run_process
    from sonic_ros.nodes.viewer.startup import main

    run_process(main)
