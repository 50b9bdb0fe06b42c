"""A lockstep simulation that runs in the test process, so that a test can act on every tick under any load."""

import contextlib
import signal
import socket

import psutil
import rclpy

from sonic_ros.launching.options import Options
from sonic_ros.nodes.simulator.node import Simulator
from sonic_ros.nodes.support.process import Runtime


def find_free_port():
    """Return an unused TCP port on the loopback interface."""
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def _find_simulator(graph):
    with contextlib.suppress(ValueError, psutil.NoSuchProcess):  # not yet started, or a child just exited
        return graph.find_child("simulator")


def run_scripted_simulation(graph, script, **options):
    """Suspend the graph's simulator, and run one in this process until `script` returns.

    Args:
        graph: A `sonic sim --lockstep` graph.
        script: A generator function that takes the `SimulatedG1`. Each `yield` advances one tick.
        options: Additional fields of `Options`.
    """
    graph.wait_until(lambda: _find_simulator(graph), "the simulator").send_signal(signal.SIGSTOP)
    rclpy.init()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(rclpy.shutdown)
        runtime = Runtime(Options(namespace=graph.namespace, lockstep=True, use_sim_time=True, **options))
        simulator = Simulator(runtime)
        cleanup.callback(simulator.node.destroy_node)  # a leftover /clock would fail the next test
        simulator.robot.data.time = 1000.0  # later than any timestamp from the suspended simulator
        script_steps = script(simulator.robot)

        def advance_script():
            if next(script_steps, StopIteration) is StopIteration:
                runtime.stop_event.set()

        simulator.loop.on_tick = advance_script
        simulator.loop.run()
        assert runtime.stop_event.is_set(), (
            f"the simulation ended early\n{graph.status}\n{graph.read_output()[-2000:]}"
        )


def step_ticks(tick_count, on_tick=lambda: None):
    """Yield `tick_count` times, calling `on_tick()` before each."""
    for _ in range(tick_count):
        on_tick()
        yield


def step_until(condition, on_tick=lambda: None, max_ticks=5000):
    """Call `on_tick()` and yield until `condition()` is true. Fail after `max_ticks`."""
    for _ in range(max_ticks):
        if condition():
            return
        on_tick()
        yield
    raise AssertionError(f"the condition was not met within {max_ticks} ticks")
