"""`sonic check --interface IF`: measures the robot's state stream, without publishing to the robot."""

import os
import time

import psutil
import rclpy
from rclpy.node import Node
from rclpy.utilities import get_rmw_implementation_identifier
from unitree_hg.msg import LowState

from sonic_ros.launching import dds, middleware
from sonic_ros.launching.generated_files import get_log_environment
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos
from sonic_ros.robot.hardware import describe_unsupported_variant
from sonic_ros.robot.serialization import EXTERNAL_SIMULATOR_HINT, StateReceiver

_FIRST_STATE_TIMEOUT = 4.0  # s
_SAMPLE_DURATION = 2.0  # s, from the first state
_MIN_STATE_RATE = 150  # Hz; the G1 publishes at 500 or more, and upstream's simulator at 200


def _diagnose_missing_state(node: Node, interface: str) -> list[str]:
    """Return the possible causes of a state timeout with their fixes, the most likely first."""
    address = dds.get_addresses()[interface]
    hints = []
    if not psutil.net_if_stats()[interface].isup:
        hints.append(
            f"{interface} has no link. Connect the cable, and wait a minute after powering on the robot."
        )
    if not address.startswith(dds.UNITREE_SUBNET):
        hints.append(
            f"{address} is not on Unitree's subnet. Set --interface to the robot's interface, or run "
            f"`sudo ip addr add {dds.UNITREE_SUBNET}99/24 dev {interface}`."
        )
    if dds.get_domain_id():
        hints.append(f"The robot is on domain 0, and ROS_DOMAIN_ID is {dds.get_domain_id()}. Unset it.")
    prefixed_topics = [
        name
        for name, _ in node.get_topic_names_and_types()
        if name.endswith("/lowstate") and name != "/lowstate"
    ]
    if prefixed_topics:
        hints.append(
            f"There is state on {', '.join(prefixed_topics)}. If that is your robot, set robot_prefix."
        )
    if node.count_publishers("/lowstate"):
        hints.append(
            "/lowstate has a publisher, but no data arrives. Check that your unitree_hg package is Unitree's latest."
        )
    uses_cyclone = get_rmw_implementation_identifier() == middleware.CYCLONE_DDS
    if not uses_cyclone and not middleware.get_rejection_reason(middleware.CYCLONE_DDS):
        hints.append(
            f"Unitree supports only Cyclone DDS. Set RMW_IMPLEMENTATION={middleware.CYCLONE_DDS} in every terminal."
        )
    hints.append(
        f"A firewall may drop DDS. Allow UDP and multicast on {interface} (`sudo ufw allow in on {interface}`)."
    )
    return hints


def _diagnose_state_stream(receiver: StateReceiver, state_rate: float, now: float) -> list[str]:
    """Return the problems of the sampled states with their fixes. `state_rate` is in Hz."""
    state = receiver.get_latest_state(now)
    problems = []
    if receiver.bad_crc_count > 0.01 * receiver.valid_count:
        problems.append(
            f"Over 1 % of the states fail their CRC. Replace the cable; {EXTERNAL_SIMULATOR_HINT}."
        )
    if state is None:
        return problems
    if state.age > _SAMPLE_DURATION / 2:
        problems.append("The state stream has stopped, or its `tick` does not advance. Restart the robot.")
    elif state_rate < _MIN_STATE_RATE or receiver.gap_count:
        problems.append(
            f"The state rate is below {_MIN_STATE_RATE} Hz, or the stream has gaps. "
            "Use a cable, not Wi-Fi, and stop other CPU-intensive programs."
        )
    variant_error = describe_unsupported_variant(state.mode_machine, accepted_variant=-1)
    if variant_error:
        problems.append(f"{variant_error[0].upper()}{variant_error[1:]}.")
    return problems


def check_link(interface: str) -> bool:
    """Sample `/lowstate` on `interface`, print the statistics and problems, and return whether there are none."""
    os.environ.update(dds.get_environment(interface, uses_robot_topics=True) | get_log_environment())
    rclpy.init()
    node = Node("sonic_check")
    receiver = StateReceiver()
    subscription = PolledSubscription(node, LowState, "/lowstate", make_best_effort_qos(64), raw=True)
    print(f"interface   {interface}")
    print(f"address     {dds.get_addresses()[interface]}")
    print(f"domain      {dds.get_domain_id()}")
    print(f"middleware  {get_rmw_implementation_identifier()}")
    if subscription.wait_for_message(_FIRST_STATE_TIMEOUT):
        deadline = time.monotonic() + _SAMPLE_DURATION
        while subscription.wait_for_message(deadline - time.monotonic()) and time.monotonic() < deadline:
            for serialized in subscription.take_messages():
                receiver.receive_message(serialized, time.monotonic())
        state_rate = (receiver.valid_count + receiver.bad_crc_count) / _SAMPLE_DURATION
        print(f"rate        {state_rate:.0f} Hz")
        print(
            f"gaps        {receiver.gap_count} over 30 ms; the longest is {receiver.longest_gap * 1000:.0f} ms"
        )
        print(f"CRC         {receiver.bad_crc_count} bad, {receiver.valid_count} good")
        print(f"variant     mode_machine {receiver.last_valid.mode_machine}")
        problems = _diagnose_state_stream(receiver, state_rate, time.monotonic())
    else:
        print(f"rate        no state on /lowstate in {_FIRST_STATE_TIMEOUT:g} s, so no gaps or CRC to check")
        problems = _diagnose_missing_state(node, interface)
    print("\n".join(f"- {problem}" for problem in problems) or "The link is good.")
    node.destroy_node()
    rclpy.shutdown()
    return not problems
