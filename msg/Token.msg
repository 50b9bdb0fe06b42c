# A motion token. On sonic/external_token, tick is not read.
uint64 tick
float32[] values
