# Sent by the control loop on every iteration, whether or not the robot's state arrives.
uint64 instance  # random, for each run of a controller; bit 63 is set if it drives only a simulation
bool driving     # the last command that was sent is a joint target
bool damping     # damping is latched
uint8 mode_machine
