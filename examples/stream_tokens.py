"""Control the robot with tokens on `sonic/external_token`, as a vision-language-action model would.

Tokens are specific to the model that produced them. So this records the encoder's tokens while a clip plays,
and then replays them:

python examples/stream_tokens.py &
python examples/play_clip.py squat
"""

import signal

import rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from sonic_ros.msg import Status, Token

PUBLISH_RATE = 50  # Hz, the policy's
HALT_TIMEOUT = 10.0  # s


class TokenStreamer(Node):
    """Records the tokens of one clip, and then publishes them at the policy's rate."""

    def __init__(self) -> None:
        super().__init__("stream_tokens")
        self.tokens: list[Token] = []
        self.is_recording = False
        self.sent_count = 0
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(Status, "sonic/status", self.handle_status, latched_qos)
        self.create_subscription(Token, "sonic/token", self.record_token, 100)
        self.token_publisher = self.create_publisher(Token, "sonic/external_token", 1)
        self.halt_client = self.create_client(Trigger, "sonic/halt")
        self.create_timer(1 / PUBLISH_RATE, self.publish_next_token)

    def handle_status(self, status: Status) -> None:
        """Record while the first clip is the active source."""
        self.is_recording = status.source == "clip" and not self.sent_count

    def record_token(self, token: Token) -> None:
        """Store the encoder's token while recording."""
        if self.is_recording:
            self.tokens.append(token)

    def publish_next_token(self) -> None:
        """Publish the next recorded token, once the clip has ended."""
        if self.sent_count < len(self.tokens) and not self.is_recording:
            self.token_publisher.publish(self.tokens[self.sent_count])
            self.sent_count += 1

    def halt_robot(self) -> None:
        """Return to standing. No token is neutral, and the controller may hold the last one."""
        self.tokens.clear()
        response_future = self.halt_client.call_async(Trigger.Request())
        rclpy.spin_until_future_complete(self, response_future, timeout_sec=HALT_TIMEOUT)


if __name__ == "__main__":
    # rclpy's own signal handlers would shut the client down before it has called sonic/halt.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    stop_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signal_number, _: stop_signals.append(signal_number))
    node = TokenStreamer()
    print("Waiting for a clip to be played.", flush=True)
    while not (stop_signals or 0 < node.sent_count == len(node.tokens)):
        rclpy.spin_once(node, timeout_sec=0.1)
    if node.sent_count:
        node.halt_robot()
    print(f"Sent {node.sent_count} tokens.")
