"""The process that simulates the lidar and the cameras, outside the physics loop."""
