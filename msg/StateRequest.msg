# A request to the state machine, from a component in the controller's container.
uint64 tick
string request  # start, autostart, halt, damp, reset, or report for a component's own guard
string guard    # for damp and report: the name that sonic/status shows
uint8 level     # for report: 0 clears the violation, 1 warn, 2 refuse, 3 halt, 4 damp
string cause    # for damp and report
