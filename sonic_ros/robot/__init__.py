"""The Unitree G1: joints, gains, rotations, kinematics and message serialisation."""
