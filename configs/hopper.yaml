task: hopper
strategy: ars
iterations: 1000
num_directions: 16
num_top: 8
step_size: 0.01
noise_std: 0.025
starts: paired
# The settings above were tuned in this robot's own units.
raw_units: true
