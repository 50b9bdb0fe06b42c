"""Visualisation of the robot and its reference."""
