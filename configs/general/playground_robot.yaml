# For Playground's locomotion and manipulation tasks on the native physics.
strategy: ars
iterations: 10000
max_seconds: 240
training_episode_seconds: 4
eval_every: 50
policy_options: {bias: true}
num_directions: 32
optimizer: adam
# With wider noise the members fall at once, and their returns stay near 0.
step_size: 0.002
noise_std: 0.01
starts: paired
