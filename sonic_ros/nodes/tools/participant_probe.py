"""A process that exits with status 0 if it can create a DDS participant; see launching/fast_dds.py."""

import rclpy

if __name__ == "__main__":
    rclpy.init(args=["", "--ros-args", "--disable-external-lib-logs"])
    rclpy.create_node("sonic_probe", enable_rosout=False, start_parameter_services=False).destroy_node()
    rclpy.shutdown()
