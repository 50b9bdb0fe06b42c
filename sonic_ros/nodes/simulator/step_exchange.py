"""The simulator's side of the exchange that keeps the controller in step, in lockstep and during a pause."""

from typing import Any

from rclpy.node import Node
from std_msgs.msg import Bool

from sonic_ros.launching.remappings import PAUSE_TOPIC
from sonic_ros.msg import Step
from sonic_ros.nodes.composition.tick_scheduler import STEP_TIMEOUT
from sonic_ros.nodes.simulator.robot_topics import RobotTopics
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import LATCHED_QOS, PUBLISHER_QOS, QUEUED_QOS
from sonic_ros.robot.serialization import read_crc_field


class StepExchange:
    """Requests one tick on `sim/step`, and receives its command and the response on `sim/step_done`."""

    def __init__(self, node: Node, robot_topics: RobotTopics) -> None:
        self._robot_topics = robot_topics
        self._step_publisher = node.create_publisher(Step, "sim/step", PUBLISHER_QOS)
        self._response_subscription = PolledSubscription(node, Step, "sim/step_done", QUEUED_QOS)
        self._pause_publisher = node.create_publisher(Bool, PAUSE_TOPIC, LATCHED_QOS)
        self._is_paused = False
        self._step: Any = None
        self._serialized_states: list[bytes] = []

    @property
    def is_pending(self) -> bool:
        """The controller has not responded to the latest step."""
        return self._step is not None

    def publish_pause(self, is_paused: bool) -> None:
        """Tell the controller whether the simulation is paused, if that has changed."""
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._pause_publisher.publish(Bool(data=is_paused))

    def set_step(self, time_ns: int, serialized_states: list[bytes]) -> None:
        """Make the step at the simulated time `time_ns` pending, with the LowStates that precede it."""
        crc = read_crc_field(serialized_states[-1]) if serialized_states else 0
        self._step = Step(time=time_ns, sent=bool(serialized_states), crc=crc)
        self._serialized_states = serialized_states

    def send_step(self) -> Any:
        """Publish the pending step, and apply the controller's command for it.

        Returns:
            The controller's response. None after `STEP_TIMEOUT`, and the step then remains pending.
        """
        self._robot_topics.publish_states(self._serialized_states)
        self._step_publisher.publish(self._step)
        response = None
        while response is None or response.time != self._step.time:
            if not self._response_subscription.wait_for_message(STEP_TIMEOUT):
                return None
            response = self._response_subscription.take_latest_message()
        if response.sent and not self._robot_topics.wait_for_command(response.crc, STEP_TIMEOUT):
            return None
        self._step = None
        return response
