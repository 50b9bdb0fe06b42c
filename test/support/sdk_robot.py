"""A mock robot on Unitree's SDK: it publishes a constant state at 500 Hz, and prints gain changes and CRC errors."""

import itertools
import os
import time

import unitree_interface as sdk

from sonic_ros.robot.joints import DEFAULT_POSE

robot = sdk.create_robot("lo", sdk.RobotType.G1, sdk.MessageType.HG)
robot.enable_motion_switcher_responder()
state = sdk.LowState(29)
state.mode_machine = 11
state.imu.quat = [1, 0, 0, 0]
state.motor.q = DEFAULT_POSE.tolist()
previous_gains = None
for tick in itertools.count():
    state.tick = 2 * tick
    robot.publish_low_state(state)
    command = robot.read_incoming_command()
    gains = f"knee kp {command.kp[3]:.1f} kd {command.kd[3]:.1f}"
    if gains != previous_gains:
        previous_gains = gains
        os.write(1, f"\n{gains}\n".encode())  # one write, since the SDK's threads print to the same file
    time.sleep(0.0018)
