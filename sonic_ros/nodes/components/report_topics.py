"""The in-process topics and the hook through which components contribute to the reporter's messages."""

# Each carries a `Record`.
TICK_RECORD_TOPIC = "sonic/_tick_record"  # fields of Tick; published in `on_command_sent`
STATUS_RECORD_TOPIC = "sonic/_status_record"  # fields of Status; published in `STATUS_HOOK`
CRASH_RECORD_TOPIC = "sonic/_crash_record"  # `stamp`, `fault` and `cause`; published after an exception

STATUS_HOOK = "on_status"  # called at the end of each iteration of the control loop, with or without a tick
