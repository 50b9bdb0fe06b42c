# Lockstep and pauses. The simulator sends one after each LowState, and the controller responds after its LowCmd.
int64 time   # ns, simulated
bool sent    # such a message was sent before this one
uint32 crc   # its CRC field, by which the receiver knows that it has arrived
bool active  # in the response: the policy is running
