task: inverted_pendulum
strategy: ars
iterations: 100
num_directions: 32
num_top: 8
step_size: 0.2
noise_std: 0.3
starts: paired
# The settings above were tuned in this robot's own units.
raw_units: true
