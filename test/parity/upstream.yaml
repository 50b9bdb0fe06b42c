# The parameters that reproduce upstream's behaviour, and therefore the list of deliberate differences.
/**:
  ros__parameters:
    reference:
      blend_time: 0.0 # upstream jumps from one reference to the next
      encoder_fallback: true # upstream selects another encoder mode
      rest_on_switch: false # upstream freezes in mid-stride, or jumps to the clip
      report_upper_body: false
      locomotion_timeout: 0.99 # upstream's 1 s counts from the arrival, this one from the previous tick
    stream:
      timeout: 1.0e+6 # upstream has no stream timeout
      token_timeout: 1.0e+6
      max_lag: 1.0e+6
      start_without_token: true
      leftovers: true
    hands:
      fists: true
      keep_in_range: false
    operator:
      timeout: 1.0e+6
    planning:
      timeout: 5.0
    keyboard:
      momentum: 23.015 # a decay of 0.999 per poll, down to 0.1
    guards: # upstream has only the first two
      state_timeout: 0.5
      joint_speed: 35.0
      state_hold: false
      fall_tilt: 6.0
      start_tilt: 6.0
      start_joint_error: 100.0
      follow_error: 100.0
