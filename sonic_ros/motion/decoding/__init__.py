"""Turns a file's arrays into a motion: matches names, detects orders and verifies the result."""
