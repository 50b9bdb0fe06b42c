# Nav2 for the G1, on Humble and Jazzy; see docs/navigation.md. It localises on a map, and detects obstacles,
# with the lidar's scan. The planner and the behaviours use Nav2's default plugins, whose names differ between
# the two releases.
#
# enable_stamped_cmd_vel keeps each release's default: Twist up to Jazzy, and TwistStamped from Kilted on. The
# controller subscribes to cmd_vel with the type that is published.

map_server:
  ros__parameters:
    yaml_filename: "" # Humble's map argument replaces only a key that exists

amcl:
  ros__parameters:
    base_frame_id: base_footprint
    odom_frame_id: odom
    global_frame_id: map
    scan_topic: scan
    robot_model_type: nav2_amcl::OmniMotionModel # the robot also steps sideways
    set_initial_pose: true # the origin, which is the robot's start in a map from `sonic make-map`

bt_navigator:
  ros__parameters:
    global_frame: map
    robot_base_frame: base_footprint # base_link tilts and sways with the pelvis
    odom_topic: odom

controller_server:
  ros__parameters:
    controller_frequency: 20.0
    controller_plugins: [FollowPath]
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
      required_movement_radius: 0.3
      movement_time_allowance: 20.0 # s; a 180 degree turn in place takes 6 s
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
      xy_goal_tolerance: 0.2 # m; the robot completes its step after a stop command
      yaw_goal_tolerance: 0.2
    FollowPath:
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      desired_linear_vel: 0.5
      lookahead_dist: 0.8 # m, fixed: the measured speed oscillates with each step
      use_velocity_scaled_lookahead_dist: false
      min_approach_linear_velocity: 0.15
      regulated_linear_scaling_min_speed: 0.2
      use_rotate_to_heading: true
      rotate_to_heading_angular_vel: 0.6
      # This limit is relative to the measured yaw rate, which also oscillates. velocity_smoother limits it instead.
      max_angular_accel: 40.0
      allow_reversing: false

velocity_smoother:
  ros__parameters:
    feedback: OPEN_LOOP
    scale_velocities: true
    odom_topic: odom
    max_velocity: [0.8, 0.4, 0.8] # the cmd_vel limits of config/sonic.yaml
    min_velocity: [-0.4, -0.4, -0.8]
    max_accel: [0.8, 0.8, 1.6]
    max_decel: [-1.6, -1.6, -2.4]

behavior_server:
  ros__parameters:
    global_frame: odom
    robot_base_frame: base_footprint
    max_rotational_vel: 0.6
    min_rotational_vel: 0.2
    rotational_acc_lim: 1.6

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_footprint
      rolling_window: true
      width: 4
      height: 4
      resolution: 0.05
      # The area swept by the feet and the lowered arms during walking. A raised arm extends beyond it.
      footprint: "[[0.38, 0.31], [0.38, -0.31], [-0.25, -0.31], [-0.25, 0.31]]"
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -1.0
        observation_sources: scan
        scan:
          topic: /scan # a relative name would be in the costmap's namespace
          data_type: LaserScan
          # The scan lies on the floor, at the edge of the default heights.
          min_obstacle_height: -1.0
          max_obstacle_height: 1.0
          obstacle_max_range: 4.0
          clearing: true
          inf_is_valid: true
          raytrace_min_range: 1.0 # m; a nearer, low obstacle is below the lidar's view, and must not be cleared
          raytrace_max_range: 4.5
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8
        cost_scaling_factor: 3.0

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_footprint
      resolution: 0.05
      update_frequency: 1.0
      footprint: "[[0.38, 0.31], [0.38, -0.31], [-0.25, -0.31], [-0.25, 0.31]]"
      plugins: [static_layer, obstacle_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      obstacle_layer: # as in the local costmap; ROS's parser has no YAML aliases
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -1.0
        observation_sources: scan
        scan:
          topic: /scan
          data_type: LaserScan
          min_obstacle_height: -1.0
          max_obstacle_height: 1.0
          obstacle_max_range: 4.0
          clearing: true
          inf_is_valid: true
          raytrace_min_range: 1.0
          raytrace_max_range: 4.5
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8
        cost_scaling_factor: 3.0

# Jazzy's launch file also starts the three nodes below. The first two fail to start without these entries.
collision_monitor:
  ros__parameters:
    base_frame_id: base_footprint
    odom_frame_id: odom
    polygons: [approach]
    approach:
      type: polygon
      action_type: approach
      footprint_topic: local_costmap/published_footprint
      time_before_collision: 1.5
    observation_sources: [scan]
    scan:
      enabled: true # the robot stops if the scan times out
      type: scan
      topic: scan

docking_server:
  ros__parameters:
    base_frame: base_footprint
    fixed_frame: odom
    dock_plugins: [unused]
    unused:
      plugin: opennav_docking::SimpleChargingDock

route_server:
  ros__parameters:
    base_frame: base_footprint
    global_frame: map
    route_frame: map
