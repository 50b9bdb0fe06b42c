# Every parameter with its default. Copy the entries to override into a file, and pass params_file:=FILE.
/**:
  ros__parameters:
    reference:
      # Seconds over which a change of clip, source or mode is blended. 0 disables it, as upstream.
      blend_time: 0.6
      # Use another encoder mode when the requested one lacks its data, as upstream does, instead of rejecting.
      encoder_fallback: false
      # Seconds without a message on sonic/locomotion or ZMQ's planner topic before a halt. Can be changed at run
      # time.
      locomotion_timeout: 1.0
      # Seconds without a message on sonic/targets/* or sonic/upper_body before the arms return. Can be changed at
      # run time.
      overlay_timeout: 1.0
      # Come to rest when an input is switched or disabled. Upstream freezes, or jumps to the clip.
      rest_on_switch: true
      # The published reference includes the upper-body override. Upstream's omits it.
      report_upper_body: true
    planning:
      # Modes that the planner has: 20 for a V1 file. 0 reads its metadata, else takes 27 (4 for V0).
      mode_count: 0
      # Seconds to wait for a plan before standing still; the released planner takes 0.07 on a CPU.
      timeout: 0.6
    cmd_vel:
      # m/s. The top speed of the slow walk, and of the starter model. Can be changed at run time.
      max_forward: 0.8
      # m/s. Upstream walks backwards more slowly than this. Can be changed at run time.
      max_backward: 0.4
      # m/s. NVIDIA's recommendation for side steps. Can be changed at run time.
      max_sideways: 0.4
      # rad/s. The plan cannot follow a faster turn. Can be changed at run time.
      max_turn: 0.8
      # m/s. A slower command to the planner is raised to it, as far as the limits above allow. Can be changed at
      # run time.
      min_speed: 0.1
      # Seconds without a message on cmd_vel before the robot stands. Can be changed at run time.
      timeout: 0.5
      # Subscribe to cmd_vel as TwistStamped while it has no publisher. Publishers of either type work with both
      # values.
      stamped: false
    keyboard:
      # Seconds that a movement key lasts: longer than a terminal's repeat delay. Upstream has 23. Can be changed at
      # run time.
      momentum: 0.7
    operator:
      # Seconds without a message from `sonic teleop` or joy, while it is the active source, before a halt.
      timeout: 1.0
      compliance:
        # The initial compliance of each tracked point, for a model that observes it; 0 is stiff.
        left_wrist: 0.5
        right_wrist: 0.5
        head: 0.0
    stream:
      # Seconds by which frames may be overdue before a halt; a frozen stride soon causes a fall. Can be changed at
      # run time.
      timeout: 0.3
      # Seconds without a token before the last one is held, if the robot stands still, or else a halt. Can be
      # changed at run time.
      token_timeout: 0.3
      # Seconds by which playback may lag after a stall; beyond that it skips frames. Can be changed at run time.
      max_lag: 0.2
      # With no encoder, run the policy on a zero token until one arrives, as upstream does.
      start_without_token: false
      # As upstream: hand and VR targets persist after their stream, and the clip plays under tokens.
      leftovers: false
    hands:
      # The fraction of its range that a finger may close. Can be changed at run time.
      close_ratio: 1.0
      # As upstream: half close in the ramp, open when ready, and make fists when there is no target.
      fists: false
      # Also clamp a finger at its extension limit, which upstream does not.
      keep_in_range: true
    guards:
      # Seconds without new state before a warning; two missed ticks are harmless.
      state_warn: 0.05
      # Seconds without new state before damping; the robot cannot stand longer without feedback.
      state_timeout: 0.3
      # Hold the last command while no new state arrives. Upstream runs the policy on the old state.
      state_hold: true
      # rad/s, in either direction. Upstream's limit, just under the motors' maximum speed.
      joint_speed: 35.0
      # Actions are clipped to this, as they were in training.
      action_limit: 20.0
      # Seconds of clipped actions before damping; a single spike is tolerated.
      action_time: 0.2
      # Seconds without an action from remote networks before damping; a held target causes a fall.
      answer_timeout: 0.2
      # rad between the robot's tilt and the reference's; no step recovers from more.
      fall_tilt: 1.0
      # Seconds beyond fall_tilt before damping, so that one outlier is not a fall.
      fall_time: 0.06
      # rad of forward pitch allowed under external tokens, if reached slowly; a crawl has 1.6.
      token_pitch: 1.75
      # m/s of shoulder descent beyond which a pitch over fall_tilt is a fall under external tokens.
      fall_speed: 2.0
      # As fall_speed, for a robot that is prone within 2 s; a commanded descent reaches about 1 m/s.
      fall_prone_speed: 1.5
      # rad of leg or waist joint error from the reference allowed at the start; more causes a jerk.
      start_joint_error: 0.8
      # rad by which the tilt may differ from the reference's at the start.
      start_tilt: 0.5
      # rad from both its target and the reference at which a joint is not following; load errors are smaller.
      follow_error: 0.6
      # Seconds of not following before a halt; a kick or a stumble is shorter.
      follow_time: 1.0
      # m of uninterrupted travel under a stationary reference before a warning.
      drift_warn: 0.75
      # m of such travel before a halt, at least 1 s after the warning.
      drift_halt: 1.5
      # Seconds that such travel must last; a push recovery decelerates sooner.
      drift_time: 3.5
      # m/s below which the robot counts as stopped; standing policies move at under 0.01.
      drift_speed: 0.02
      # m of travel under a stationary reference before a halt, even with stops in between.
      drift_range: 5.0
      # Seconds with most ticks over 20 ms before a halt; a transient is shorter.
      overrun_time: 2.0
      # Percent of charge below which to halt; Unitree's examples enter passive mode there.
      battery: 20.0
      # Seconds of low battery before the halt, as the reading drops under load.
      battery_time: 5.0
      # Celsius of a motor's casing at which to damp; Unitree's limit.
      casing_limit: 85.0
      # Celsius of a motor's winding at which to damp; Unitree's limit.
      winding_limit: 120.0
      # Celsius below a limit at which to warn, early enough to finish a task.
      heat_warn: 20.0
      # Celsius below a limit at which to reject a start, as a halt would soon follow.
      heat_refuse: 15.0
      # Celsius below a limit at which to stop walking, leaving time to hoist.
      heat_halt: 8.0
      # Seconds of overheating or of a fault bit before a halt, so that one outlier has no effect.
      motor_time: 0.2
      # Seconds over a temperature limit, or with a leg or waist motor out of control, before damping.
      motor_damp_time: 2.0
      # Seconds without a tick before the writer or the watchdog damps: four ticks, within 100 ms.
      stall_timeout: 0.08
      # Seconds of the longest control loop pause from which the policy resumes; longer latches damping.
      pause_timeout: 0.3
      # Pauses within pause_window that latch damping, as the host is then unreliable.
      pause_count: 3
      # Seconds within which pause_count pauses latch damping.
      pause_window: 10.0
    gains:
      kp_scale:
        # Scales a joint's stiffness, like upstream's --motor-kp-scale. The policy was trained at 1.
        left_hip_pitch_joint: 1.0
        left_hip_roll_joint: 1.0
        left_hip_yaw_joint: 1.0
        left_knee_joint: 1.0
        left_ankle_pitch_joint: 1.0
        left_ankle_roll_joint: 1.0
        right_hip_pitch_joint: 1.0
        right_hip_roll_joint: 1.0
        right_hip_yaw_joint: 1.0
        right_knee_joint: 1.0
        right_ankle_pitch_joint: 1.0
        right_ankle_roll_joint: 1.0
        waist_yaw_joint: 1.0
        waist_roll_joint: 1.0
        waist_pitch_joint: 1.0
        left_shoulder_pitch_joint: 1.0
        left_shoulder_roll_joint: 1.0
        left_shoulder_yaw_joint: 1.0
        left_elbow_joint: 1.0
        left_wrist_roll_joint: 1.0
        left_wrist_pitch_joint: 1.0
        left_wrist_yaw_joint: 1.0
        right_shoulder_pitch_joint: 1.0
        right_shoulder_roll_joint: 1.0
        right_shoulder_yaw_joint: 1.0
        right_elbow_joint: 1.0
        right_wrist_roll_joint: 1.0
        right_wrist_pitch_joint: 1.0
        right_wrist_yaw_joint: 1.0
      kd_scale:
        # Scales a joint's damping, like upstream's --motor-kd-scale. The policy was trained at 1.
        left_hip_pitch_joint: 1.0
        left_hip_roll_joint: 1.0
        left_hip_yaw_joint: 1.0
        left_knee_joint: 1.0
        left_ankle_pitch_joint: 1.0
        left_ankle_roll_joint: 1.0
        right_hip_pitch_joint: 1.0
        right_hip_roll_joint: 1.0
        right_hip_yaw_joint: 1.0
        right_knee_joint: 1.0
        right_ankle_pitch_joint: 1.0
        right_ankle_roll_joint: 1.0
        waist_yaw_joint: 1.0
        waist_roll_joint: 1.0
        waist_pitch_joint: 1.0
        left_shoulder_pitch_joint: 1.0
        left_shoulder_roll_joint: 1.0
        left_shoulder_yaw_joint: 1.0
        left_elbow_joint: 1.0
        left_wrist_roll_joint: 1.0
        left_wrist_pitch_joint: 1.0
        left_wrist_yaw_joint: 1.0
        right_shoulder_pitch_joint: 1.0
        right_shoulder_roll_joint: 1.0
        right_shoulder_yaw_joint: 1.0
        right_elbow_joint: 1.0
        right_wrist_roll_joint: 1.0
        right_wrist_pitch_joint: 1.0
        right_wrist_yaw_joint: 1.0
    robot:
      # An unlisted mode_machine to accept. The robot must have 29 joints and an unlocked waist.
      accept_variant: -1
      # Maximum number of release requests to Unitree's controller, at intervals of 1 s.
      release_attempts: 5
    monitor:
      # Prefix of every TF frame. auto uses the namespace, which keeps frames unique; '' adds none.
      frame_prefix: auto
      # Publish odom. Disable to use an external odometry source.
      odometry: true
      # With odom, publish odom -> base_link. Disable if a filter publishes that transform.
      odometry_tf: true
      # Publish robot_description and the link transforms. Disable to use a custom URDF.
      description: true
      # Offset of the reference model to the robot's left, in m. Can be changed at run time.
      ghost_offset: 0.0
      # Period of /diagnostics, in s. Can be changed at run time.
      diagnostics_period: 1.0
