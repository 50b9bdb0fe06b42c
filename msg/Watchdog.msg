# Sent by each watchdog that receives the robot's state.
string host
uint64 tripped  # the instance of the controller that it is damping for, or 0
