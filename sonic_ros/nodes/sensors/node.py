"""Rebuilds the world from `sim/world_state`, and drives the sensors' outputs."""

import functools
from collections.abc import Callable, Iterator, Sequence

from rclpy.node import Node

from sonic_ros.launching.sensor_options import CAMERA_SENSORS, parse_sensors
from sonic_ros.launching.world_options import get_world_config
from sonic_ros.msg import ClockLimit, WorldState
from sonic_ros.nodes.sensors.camera_output import CameraOutput
from sonic_ros.nodes.sensors.lidar_output import LidarOutput
from sonic_ros.nodes.sensors.messages import WorldSample, parse_world_state
from sonic_ros.nodes.support.messages import create_time
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.priority import lower_priorities
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, QUEUED_QOS
from sonic_ros.sim.world import build_world_spec

_SampleHandler = Callable[[Sequence[WorldSample]], None]
_NODE_NAME = "sensors"  # also that of the clock's holder, for which the simulator waits at its start
_WAIT_TIMEOUT = 0.2  # s
_MAX_CLOCK_LEAD = 100_000_000  # ns by which a lockstep simulation may run ahead, so that both compute at once


def _create_handlers(runtime: Runtime, node: Node) -> list[_SampleHandler]:
    """Create the selected outputs. The cameras' is last, and must run in the calling thread."""
    options = runtime.options
    sensors = parse_sensors(options)
    frame_prefix = runtime.settings.monitor.get_frame_prefix(options.namespace)
    spec = build_world_spec(get_world_config(options), has_visuals=bool(sensors & CAMERA_SENSORS))
    handlers: list[_SampleHandler] = []
    if "lidar" in sensors:
        handlers.append(
            LidarOutput(node, spec.compile(), frame_prefix, has_imu_noise=options.noise).handle_samples
        )
    if sensors & CAMERA_SENSORS:
        handlers.append(CameraOutput(node, spec, frame_prefix, options).handle_samples)
    return handlers


def _receive_samples(runtime: Runtime, node: Node) -> Iterator[list[WorldSample]]:
    """Yield the states that have arrived since the previous iteration, until a stop is requested."""
    subscription = PolledSubscription(node, WorldState, "sim/world_state", QUEUED_QOS)
    while not runtime.stop_event.is_set():
        subscription.wait_for_message(_WAIT_TIMEOUT)
        samples = list(map(parse_world_state, subscription.take_messages()))
        if samples:
            yield samples


def _run_in_real_time(runtime: Runtime, node: Node, handler: _SampleHandler) -> None:
    for samples in _receive_samples(runtime, node):
        handler(samples)


def _run_in_lockstep(runtime: Runtime, node: Node) -> None:
    """Pass every state to the outputs, and hold the clock until they are done with it."""
    limit_publisher = node.create_publisher(ClockLimit, "sim/clock_limit", PUBLISHER_QOS)
    handlers = _create_handlers(runtime, node)
    for samples in _receive_samples(runtime, node):
        for sample in samples:
            for handler in handlers:
                handler([sample])
            limit = create_time(sample.stamp + _MAX_CLOCK_LEAD)
            limit_publisher.publish(ClockLimit(holder=_NODE_NAME, limit=limit))


def run_sensors(runtime: Runtime) -> None:
    """Publish the sensors until a stop is requested. In real time, a slow camera does not delay the lidar."""
    node = runtime.create_node(_NODE_NAME)
    runtime.start_executor(node)
    if runtime.options.lockstep:
        _run_in_lockstep(runtime, node)
        return
    *other_handlers, last_handler = _create_handlers(runtime, node)
    lower_priorities()  # after loading, which at a low priority takes minutes on a busy machine
    threads = [
        runtime.start_thread(functools.partial(_run_in_real_time, runtime, node, handler))
        for handler in other_handlers
    ]
    _run_in_real_time(runtime, node, last_handler)
    for thread in threads:
        thread.join()  # before its publishers are destroyed
