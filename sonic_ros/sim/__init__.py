"""The G1 in MuJoCo."""
