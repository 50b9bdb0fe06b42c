"""Play a clip through the `sonic/play_motion` action.

python examples/play_clip.py wave    # a bundled clip, or a path on the controller's host

Ctrl-C cancels the clip.
"""

import signal
import sys

import rclpy
from rclpy.action import ActionClient
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from sonic_ros.action import PlayMotion

RESPONSE_TIMEOUT = 10.0  # s

if __name__ == "__main__":
    arguments = remove_ros_args()
    if len(arguments) != 2:
        sys.exit(__doc__)
    # rclpy's own signal handlers would shut the client down before it has cancelled the goal.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("play_clip")
    client = ActionClient(node, PlayMotion, "sonic/play_motion")
    while not client.wait_for_server(timeout_sec=5.0):
        print("Waiting for the controller.")
    stop_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signal_number, _: stop_signals.append(signal_number))
    goal_future = client.send_goal_async(
        PlayMotion.Goal(clip=arguments[1]),
        feedback_callback=lambda message: print(f"{message.feedback.progress:4.0%}", end="\r"),
    )
    while not goal_future.done() and not stop_signals:
        rclpy.spin_once(node, timeout_sec=0.1)
    rclpy.spin_until_future_complete(node, goal_future, timeout_sec=RESPONSE_TIMEOUT)
    if not goal_future.done():
        sys.exit("The controller does not respond.")
    result_future = goal_future.result().get_result_async()
    while not result_future.done() and not stop_signals:
        rclpy.spin_once(node, timeout_sec=0.1)
    if not result_future.done():
        goal_future.result().cancel_goal_async()  # the robot halts
        rclpy.spin_until_future_complete(node, result_future, timeout_sec=RESPONSE_TIMEOUT)
    if not result_future.done():
        sys.exit("The controller does not respond.")
    result = result_future.result().result
    print(result.message)
    sys.exit(not result.success)
