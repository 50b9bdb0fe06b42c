ResponseHeader header
string data
int8[] binary
