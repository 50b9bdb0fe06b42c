image: room.pgm
mode: trinary
resolution: 0.05
origin: [-2.1, -3.6, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
