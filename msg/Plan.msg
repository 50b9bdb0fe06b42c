# The planner's response to the request of this tick.
uint64 tick
float32[] rows  # at 30 Hz, 36 values each: root position, root quaternion w x y z, joints in hardware order
string error    # why there are no rows
