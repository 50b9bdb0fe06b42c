RequestHeader header
string parameter
uint8[] binary
