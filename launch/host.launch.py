"""Run the planner, or the encoder and decoder, for a controller on another host. --show-args lists the arguments."""

from sonic_ros.launching.description import create_launch_description


def generate_launch_description():
    return create_launch_description("host")
