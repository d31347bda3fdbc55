task: reacher
strategy: ars
iterations: 1000
num_directions: 64
num_top: 64
step_size: 0.002
noise_std: 0.01
starts: paired
# The settings above were tuned in this robot's own units.
raw_units: true
