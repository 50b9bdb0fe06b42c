# Starts a tick. Published by lowcmd_writer, after its checks of the robot's state.
uint64 tick
float64 now            # s, the controller's clock
string state           # waiting, ramping, ready, starting, active or damping
bool is_valid          # if not, q, dq, quat and gyro are those of the latest valid state
bool holds_command     # the state is stale, so the policy does not run and its last command is held
float64[] q            # 29, rad, in hardware order
float64[] dq           # 29, rad/s, in hardware order
float64[] quat         # of the pelvis, w x y z
float64[] gyro         # 3, rad/s, in the pelvis frame
float32[] last_action  # 29, unscaled, in policy order
