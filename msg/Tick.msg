# One tick of the controller, in every state, sent after its motor command.
# Joints are in hardware order and quaternions are w x y z.
uint64 tick
int64 stamp          # ns, ROS time
float64 now          # s, the controller's own clock
string state
string source
string fault
string[] inputs      # the commands received since the previous tick

uint8[] lowstate     # the serialised unitree_hg/LowState that was used
uint8[] lowcmd       # the serialised unitree_hg/LowCmd that was sent; empty if none was
float64 state_age    # s
float64 battery      # %; NaN if unknown

bool policy_ran
bool encoder_ran
float32[] encoder_input
float32[] decoder_input
float32[] token
float32[] action     # unscaled, in policy order

string motion
int64 cursor
bool playing
int8 encoder_mode
float64[] reference_q          # empty if the motion has no joints
float64[] reference_quat       # of the pelvis, in the IMU's world frame
float64[] reference_position   # of the pelvis, in the motion's world rotated into the IMU's
float64[] smpl_joints          # of the reference, if it has them
float64[] smpl_pose
float64[] path                 # x y of the motion ahead, 0.1 s apart, from the pelvis, along the IMU's world axes
float64[] heading_base         # the pelvis's orientation at the last heading reset
float64 heading_offset         # rad
bool targets_given             # the three points below come from an input
float64[] target_positions     # left wrist, right wrist, head, in the pelvis frame
float64[] target_orientations
float64[] compliance
float64[] hand_targets         # 7 left, then 7 right, in Dex3 order, before any limit; empty if there are none

float64 latency      # s from the state's arrival to the command
float64 network_time # s of that spent between the observation and the action
uint64 overruns      # these five count from the start
uint64 states
uint64 bad_crc
uint64 state_gaps
uint64 commands_sent
string[] guards      # each violation: its guard, its level (1 warn, 2 refuse, 3 halt, 4 damp) and its cause
uint8[] levels
string[] causes
string[] sources     # each source that has sent a command, and the seconds since it last did
float64[] source_ages
