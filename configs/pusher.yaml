task: pusher
strategy: ars
iterations: 300
num_directions: 64
step_size: 0.005
noise_std: 0.02
starts: paired
policy_options: {bias: true}
# The settings above were tuned in this robot's own units.
raw_units: true
