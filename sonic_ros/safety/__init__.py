"""The state machine, the guards and the 500 Hz command repeater."""
