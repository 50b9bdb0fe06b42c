"""The monitor's publishers, which convert the controller's ticks to standard ROS topics."""
