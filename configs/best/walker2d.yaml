task: walker2d
strategy: ars
seed: 0
iterations: 12000
policy_options: {bias: true}
num_directions: 64
num_top: 32
step_size: 0.04
final_step_size: 0.01
noise_std: 0.025
final_noise_std: 0.015
decay_iterations: 3000
# The gait decides the score, and few starts find a fast one.
entrants: 32
turn_iterations: 80
starts: paired
eval_every: 25
eval_episodes: 64
# The settings above were tuned in this robot's own units.
raw_units: true
