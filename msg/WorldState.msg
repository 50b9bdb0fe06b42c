# The simulated world after a control period. With the same scene, another process can reconstruct every pose.
builtin_interfaces/Time stamp
float64 time        # s, simulated
uint32 reset_count  # increases when the robot is moved discontinuously
uint8 state         # a constant of simulation_interfaces/SimulationState
float64[] qpos      # MuJoCo's generalised positions: the robot's, then the scene's
float64[] lidar_imu # for each physics step since the last message: gyroscope (rad/s), then accelerometer (m/s^2)
