"""On PYTHONPATH, this lets a test inject a fault into a controller process by sending it a signal."""

import signal
import sys
import threading
import time

CRASH_SIGNAL = signal.SIGRTMIN
CRASH_THREAD_SIGNAL = signal.SIGRTMIN + 1
HANG_SIGNAL = signal.SIGRTMIN + 2
SLOW_DOWN_SIGNAL = signal.SIGRTMIN + 3
CRASH_REPORTER_SIGNAL = signal.SIGRTMIN + 4
TICK_DELAY = 0.021  # s; longer than the control period


def raise_error(*_):
    raise RuntimeError("injected fault")


def inject_tick_delay(*_):
    from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage

    publish_control_state = LowCmdWriterStage.publish_control_state

    def publish_delayed_control_state(*arguments):
        time.sleep(TICK_DELAY)
        publish_control_state(*arguments)

    LowCmdWriterStage.publish_control_state = publish_delayed_control_state


def inject_reporter_error(*_):
    from sonic_ros.nodes.components.reporter import Reporter

    Reporter._take_warnings = raise_error


if "sonic_ros.nodes.controller" in sys.orig_argv:
    signal.signal(CRASH_SIGNAL, raise_error)
    signal.signal(CRASH_THREAD_SIGNAL, lambda *_: threading.Thread(target=raise_error).start())
    signal.signal(HANG_SIGNAL, lambda *_: time.sleep(3600))
    signal.signal(SLOW_DOWN_SIGNAL, inject_tick_delay)
    signal.signal(CRASH_REPORTER_SIGNAL, inject_reporter_error)
