# ARS V2-t as in the paper, until its threshold or 10,240 episodes.
task: halfcheetah-v1
strategy: ars
num_directions: 32
num_top: 4
step_size: 0.02
noise_std: 0.03
reward_shift: 0
target_return: 3430
iterations: 160
starts: independent
raw_units: true
policy_options: {clip: false, bias: false}
eval_every: 10
eval_episodes: 100
