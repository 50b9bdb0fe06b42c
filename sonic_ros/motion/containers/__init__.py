"""Readers of the file types that hold motions: CSV, npz, npy and pickle. They know nothing of the robot."""
