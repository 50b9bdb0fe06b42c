"""Process, QoS, parameter and threading support for every node."""
