# The controller's status. Latched, and published when it changes.
std_msgs/Header header
string state         # waiting, ramping, ready, active or damping
string source        # the active command source, or "none"
string encoder_mode  # g1, teleop or smpl; "token" under external tokens; "none" with no encoder
string model
string backend
string motion        # the name of the tracked motion
bool playing
string fault         # the guard that latched damping; "operator" if it was requested
string cause
string[] warnings    # the current guard violations and other warnings
string notice        # why the latest command was rejected, for a few seconds
string watchdog      # the hosts on which one runs; empty if none reports
