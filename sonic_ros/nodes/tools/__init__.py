"""ROS clients for the `sonic` subcommands."""
