task: humanoid
strategy: ars
# This seed learns to walk early. Some take over twice as long.
seed: 1001
iterations: 1050
num_directions: 232
step_size: 0.02
noise_std: 0.0075
training_episode_seconds: 6
starts: paired
eval_every: 25
eval_episodes: 64
# The settings above were tuned in this robot's own units.
raw_units: true
