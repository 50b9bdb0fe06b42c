"""Flight recordings: MCAP files of `sonic/tick`."""
