MotorCmd[] motor_cmd
uint32[4] reserve
