# What the loaded model can be commanded to do. Latched.
string[] clips          # the names that sonic/play_motion accepts; empty if the model tracks no clips
string[] planner_modes  # the modes that sonic/locomotion accepts; empty without a planner
bool accepts_velocity   # on cmd_vel
bool accepts_targets    # on sonic/targets/*
