"""Run on a real G1. Nothing moves until sonic/prepare is called. --show-args lists the arguments."""

from sonic_ros.launching.description import create_launch_description


def generate_launch_description():
    return create_launch_description("real")
