"""Run a standalone watchdog on the robot's onboard computer. --show-args lists the arguments."""

from sonic_ros.launching.description import create_launch_description


def generate_launch_description():
    return create_launch_description("watchdog")
