# ARS V2-t as in the paper, until its threshold or 4,000 episodes.
task: swimmer-v1
strategy: ars
num_directions: 1
num_top: 1
step_size: 0.02
noise_std: 0.01
reward_shift: 0
target_return: 325
iterations: 2000
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
