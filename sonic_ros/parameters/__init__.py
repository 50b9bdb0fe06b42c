"""Typed settings, and the ROS parameter files that override them."""
