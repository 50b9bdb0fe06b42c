"""Run on a real G1. Nothing moves until sonic/prepare is called."""

from sonic_ros.cli.launcher import create_launch_command

add_arguments, run = create_launch_command("real")
