# The state machine. Published by lowcmd_writer after each command, after the deferred guards, and in response
# to each StateRequest.
uint64 tick
string state          # as in ControlState
bool ran_policy       # on this tick
string halt_reason    # why a guard requires a halt; empty if none does
string fault          # the guard that latched damping
string cause
string request        # the StateRequest that this message responds to; otherwise empty
string rejection      # why that request was rejected; empty if it was accepted
uint64 overrun_count  # ticks that took longer than 20 ms, since the start
float32[] action      # the latest that was received: 29, unscaled, in policy order
float32[] token       # that it was decoded from
