# A control that should fail: plain ARS on the preset's network, for 3 minutes.
task: bitflip
strategy: ars
num_directions: 128
iterations: 1000000
max_seconds: 180
eval_every: 50
