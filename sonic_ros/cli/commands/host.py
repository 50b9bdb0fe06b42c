"""Run the planner, or the encoder and decoder, for a controller on another host."""

from sonic_ros.cli.launcher import create_launch_command

add_arguments, run = create_launch_command("host")
