"""The control tick, without ROS."""
