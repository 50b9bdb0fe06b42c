"""The ROS 2 nodes and their processes. Only this package imports rclpy."""
