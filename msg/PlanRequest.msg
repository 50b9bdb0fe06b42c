# The planner's input. The command's fields are those of Locomotion, with the mode as its number.
uint64 tick
float32[] context  # 4 rows, as in Plan
uint8 mode
float64[3] movement
float64[3] facing
float64 speed
float64 height
