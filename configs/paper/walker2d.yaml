# ARS V2-t as in the paper, until its threshold or 100,000 episodes.
task: walker2d-v1
strategy: ars
num_directions: 40
num_top: 30
step_size: 0.03
noise_std: 0.025
reward_shift: 1
target_return: 4390
iterations: 1250
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
