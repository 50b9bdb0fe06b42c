"""Run the G1 in MuJoCo, standing under the policy. --show-args lists the arguments."""

from sonic_ros.launching.description import create_launch_description


def generate_launch_description():
    return create_launch_description("sim")
