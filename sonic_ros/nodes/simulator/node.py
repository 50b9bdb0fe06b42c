"""The simulator process: a G1 in MuJoCo, on the real one's topics."""

import threading

from sonic_ros.launching.world_options import get_world_config
from sonic_ros.msg import Tick
from sonic_ros.nodes.simulator.entity_services import EntityServices
from sonic_ros.nodes.simulator.physics_loop import PhysicsLoop
from sonic_ros.nodes.simulator.robot_probe import RobotProbe
from sonic_ros.nodes.simulator.robot_services import RobotServices
from sonic_ros.nodes.simulator.simulation_services import SimulationServices
from sonic_ros.nodes.simulator.world_topics import WorldTopics
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import make_best_effort_qos
from sonic_ros.sim.bridge import Bridge
from sonic_ros.sim.config import SIMULATOR_TIMESTEP
from sonic_ros.sim.entities import Entities
from sonic_ros.sim.robot import SimulatedG1
from sonic_ros.sim.sensors.noise import SensorNoise
from sonic_ros.sim.session import Session
from sonic_ros.viewer.window import show_robot


class Simulator:
    """Builds the simulated world, and connects it to its topics and services.

    Args:
        runtime: The process.
        robot_probe: A probe that is already listening; by default a new one.

    Attributes:
        node: The `simulator` node.
        robot: The robot in its scene.
        loop: Advances the physics.

    Raises:
        CheckError: Another process publishes the robot's state or, with simulated time, /clock.
    """

    def __init__(self, runtime: Runtime, robot_probe: RobotProbe | None = None) -> None:
        options = runtime.options
        self._runtime = runtime
        robot_probe = robot_probe or RobotProbe(runtime)
        node = robot_probe.node
        self.node = node
        self.robot = SimulatedG1(world=get_world_config(options), timestep=SIMULATOR_TIMESTEP)
        self.robot.reset(is_supported=True)
        robot_probe.require_no_robot()
        bridge = Bridge(self.robot, SensorNoise() if options.noise else None)
        entities = Entities(bridge)
        self._world_topics = WorldTopics(runtime, node, self.robot, entities)
        self._session = Session(self.robot, options.duration, expects_start=options.autostart)
        self.loop = PhysicsLoop(runtime, node, bridge, self._session, self._world_topics)
        call_queue = self.loop.call_queue
        RobotServices(node, call_queue, bridge, entities)
        SimulationServices(node, call_queue, self.loop.time_control, bridge, entities)
        EntityServices(node, call_queue, entities, self._world_topics.get_stamp)

    def _start_window(self) -> threading.Thread:
        stop_event = self._runtime.stop_event
        tick_subscription = PolledSubscription(self.node, Tick, "sonic/tick", make_best_effort_qos())
        return self._runtime.start_thread(
            lambda: show_robot(self.robot, stop_event, tick_subscription.take_message)
        )

    def run(self) -> int:
        """Run the simulation, and return the exit status."""
        runtime = self._runtime
        if runtime.options.use_sim_time:
            runtime.start_thread(self._world_topics.monitor_clock_publishers)
        runtime.start_executor(self.node)
        # The physics must preempt the controller on a shared core, since a real robot never waits for it.
        runtime.enable_realtime_scheduling(threading.current_thread())
        window_thread = self._start_window() if runtime.options.viewer == "window" else None
        runtime.start_thread(lambda: self._session.print_status(runtime.stop_event))
        self.loop.run()
        runtime.stop_event.set()
        if window_thread:
            window_thread.join(timeout=2.0)
        return 1 if runtime.error else self._session.report_result()
