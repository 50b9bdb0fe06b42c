"""Run a standalone watchdog on the robot's onboard computer."""

from sonic_ros.cli.launcher import create_launch_command

add_arguments, run = create_launch_command("watchdog")
