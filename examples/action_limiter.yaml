# Inserts action_limiter.py, which is found beside this file, between the decoder and lowcmd_writer.
decoder:
  remappings: {sonic/action: sonic/raw_action}
action_limiter:
  plugin: action_limiter:ActionLimiter
  parameters: {limit: 1.0} # the starter model's actions reach 0.5 while it stands, and 2 while it walks
