"""Runs the real `sonic` command, and observes it from an external ROS node."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import rclpy
import yaml
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from std_srvs.srv import Trigger

from sonic_ros.msg import Status
from sonic_ros.nodes.support.qos import LATCHED_QOS

SONIC_PROGRAM = (sys.executable, "-m", "sonic_ros")
TIMEOUT = float(os.environ.get("SONIC_TEST_TIMEOUT", 90))  # s of wall time; no test depends on elapsed time
# CPU load must not trigger the guards that use the wall clock. The tests of those guards override these values.
RELAXED_TIMING_PARAMETERS = {
    "guards.stall_timeout": 5.0,
    "guards.state_timeout": 5.0,
    "guards.state_warn": 5.0,
    "guards.overrun_time": 600.0,
}


def _is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Graph:
    """A running `sonic` command, and a probe node in its namespace.

    Args:
        directory: A directory to create, for the parameter file, the output and the recordings.
        command: The subcommand, or a function from the parameter file's path to all arguments of `program`.
        arguments: The subcommand's arguments.
        params: ROS parameter values by name.
        namespace: The ROS namespace; by default a random one.
        env: Environment variables to add.
        prefix: A wrapper command, such as `["nohup"]`.
        program: The command line that precedes the arguments.
        stdin: The program's standard input.
    """

    def __init__(
        self,
        directory,
        command,
        *arguments,
        params=None,
        namespace=None,
        env=None,
        prefix=(),
        program=SONIC_PROGRAM,
        stdin=None,
    ):
        directory.mkdir()
        self.directory = directory
        self.namespace = namespace or f"/test_{secrets.token_hex(4)}"
        parameter_file = directory / "params.yaml"
        parameters = RELAXED_TIMING_PARAMETERS | (params or {})
        parameter_file.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
        if callable(command):
            argv = command(parameter_file)
        else:
            argv = [command, "--namespace", self.namespace, "--params-file", parameter_file, *arguments]
        with (directory / "output.txt").open("w") as output_file:
            self.process = subprocess.Popen(
                [*prefix, *program, *map(str, argv)],
                stdin=stdin,
                stdout=output_file,
                stderr=subprocess.STDOUT,
                env=os.environ | {"XDG_DATA_HOME": str(directory)} | (env or {}),
            )
        self._context = rclpy.Context()
        rclpy.init(context=self._context)
        self.node = rclpy.create_node("probe", namespace=self.namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients = {}
        self._publishers = {}
        self._children = {}
        self._is_closed = False
        self.statuses = self.collect_messages("sonic/status", Status, LATCHED_QOS)
        self._ground_truths = self.collect_messages("sim/ground_truth", Odometry)
        self._thread = threading.Thread(target=self._spin_executor)
        self._thread.start()

    def _spin_executor(self):
        while not self._is_closed:
            self._executor.spin_once(timeout_sec=0.05)

    @property
    def status(self):
        """The latest `sonic/status` message, or an empty one."""
        return self.statuses[-1] if self.statuses else Status()

    def read_output(self):
        """Return the command's stdout and stderr so far."""
        return (self.directory / "output.txt").read_text()

    def get_ground_truth(self):
        """Return the latest `sim/ground_truth` message, waiting for the first."""
        return self.wait_until(lambda: self._ground_truths, "ground truth")[-1]

    def collect_messages(self, topic, message_type, qos=qos_profile_sensor_data, raw=False):
        """Subscribe to `topic`, and return a list to which each message is appended."""
        messages = []
        self.node.create_subscription(
            message_type, topic, lambda message: messages.append(message), qos, raw=raw
        )
        return messages

    def wait_until(self, condition, description="the condition", on_poll=lambda: None):
        """Poll until `condition()` is truthy, and return its result. Call `on_poll()` between polls."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            result = condition()
            if result:
                return result
            assert time.monotonic() < deadline, (
                f"timed out waiting for {description}\n{self.status}\n{self.read_output()[-3000:]}"
            )
            if self.process.poll() is not None and not self.get_running_children():
                deadline = min(deadline, time.monotonic() + 5)
            on_poll()
            time.sleep(0.01)

    def wait_for_state(self, state):
        """Wait until the controller reports `state`, and return the latest status."""
        self.wait_until(lambda: self.status.state == state, f"the state {state}")
        return self.status

    def wait_sim_time(self, duration, on_poll=lambda: None):
        """Wait until the ground truth's timestamp, simulated time in lockstep, advances by `duration` s."""

        def get_time():
            stamp = self.get_ground_truth().header.stamp
            return stamp.sec + stamp.nanosec / 1e9

        end_time = get_time() + duration
        self.wait_until(lambda: get_time() >= end_time, f"{duration} s of simulation", on_poll)

    def call_service(self, name, service_type=Trigger, /, **fields):
        """Call the service `name` with the request `fields`, and return the response."""
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name)
        self.wait_until(self._clients[name].service_is_ready, name)
        future = self._clients[name].call_async(service_type.Request(**fields))
        self.wait_until(future.done, f"a response from {name}")
        return future.result()

    def call_in_executor(self, function, *arguments):
        """Return `function(*arguments)`, called in the executor's thread.

        An action client registers a request after sending it, so from another thread it can miss the response.
        """
        task = self._executor.create_task(function, *arguments)
        self.wait_until(task.done, f"the executor to call {function.__name__}")
        return task.result()

    def publish_message(self, topic, message):
        """Publish `message`. The first call for a topic waits for a subscriber."""
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(type(message), topic, 10)
            self.wait_until(self._publishers[topic].get_subscription_count, f"a subscriber to {topic}")
            time.sleep(0.3)  # the subscriber matches the publisher later, and drops messages until then
        self._publishers[topic].publish(message)

    def find_child(self, name):
        """Return the only child process whose command line contains `name`."""
        (match,) = [
            child
            for child in self.get_children()
            if child.is_running() and name in " ".join(child.cmdline()[1:])
        ]
        return match

    def get_children(self):
        """Return every child process observed so far, including those that have exited."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._children |= {child.pid: child for child in psutil.Process(self.process.pid).children()}
        return list(self._children.values())

    def get_running_children(self):
        """Return the child processes that have not exited."""
        return list(filter(_is_running, self.get_children()))

    def wait_for_exit(self, signal_number=None):
        """Send `signal_number`, if any, wait for the command to exit, and return its exit status."""
        self.get_children()  # record them before they are reparented
        if signal_number:
            self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT)

    def list_recordings(self):
        """Return the paths of the recordings, sorted by name."""
        return sorted(self.directory.glob("sonic_ros/recordings/*.mcap"))

    def close(self):
        """Kill all processes, and destroy the probe node."""
        for child in self.get_children():
            with contextlib.suppress(psutil.NoSuchProcess):
                options_files = [word for word in child.cmdline() if word.endswith(".sonic_options.yaml")]
                child.kill()
                for path in options_files:  # no process is left to remove it
                    Path(path).unlink(missing_ok=True)
        self.wait_for_exit(signal.SIGKILL)
        self._is_closed = True
        self._thread.join()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)
