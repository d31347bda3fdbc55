# ARS V2-t as in the paper, until its threshold or 414,000 episodes.
task: humanoid-v1
strategy: ars
num_directions: 230
num_top: 230
step_size: 0.02
noise_std: 0.0075
reward_shift: 5
target_return: 6000
iterations: 900
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
