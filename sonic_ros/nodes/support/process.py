"""The life cycle that all node processes share: start-up, threads, signals and exit status."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import psutil
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from sonic_ros.errors import CheckError, InputError
from sonic_ros.launching.generated_files import write_anonymous_file
from sonic_ros.launching.options import LAUNCHER_PID_VARIABLE, Options
from sonic_ros.launching.options_file import read_process_options, remove_options_file
from sonic_ros.launching.output import ignore_output_errors
from sonic_ros.launching.process import SHUTDOWN_TIMEOUT
from sonic_ros.launching.settings import resolve_parameters
from sonic_ros.launching.signals import get_stop_signals
from sonic_ros.nodes.support.parameters import declare_parameters
from sonic_ros.nodes.support.priority import lock_memory, raise_priorities
from sonic_ros.nodes.support.shared_clock import SharedClock
from sonic_ros.parameters.file_writer import format_parameter_file
from sonic_ros.parameters.remapping import NAMESPACE_RULE_SOURCE, NODE_NAME_RULE_SOURCES, RemapRule
from sonic_ros.parameters.ros_arguments import (
    PARAMETER_FILE_FLAG,
    ROS_ARGS_FLAG,
    RosArguments,
    format_remap_arguments,
)
from sonic_ros.text import escape_lines

_GIL_SWITCH_INTERVAL = 0.0002  # s; the default lets one Python thread block the others for 5 ms
_LAUNCHER_POLL_PERIOD = 0.1  # s


class Runtime:
    """The nodes, threads and shutdown state of one process.

    Attributes:
        options: The launch options, with the effective namespace.
        settings: The values of our parameters, after all parameter sources.
        node_arguments: The `cli_args` for a node with `use_global_arguments=False`, starting with `--ros-args`: the
            namespace, the remap rules except those for `__node`, the logging options and the effective parameters,
            including those of the components file.
        stop_event: Set by a stop signal, by the launcher's exit, or by an exception in any thread.
        stop_callback: Called as soon as a stop is requested, possibly in a signal handler.
        error: The first exception that requested a stop.
        has_launcher_exited: The launcher exited without sending a signal. Set before `stop_callback` is called.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        parameters = resolve_parameters(options)
        self.settings = parameters.settings
        arguments = RosArguments.parse(options.ros_arguments)
        self._name_rules = [rule for rule in arguments.remap_rules if rule.source in NODE_NAME_RULE_SOURCES]
        rules = [RemapRule(NAMESPACE_RULE_SOURCE, options.absolute_namespace)]
        rules += [rule for rule in arguments.remap_rules if rule not in self._name_rules]
        parameter_text = format_parameter_file(parameters.get_node_sections(options.use_sim_time))
        self.node_arguments = [
            ROS_ARGS_FLAG,
            *format_remap_arguments(rules),
            *arguments.other_arguments,
            PARAMETER_FILE_FLAG,
            write_anonymous_file(parameter_text),
        ]
        self.stop_event = threading.Event()
        self.stop_callback: Callable[[], None] = lambda: None
        self.error: BaseException | None = None
        self.has_launcher_exited = False
        self._nodes: list[Node] = []
        self._shared_clock: SharedClock | None = None

    def request_stop(self, error: BaseException | None = None) -> None:
        """Call `stop_callback` and set `stop_event`. With an `error`, the exit status is not 0."""
        self.error = self.error or error
        self.stop_callback()
        self.stop_event.set()

    def create_node(self, name: str, settings: Any = None, groups: Iterable[str] = ()) -> Node:
        """Create and register a node, with the `groups` of `settings` as its parameters.

        A `__node` rule replaces `name`, so a process creates only its main node with this method.
        """
        arguments = [*self.node_arguments, *format_remap_arguments(self._name_rules)]
        node = Node(name, cli_args=arguments, use_global_arguments=False)
        self.register_node(node)
        declare_parameters(node, settings, groups)
        return node

    def register_node(self, node: Node) -> None:
        """Give a new node the process's simulated time, and destroy its publishers at exit.

        Call it before an executor has the node. The first registered node must exist until the process exits.
        """
        self._nodes.append(node)
        if self._shared_clock:
            self._shared_clock.attach_node(node)
        elif self.options.use_sim_time:
            self._shared_clock = SharedClock(node)
            self.start_thread(self._shared_clock.run)

    def unregister_node(self, node: Node) -> None:
        """Undo `register_node`, before `node` is destroyed."""
        self._nodes.remove(node)
        if self._shared_clock:
            self._shared_clock.detach_node(node)

    def start_thread(self, target: Callable[[], None]) -> threading.Thread:
        """Run `target` in a new daemon thread."""
        thread = threading.Thread(target=target, daemon=True)
        thread.start()
        return thread

    def start_executor(self, *nodes: Node) -> None:
        """Run the services and callbacks of `nodes` in one new thread, until the process exits."""
        executor = SingleThreadedExecutor()
        for node in nodes:
            executor.add_node(node)
        self.start_thread(executor.spin)

    def enable_realtime_scheduling(self, *priority_threads: threading.Thread) -> None:
        """Call `gc.freeze` and, except in lockstep, request SCHED_FIFO and lock memory.

        Call it once, after initialisation.

        Args:
            priority_threads: Threads to schedule above the calling thread.
        """
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL)
        gc.collect()
        gc.freeze()  # a full collection of the objects from start-up would take several ticks
        if not self.options.lockstep:
            raise_priorities(priority_threads)
            lock_memory()

    def close(self) -> None:
        """Destroy the publishers, so that other DDS participants need not wait for a timeout."""
        for node in self._nodes:
            for publisher in list(node.publishers):
                node.destroy_publisher(publisher)


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _monitor_launcher(runtime: Runtime, launcher_pid: int, options_path: Path) -> None:
    is_direct_child = os.getppid() == launcher_pid  # not under a launch prefix such as gdb
    while os.getppid() == launcher_pid or (not is_direct_child and _is_running(launcher_pid)):
        time.sleep(_LAUNCHER_POLL_PERIOD)
    if not runtime.stop_event.is_set():
        runtime.has_launcher_exited = True
        runtime.request_stop()
    # No launcher is left to kill a process that hangs. This timer needs no GIL, and prints each thread's stack.
    faulthandler.dump_traceback_later(SHUTDOWN_TIMEOUT, exit=True)
    remove_options_file(options_path)


