# What the guards compare the robot with. Published by observation_builder after each command, and before
# each start request. Quaternions are w x y z.
uint64 tick
bool can_run_policy        # false while a model without an encoder has no token
bool is_token_external     # the token is not the encoder's, so root_quat does not describe it
float64[] root_quat        # of the pelvis, blended, in the IMU's world frame
bool tracks_joints         # the policy tracks q, as opposed to points, an SMPL pose or tokens
float64[] q                # 29, rad, blended, in hardware order
float64[] frame_quat       # of the pelvis in the motion's current frame, without a blend
bool has_frame_joint_pos
float64[] frame_joint_pos  # 29, rad, of that frame, in policy order
bool is_motion_commanded   # the robot may travel, regardless of frame_joint_pos
bool do_joints_show_steps  # a change of frame_joint_pos means that the robot may travel
