"""Run the G1 in MuJoCo, standing under the policy."""

from sonic_ros.cli.launcher import create_launch_command

add_arguments, run = create_launch_command("sim")
