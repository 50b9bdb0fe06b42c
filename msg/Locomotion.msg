# The planner's full command; repeat it at least once a second.
# In its frame, x is where the robot faced when the planner took over.
string mode "idle"               # a name from docs/walking.md
geometry_msgs/Vector3 direction  # of travel; zero for none
geometry_msgs/Vector3 facing     # zero keeps the current facing
float64 speed -1.0               # m/s; 0 or less selects the planner's default
float64 height -1.0              # m, of the pelvis; below 0 selects the planner's default
