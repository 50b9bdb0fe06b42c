# The decoder's output for the observation of this tick.
uint64 tick
float32[] values  # 29, unscaled, in policy order
float32[] token   # that it was decoded from
