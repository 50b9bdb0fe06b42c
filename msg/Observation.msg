# The networks' inputs on one tick, in the layout of the model's observation config.
uint64 tick
uint32 model             # a fingerprint of the model's files, when the networks run in another process
bool run_encoder         # if not, the token is already in decoder_input
float32 blend_weight     # 0 to 1: the weight of decoder_input's token, which is blended into the encoder's
float32[] encoder_input
float32[] decoder_input
