"""The ROS-free computations of the monitor: TF frames and diagnostics."""
