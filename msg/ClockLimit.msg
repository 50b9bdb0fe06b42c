# In lockstep, the simulated time does not pass the latest limit of any holder.
string holder                  # a name that is unique to the sender
builtin_interfaces/Time limit  # the simulation may advance up to this time
bool release                   # removes this holder's limit
