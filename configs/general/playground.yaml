# For Playground's control suite on the native physics. With its start, a run takes about two minutes.
strategy: ars
iterations: 10000
max_seconds: 85
training_episode_seconds: 10
eval_every: 100
policy: mlp
policy_options: {hidden: [64]}
num_directions: 16
optimizer: adamw
optimizer_options: {weight_decay: 0.03}
step_size: 0.025
final_step_size: 0.006
decay_iterations: 3000
noise_std: 0.08
final_noise_std: 0.05
starts: paired
# Some starts settle on a poor gait, which shows within a turn.
entrants: 2
turn_iterations: 800
