# N streamed frames at 50 Hz, in row-major order. Where chunks overlap, the newer one applies.
int64 first_frame           # index of the first of them in the stream
string[] joint_names        # the order of each row below; empty means hardware order
float64[] joint_positions   # N x 29, rad
float64[] joint_velocities  # N x 29, rad/s
geometry_msgs/Quaternion[] root_orientations  # N, of the pelvis in the stream's world
float64[] smpl_joints       # N x 72; if given, the encoder tracks the human pose
float64[] smpl_pose         # N x 63
