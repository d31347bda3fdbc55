task: swimmer
strategy: ars
iterations: 100
num_directions: 16
num_top: 8
step_size: 0.05
noise_std: 0.1
starts: paired
# The settings above were tuned in this robot's own units.
raw_units: true
