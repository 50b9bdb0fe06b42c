"""Loads policies exported by mjlab, BeyondMimic, holosoma or Unitree's trainers as a `ModelSpec`."""
