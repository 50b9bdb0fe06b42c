"""The topics of the robot and the simulator that are recorded with each tick, which does not contain them."""

import struct

from nav_msgs.msg import Odometry
from rclpy.node import Node
from unitree_hg.msg import IMUState

from sonic_ros.launching.options import Options
from sonic_ros.msg import WorldState
from sonic_ros.nodes.components.observation_builder.hands import create_hand_state_subscriptions
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos
from sonic_ros.recording.layout import HAND_CHANNEL_NAMES
from sonic_ros.sim.config import FLAT_SCENE

MAX_QUEUED_TICK_COUNT = 1500  # lockstep produces hundreds per second
_LEADING_STAMP = struct.Struct("<4xiI")  # after the CDR header: seconds and nanoseconds
_MAX_LEAD = 60 * 10**9  # ns by which a message can be ahead of a queued tick; more implies another clock


class _StampedSubscription:
    """Matches messages that begin with a stamp to the ticks, which the monitor may process much later."""

    def __init__(self, node: Node, message_type: type, topic: str) -> None:
        qos = make_best_effort_qos(MAX_QUEUED_TICK_COUNT)
        self._subscription = PolledSubscription(node, message_type, topic, qos, raw=True)
        self._next_message: bytes | None = None
        self._last_tick_stamp = 0

    def take_message(self, tick_stamp: int) -> bytes | None:
        """Return the newest new message that is not later than `tick_stamp`, in ns."""
        if tick_stamp < self._last_tick_stamp:  # the clock was set back
            self._next_message = None
        self._last_tick_stamp = tick_stamp
        latest_message = None
        for _ in range(MAX_QUEUED_TICK_COUNT):
            self._next_message = self._next_message or self._subscription.take_message()
            if self._next_message is None:
                break
            seconds, nanoseconds = _LEADING_STAMP.unpack_from(self._next_message)
            if 0 < seconds * 10**9 + nanoseconds - tick_stamp < _MAX_LEAD:
                break
            latest_message = self._next_message
            self._next_message = None
        return latest_message


class TickInputs:
    """Subscribes to the torso's IMU, the hands and, in a simulation, the ground truth and the objects' poses."""

    def __init__(self, node: Node, options: Options) -> None:
        imu_topic = options.get_robot_topic("secondary_imu")
        self._robot_subscriptions = {
            "secondary_imu": PolledSubscription(node, IMUState, imu_topic, make_best_effort_qos(), raw=True),
            **dict(zip(HAND_CHANNEL_NAMES, create_hand_state_subscriptions(node, options), strict=False)),
        }
        self._simulator_subscriptions = {}
        if options.is_simulated:
            self._simulator_subscriptions["ground_truth"] = _StampedSubscription(
                node, Odometry, "sim/ground_truth"
            )
        if options.is_simulated and options.scene != FLAT_SCENE:
            self._simulator_subscriptions["world_state"] = _StampedSubscription(
                node, WorldState, "sim/world_state"
            )

    def take_messages(self, tick_stamp: int) -> dict[str, bytes]:
        """Return each topic's newest message since the last call, as CDR by channel name. `tick_stamp` is in ns."""
        messages = {name: topic.take_message() for name, topic in self._robot_subscriptions.items()}
        for name, subscription in self._simulator_subscriptions.items():
            messages[name] = subscription.take_message(tick_stamp)
        return {name: data for name, data in messages.items() if data}
