# For any legged robot's model file. With its start, a run takes at most five minutes.
strategy: ars
iterations: 1000
max_seconds: 220
training_episode_seconds: 3
eval_every: 25
num_directions: 64
optimizer: adam
step_size: 0.015
final_step_size: 0.0015
noise_std: 0.06
final_noise_std: 0.03
decay_iterations: 400
starts: paired
normalize: false
