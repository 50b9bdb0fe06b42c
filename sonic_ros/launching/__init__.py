"""Converts launch arguments to supervised processes, for both `ros2 launch` and `sonic`."""
