"""Inference backends, and the selection among them."""
