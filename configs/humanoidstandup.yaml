task: humanoidstandup
strategy: ars
iterations: 200
num_directions: 32
num_top: 16
step_size: 0.02
noise_std: 0.02
starts: paired
# The settings above were tuned in this robot's own units.
raw_units: true
