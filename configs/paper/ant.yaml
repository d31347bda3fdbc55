# ARS V2-t as in the paper, until its threshold or 60,000 episodes.
task: ant-v1
strategy: ars
num_directions: 60
num_top: 20
step_size: 0.015
noise_std: 0.025
reward_shift: 1
target_return: 3580
iterations: 500
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
