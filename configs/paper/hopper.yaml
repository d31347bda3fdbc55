# ARS V2-t as in the paper, until its threshold or 10,080 episodes.
task: hopper-v1
strategy: ars
num_directions: 8
num_top: 4
step_size: 0.01
noise_std: 0.025
reward_shift: 1
target_return: 3120
iterations: 630
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