def _install_stop_handlers(runtime: Runtime) -> None:
    def handle_signal(*_: object) -> None:
        runtime.stop_callback()
        # Setting an event inside a handler could deadlock with the wait that the handler interrupted.
        runtime.start_thread(runtime.request_stop)

    for signal_number in get_stop_signals():
        signal.signal(signal_number, handle_signal)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # blocked by scripts/run_node
    threading.excepthook = lambda failure: runtime.request_stop(failure.exc_value)


def _print_error(error: BaseException) -> None:
    if isinstance(error, InputError | CheckError):
        text = f"sonic: {error}"
    else:
        text = "".join(traceback.format_exception(error))
    print(escape_lines(text), file=sys.stderr)


def run_process(main: Callable[[Runtime], int | None]) -> NoReturn:
    """Initialise ROS, call `main`, and exit.

    Args:
        main: Returns the exit status, or None for 0. After an exception in any thread the status is 1, or 2 for
            an `InputError`.
    """
    ignore_output_errors()
    try:
        options, options_path = read_process_options(sys.argv[1:])
        runtime = Runtime(options)
    except InputError as error:
        _print_error(error)
        sys.exit(2)
    # `getppid` alone is not enough: the launcher may have exited during the imports.
    launcher_pid = int(os.environ.get(LAUNCHER_PID_VARIABLE) or os.getppid())
    faulthandler.enable()
    _install_stop_handlers(runtime)
    runtime.start_thread(lambda: _monitor_launcher(runtime, launcher_pid, options_path))
    exit_status = 0
    try:
        rclpy.init(args=runtime.node_arguments, signal_handler_options=SignalHandlerOptions.NO)
        exit_status = main(runtime) or 0
    except Exception as error:
        runtime.request_stop(error)
    if runtime.error:
        _print_error(runtime.error)
        exit_status = 2 if isinstance(runtime.error, InputError) else 1
    try:
        runtime.close()
    finally:
        os._exit(exit_status)  # threads that wait inside DDS, or hang, must not keep the process alive
