"""Closed-loop evaluation without ROS: episodes, metrics and reports."""
